//! Reads located cells into one buffer for each column.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use headrace_memory::{Buffer, Filling, Piece};
use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{Cells, Kind, Result, Slice, Slices, UnitId, ensure, error, size};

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
struct Share {
    slices: Slices,
    targets: Vec<Piece>,
    length: u64,
}

/// `None` if a cell was overwritten or cleared after it was located.
pub(crate) async fn gather(
    session: &Session,
    columns: Vec<LocatedColumn>,
    rows: usize,
) -> Result<Option<Vec<Gathered>>> {
    let mut shares = BTreeMap::new();
    let planned: Vec<_> = columns.iter().map(|column| plan(column, rows, &mut shares)).collect::<Result<_>>()?;
    let reads = shares.into_iter().map(|(unit, Share { slices, targets, length })| async move {
        session.unit(unit).await?.read(slices, targets, length).await
    });
    if try_join_all(reads).await?.contains(&false) {
        return Ok(None);
    }
    let gathered = columns.into_iter().zip(planned).map(|(column, (filling, starts))| {
        let LocatedColumn { field, cells, ragged_axis, .. } = column;
        Gathered { field, cells, ragged_axis, buffer: filling.finish(), starts }
    });
    Ok(Some(gathered.collect()))
}

/// Makes the column's buffer, and adds its cells to the shares of their units.
fn plan(column: &LocatedColumn, rows: usize, shares: &mut BTreeMap<UnitId, Share>) -> Result<(Filling, Vec<usize>)> {
    let LocatedColumn { field, cells, units, allocations, offsets, .. } = column;
    cells.check(rows)?;
    ensure!(
        [units.len(), allocations.len(), offsets.len()] == [rows; 3],
        Unavailable,
        "the controller's reply is malformed"
    );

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

    for (row, cell) in cells.iter().enumerate().filter(|(_, cell)| cell.length > 0) {
        let share = shares.entry(units[row]).or_default();
        share.slices.push(Slice { allocation: allocations[row], offset: offsets[row], length: cell.length });
        share.length += cell.length;
        let piece = filling.piece(starts[row]..starts[row] + cell.length as usize);
        let apart = match share.targets.last_mut() {
            Some(last) => last.join(piece),
            None => Some(piece),
        };
        share.targets.extend(apart);
    }
    Ok((filling, starts))
}
