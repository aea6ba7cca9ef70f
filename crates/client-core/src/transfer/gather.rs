//! Reads located cells into one buffer for each column.

use std::ops::Range;
use std::sync::Arc;

use headrace_memory::{Buffer, Filling};
use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{CellInfo, Cells, Kind, Result, ensure, error, size};

use super::deferred::{Deferred, KeptCells};
use super::read_plan::ReadPlan;
use crate::link::Session;

/// Enough for any element type, and what torch gives its own tensors.
const CELL_ALIGNMENT: u64 = 64;

/// The cells of one field, in the order of the rows.
pub struct Gathered {
    pub field: String,
    pub cells: Cells,
    /// The axis to call ragged when these rows do not differ.
    pub ragged_axis: u32,
    /// If the cells [are uniform](is_uniform), they lie in it end to end, as in one tensor.
    pub buffer: Arc<Buffer>,
    /// Where each cell starts in the buffer.
    starts: Vec<usize>,
    /// If the bytes are still to be read. The buffer and the starts are then empty.
    pub deferred: Option<Deferred>,
}

impl Gathered {
    /// Each cell, and where it lies in the buffer.
    pub fn ranges(&self) -> impl Iterator<Item = (CellInfo<'_>, Range<usize>)> {
        self.cells.iter().zip(&self.starts).map(|(cell, &start)| (cell, start..start + cell.length as usize))
    }
}

/// Whether the cells are all tensors, or all arrays, of one dtype.
pub fn is_uniform(cells: &Cells) -> bool {
    cells.formats().first().is_some_and(|first| {
        first.has_shape()
            && cells.formats().iter().all(|other| (other.kind, &other.dtype) == (first.kind, &first.dtype))
    })
}

/// What a get or take does with the columns whose rows are all tensors of one dtype.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tensors {
    Read,
    Deferred,
}

impl Tensors {
    pub(crate) fn defers(self, column: &LocatedColumn) -> bool {
        self == Self::Deferred && is_uniform(&column.cells) && column.cells.formats()[0].kind() == Kind::Tensor
    }
}

/// `None` if a cell was overwritten or cleared after it was located. Given `deferring`, the tensors are left unread.
pub async fn gather(
    session: &Session,
    columns: Vec<LocatedColumn>,
    rows: usize,
    deferring: Option<&Arc<KeptCells>>,
) -> Result<Option<Vec<Gathered>>> {
    let (mut plan, mut planned) = (ReadPlan::default(), Vec::with_capacity(columns.len()));
    for column in &columns {
        check(column, rows)?;
        planned.push(match deferring.filter(|_| Tensors::Deferred.defers(column)) {
            None => (lay_out(column, &mut plan)?, None),
            Some(kept) => ((Filling::new(0)?, Vec::new()), Some(Deferred::new(kept, column))),
        });
    }
    if !plan.read(session).await? {
        return Ok(None);
    }
    let gathered = columns.into_iter().zip(planned).map(|(column, ((filling, starts), deferred))| {
        let LocatedColumn { field, cells, ragged_axis, .. } = column;
        Gathered { field, cells, ragged_axis, buffer: filling.finish().into(), starts, deferred }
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

/// Makes the column's buffer, and adds its cells to the plan.
fn lay_out(column: &LocatedColumn, plan: &mut ReadPlan) -> Result<(Filling, Vec<usize>)> {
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
        plan.add(unit, slice, filling.piece(starts[row]..starts[row] + slice.length as usize));
    }
    Ok((filling, starts))
}
