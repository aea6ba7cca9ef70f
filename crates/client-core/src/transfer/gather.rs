//! Reads located cells into one buffer for each column.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use headrace_memory::{Buffer, Filling};
use headrace_protocol::limits::CELL_ALIGNMENT;
use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{CellInfo, Cells, Kind, Result, error, size};

use super::deferred::{Deferred, KeptCells};
use super::read_plan::ReadPlan;
use super::viewing::view_columns;
use super::windows::{Sliced, Windows};
use crate::link::Session;
use crate::runtime;

/// The cells of one field, in the order of the rows.
pub struct Gathered {
    pub field: String,
    pub cells: Cells,
    /// The axis to call ragged when these rows do not differ.
    pub ragged_axis: u32,
    /// If there are no rows: one cell like those of the field, if that has tensors or arrays.
    pub usual: Option<Cells>,
    /// If the cells [are uniform](is_uniform), they lie in it end to end, as in one tensor.
    pub buffer: Arc<Buffer>,
    /// Where each cell starts in the buffer.
    starts: Vec<usize>,
    /// If the bytes are to be read later. The buffer and the starts are then of no use.
    pub deferred: Option<Deferred>,
    pub(crate) sliced: Sliced,
}

impl Gathered {
    /// Of cells that lie end to end, aligned or not.
    pub(crate) fn packed(field: String, cells: Cells, buffer: Buffer) -> Self {
        let (starts, buffer) = (packed_starts(&cells), buffer.into());
        Self { field, cells, ragged_axis: 0, usual: None, buffer, starts, deferred: None, sliced: Sliced::default() }
    }

    /// Each cell, and where it lies in the buffer.
    pub fn ranges(&self) -> impl Iterator<Item = (CellInfo<'_>, Range<usize>)> {
        self.cells.iter().zip(&self.starts).map(|(cell, &start)| (cell, start..start + cell.length as usize))
    }
}

fn packed_starts(cells: &Cells) -> Vec<usize> {
    cells.lengths().iter().scan(0, |end, &length| Some(std::mem::replace(end, *end + length as usize))).collect()
}

/// Whether the cells are all tensors, or all arrays, of one dtype.
pub fn is_uniform(cells: &Cells) -> bool {
    cells.formats().first().is_some_and(|first| {
        first.has_shape()
            && cells.formats().iter().all(|other| (other.kind, &other.dtype) == (first.kind, &first.dtype))
    })
}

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
    /// The caller has work to do before it needs the bytes, so their copy may trail the call.
    pub may_trail: bool,
}

/// A column's buffer, which a plan is to fill.
struct Layout {
    filling: Filling,
    starts: Vec<usize>,
    /// Bytes that are read once, and where else they start.
    repeats: Vec<(Range<usize>, usize)>,
}

/// `None` if a cell was overwritten or cleared after it was located. Given `deferring`, the tensors are left unread.
pub async fn gather(
    session: &Session,
    columns: Vec<LocatedColumn>,
    rows: usize,
    Reading { windows, wants_views, may_trail, .. }: &Reading,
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
    if !plan.begin(session, *may_trail && deferring.is_none()).await? {
        return Ok(None);
    }
    let mut gathered = Vec::with_capacity(planned.len());
    for (layout, view, kept, column, sliced) in planned {
        let is_read = layout.is_some();
        let (buffer, mut starts) = match (layout, view) {
            (Some(layout), _) => layout.finish().await?,
            (None, Some(view)) => (view.into(), packed_starts(&column.cells)),
            (None, None) => (Filling::new(0)?.share(), Vec::new()),
        };
        let deferred = kept.map(|kept| Deferred::new(kept, &column, is_read.then(|| Arc::clone(&buffer))));
        let LocatedColumn { field, cells, ragged_axis, usual, .. } = column;
        let cells = windows.narrow_texts(&field, cells, &mut starts, &buffer);
        gathered.push(Gathered { field, cells, ragged_axis, usual, buffer, starts, deferred, sliced });
    }
    Ok(Some(gathered))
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
    Ok(Layout { filling, starts, repeats })
}

impl Layout {
    async fn finish(self) -> Result<(Arc<Buffer>, Vec<usize>)> {
        let Self { filling, starts, repeats } = self;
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
