//! Reads located cells into one buffer for each column.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use headrace_memory::{Buffer, Filling, Piece};
use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{Cells, Kind, Result, Slice, Slices, UnitId, ensure, error, size};

use crate::deferred::Deferred;
use crate::session::Session;

/// Enough for any element type, and what torch gives its own tensors.
const CELL_ALIGNMENT: u64 = 64;

/// The cells of one field, in the order of the rows.
pub struct Gathered {
    pub field: String,
    pub cells: Cells,
    /// The axis to call ragged when these rows do not differ.
    pub ragged_axis: u32,
    /// If the cells [are uniform](is_uniform), they lie in it end to end, as in one tensor.
    pub buffer: Buffer,
    /// Where each cell starts in the buffer.
    pub starts: Vec<usize>,
    /// If the bytes are still to be read. The buffer and the starts are then empty.
    pub deferred: Option<Deferred>,
}

/// Whether the cells are all tensors, or all arrays, of one dtype.
pub fn is_uniform(cells: &Cells) -> bool {
    cells.formats().first().is_some_and(|first| {
        first.has_shape()
            && cells.formats().iter().all(|other| (other.kind, &other.dtype) == (first.kind, &first.dtype))
    })
}

/// What to read from one unit.
#[derive(Default)]
pub(crate) struct Share {
    slices: Slices,
    targets: Vec<Piece>,
    length: u64,
}

impl Share {
    pub fn add(&mut self, slice: Slice, target: Piece) {
        self.length += slice.length;
        self.slices.push(slice);
        let apart = match self.targets.last_mut() {
            Some(last) => last.join(target),
            None => Some(target),
        };
        self.targets.extend(apart);
    }
}

/// `false` if a cell has been freed.
pub(crate) async fn read_shares(session: &Session, shares: BTreeMap<UnitId, Share>) -> Result<bool> {
    let reads = shares.into_iter().map(|(unit, Share { slices, targets, length })| async move {
        session.unit(unit).await?.read(slices, targets, length).await
    });
    Ok(!try_join_all(reads).await?.contains(&false))
}

/// `None` if a cell was overwritten or cleared after it was located.
pub(crate) async fn gather(
    session: &Session,
    columns: Vec<LocatedColumn>,
    rows: usize,
) -> Result<Option<Vec<Gathered>>> {
    gather_except(session, columns, rows, |_| None).await
}

/// Leaves unread the columns that `defer` takes on.
pub(crate) async fn gather_except(
    session: &Session,
    columns: Vec<LocatedColumn>,
    rows: usize,
    defer: impl Fn(&LocatedColumn) -> Option<Deferred>,
) -> Result<Option<Vec<Gathered>>> {
    let (mut shares, mut planned) = (BTreeMap::new(), Vec::with_capacity(columns.len()));
    for column in &columns {
        check(column, rows)?;
        planned.push(match defer(column) {
            None => (plan(column, &mut shares)?, None),
            deferred => ((Filling::new(0)?, Vec::new()), deferred),
        });
    }
    if !read_shares(session, shares).await? {
        return Ok(None);
    }
    let gathered = columns.into_iter().zip(planned).map(|(column, ((filling, starts), deferred))| {
        let LocatedColumn { field, cells, ragged_axis, .. } = column;
        Gathered { field, cells, ragged_axis, buffer: filling.finish(), starts, deferred }
    });
    Ok(Some(gathered.collect()))
}

fn check(column: &LocatedColumn, rows: usize) -> Result<()> {
    column.cells.check(rows)?;
    ensure!(
        [column.units.len(), column.allocations.len(), column.offsets.len()] == [rows; 3],
        Unavailable,
        "the controller's reply is malformed"
    );
    Ok(())
}

/// Makes the column's buffer, and adds its cells to the shares of their units.
fn plan(column: &LocatedColumn, shares: &mut BTreeMap<UnitId, Share>) -> Result<(Filling, Vec<usize>)> {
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

    for (row, unit, slice) in column.slices() {
        let target = filling.piece(starts[row]..starts[row] + slice.length as usize);
        shares.entry(unit).or_default().add(slice, target);
    }
    Ok((filling, starts))
}
