//! A column that was read.

use std::ops::Range;
use std::sync::Arc;

use headrace_memory::{Buffer, Site};
use headrace_protocol::{CellInfo, Cells};

use super::deferred::Deferred;
use super::windows::Sliced;

/// [Uniform](is_uniform) columns without their bytes, each with where those will lie.
pub type Preview = Vec<(Gathered, Site)>;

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
    pub(super) starts: Vec<usize>,
    /// If the bytes are to be read later. The buffer and the starts are then of no use.
    pub deferred: Option<Deferred>,
    /// Whether the buffer is the site that its call's [`Preview`] had for the field. A read may have started over since.
    pub is_as_previewed: bool,
    pub(crate) sliced: Sliced,
}

impl Gathered {
    /// Of cells that lie end to end, aligned or not.
    pub(crate) fn packed(field: String, cells: Cells, buffer: Buffer) -> Self {
        Self { starts: packed_starts(&cells), ..Self::without_starts(field, cells, buffer.into()) }
    }

    pub(super) fn without_starts(field: String, cells: Cells, buffer: Arc<Buffer>) -> Self {
        let (ragged_axis, usual, starts, deferred, is_as_previewed, sliced) = Default::default();
        Self { field, cells, ragged_axis, usual, buffer, starts, deferred, is_as_previewed, sliced }
    }

    /// Each cell, and where it lies in the buffer.
    pub fn ranges(&self) -> impl Iterator<Item = (CellInfo<'_>, Range<usize>)> {
        self.cells.iter().zip(&self.starts).map(|(cell, &start)| (cell, start..start + cell.length as usize))
    }
}

pub(super) fn packed_starts(cells: &Cells) -> Vec<usize> {
    cells.lengths().iter().scan(0, |end, &length| Some(std::mem::replace(end, *end + length as usize))).collect()
}

/// Whether the cells are all tensors, or all arrays, of one dtype.
pub fn is_uniform(cells: &Cells) -> bool {
    cells.formats().first().is_some_and(|first| {
        first.has_shape()
            && cells.formats().iter().all(|other| (other.kind, &other.dtype) == (first.kind, &first.dtype))
    })
}
