//! Reads located cells into one buffer for each column.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use headrace_memory::{Buffer, Filling};
use headrace_protocol::limits::CELL_ALIGNMENT;
use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{Kind, Result, error, size};

use super::deferred::{Deferred, KeptCells};
use super::gathered::{Gathered, Preview, is_uniform, packed_starts};
use super::read_plan::ReadPlan;
use super::viewing::view_columns;
use super::windows::Windows;
use crate::link::Session;
use crate::runtime;
use crate::runtime::previews::{Curtain, Previewer};

/// A shorter read is over before another thread has woken. A longer one has threads enough, and dwarfs its caller's work.
const PREVIEWED_BYTES: Range<u64> = 512 << 10..8 << 20;

/// What a get or take does with the columns whose rows are all tensors of one dtype.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tensors {
    #[default]
    Read,
    Deferred,
}

impl Tensors {
    pub(crate) fn defers(self, column: &LocatedColumn) -> bool {
        self == Self::Deferred && is_uniform(&column.cells) && column.cells.formats()[0].kind() == Kind::Tensor
    }
}

/// How a get or take reads its cells.
#[derive(Clone, Default)]
pub struct Reading {
    pub tensors: Tensors,
    pub windows: Windows,
    /// Tensors and arrays may be views of a unit's memory.
    pub wants_views: bool,
    /// For a caller that has work to do before it needs the bytes.
    pub previewer: Previewer<Preview>,
}

/// A column's buffer, which a plan is to fill.
struct Layout {
    filling: Filling,
    starts: Vec<usize>,
    /// Bytes that are read once, and where else they start.
    repeats: Vec<(Range<usize>, usize)>,
    can_be_previewed: bool,
}

/// `None` if a cell was overwritten or cleared after it was located. Given `deferring`, the tensors are left unread.
pub async fn gather(
    session: &Session,
    columns: Vec<LocatedColumn>,
    rows: usize,
    Reading { windows, wants_views, previewer, .. }: &Reading,
    deferring: Option<&Arc<KeptCells>>,
) -> Result<Option<Vec<Gathered>>> {
    windows.check_all_among(&columns, rows)?;
    let narrow = |column: LocatedColumn| {
        column.check(rows)?;
        let (column, sliced) = windows.narrow(column)?;
        Ok((deferring.filter(|_| Tensors::Deferred.defers(&column)), column, sliced))
    };
    let columns = columns.into_iter().map(narrow).collect::<Result<Vec<_>>>()?;
    let mut views = Vec::new().into_iter();
    if *wants_views {
        let viewable = columns.iter().map(|(kept, it, _)| (kept.is_none() && is_uniform(&it.cells)).then_some(it));
        views = Box::pin(view_columns(session, viewable.collect())).await?.into_iter();
    }
    let (mut plan, mut planned) = (ReadPlan::default(), Vec::with_capacity(columns.len()));
    for (kept, column, sliced) in columns {
        let view = views.next().flatten();
        // Parts that are read one by one would each fetch a shared piece anew.
        let is_read_now = view.is_none() && (kept.is_none() || has_repeats(&column));
        planned.push((is_read_now.then(|| lay_out(&column, &mut plan)).transpose()?, view, kept, column, sliced));
    }
    let read_now = planned.iter().filter_map(|(layout, _, _, column, _)| Some((column, layout.as_ref()?)));
    let curtain = prepare_preview(previewer, &plan, read_now)?;
    let is_previewed = curtain.is_some();
    if !plan.read_behind(session, curtain).await? {
        return Ok(None);
    }
    let mut gathered = Vec::with_capacity(planned.len());
    for (layout, view, kept, column, sliced) in planned {
        let is_read = layout.is_some();
        let is_as_previewed = is_previewed && layout.as_ref().is_some_and(|layout| layout.can_be_previewed);
        let (buffer, mut starts) = match (layout, view) {
            (Some(layout), _) => layout.finish().await?,
            (None, Some(view)) => (view.into(), packed_starts(&column.cells)),
            (None, None) => (Filling::new(0)?.share(), Vec::new()),
        };
        let deferred = kept.map(|kept| Deferred::new(kept, &column, is_read.then(|| Arc::clone(&buffer))));
        let LocatedColumn { field, cells, ragged_axis, usual, .. } = column;
        let cells = windows.narrow_texts(&field, cells, &mut starts, &buffer);
        gathered.push(Gathered { field, cells, ragged_axis, usual, buffer, starts, deferred, is_as_previewed, sliced });
    }
    Ok(Some(gathered))
}

fn prepare_preview<'a>(
    previewer: &Previewer<Preview>,
    plan: &ReadPlan,
    columns: impl Iterator<Item = (&'a LocatedColumn, &'a Layout)>,
) -> Result<Option<Curtain>> {
    if !PREVIEWED_BYTES.contains(&plan.length()) {
        return Ok(None);
    }
    let no_bytes = Filling::new(0)?.share();
    let show = |(column, layout): (&LocatedColumn, &Layout)| {
        let bare = Gathered::without_starts(column.field.clone(), column.cells.clone(), Arc::clone(&no_bytes));
        (Gathered { ragged_axis: column.ragged_axis, ..bare }, layout.filling.site())
    };
    Ok(previewer.prepare(|| columns.filter(|(_, layout)| layout.can_be_previewed).map(show).collect()))
}

fn has_repeats(column: &LocatedColumn) -> bool {
    let mut seen = HashSet::new();
    column.may_repeat && !column.places().all(|place| seen.insert(place))
}

/// Makes the column's buffer, and adds its cells to the plan.
fn lay_out(column: &LocatedColumn, plan: &mut ReadPlan) -> Result<Layout> {
    let LocatedColumn { field, cells, .. } = column;
    let (is_packed, mut end) = (is_uniform(cells), 0u64);
    let starts = cells.iter().map(|cell| {
        let holds_elements = matches!(cells.formats()[cell.format].kind(), Kind::Tensor | Kind::Array | Kind::Bundle);
        let alignment = if holds_elements && !is_packed { CELL_ALIGNMENT } else { 1 };
        let start = end.checked_next_multiple_of(alignment).unwrap_or(u64::MAX);
        end = start.saturating_add(cell.length);
        start as usize
    });
    let starts: Vec<_> = starts.collect();
    let mut filling = Filling::new(end as usize)
        .map_err(|cause| error!(StoreFull, "cannot allocate {} for field {field:?}: {cause}", size::display(end)))?;

    let (mut firsts, mut repeats) = (HashMap::new(), Vec::new());
    for ((row, offset), place @ (unit, slice)) in column.pieces() {
        let (start, length) = (starts[row] + offset as usize, slice.length as usize);
        match if column.may_repeat { *firsts.entry(place).or_insert(start) } else { start } {
            first if first == start => plan.add(unit, slice, filling.piece(start..start + length)),
            first => repeats.push((first..first + length, start)),
        }
    }
    Ok(Layout { filling, starts, can_be_previewed: is_packed && repeats.is_empty(), repeats })
}

impl Layout {
    async fn finish(self) -> Result<(Arc<Buffer>, Vec<usize>)> {
        let Self { filling, starts, repeats, .. } = self;
        if repeats.is_empty() {
            return Ok((filling.share(), starts));
        }
        let bytes = repeats.iter().map(|(source, _)| source.len() as u64).sum();
        let copy = move |_: &_| {
            let mut buffer = filling.finish();
            buffer.repeat(&repeats);
            buffer
        };
        Ok((runtime::copy(bytes, copy).await?.into(), starts))
    }
}
