//! Columns on their way out.

use std::ops::Range;

use headrace_protocol::{CellInfo, Format, Kind, Result, ensure, error};
use zerocopy::FromBytes;

use super::column::Element;
use crate::transfer::Gathered;

/// The columns that a get or a take returned.
pub struct Data(Vec<Values>);

/// One field's value for each row. Asking for a row past the end, or for the wrong type, is an error.
pub struct Values {
    column: Gathered,
    cells: Vec<Cell>,
}

struct Cell {
    format: usize,
    shape: Vec<usize>,
    range: Range<usize>,
}

impl Data {
    pub(super) fn new(columns: Vec<Gathered>) -> Self {
        let columns = columns.into_iter().map(|column| {
            let cells = column.ranges().map(|(CellInfo { format, shape, .. }, range)| Cell {
                format,
                shape: shape.iter().map(|&size| size as usize).collect(),
                range,
            });
            Values { cells: cells.collect(), column }
        });
        Self(columns.collect())
    }

    /// The names of the fields.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|values| values.column.field.as_str())
    }

    /// The values of one field.
    pub fn field(&self, name: &str) -> Result<&Values> {
        let found = self.0.iter().find(|values| values.column.field == name);
        found.ok_or_else(|| error!(NotFound, "field {name:?} was not read"))
    }
}

impl Values {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.cells.len()
    }

    /// A row's bytes, whatever its type.
    pub fn bytes(&self, row: usize) -> Result<&[u8]> {
        Ok(&self.column.buffer[self.cell(row)?.range.clone()])
    }

    /// A row's string.
    pub fn text(&self, row: usize) -> Result<&str> {
        ensure!(self.format(row)?.kind() == Kind::Text, InvalidInput, "row {row} is not text");
        str::from_utf8(self.bytes(row)?).map_err(|_| error!(CorruptData, "the text of row {row} is not UTF-8"))
    }

    /// The shape of a row's tensor or NumPy array. Other values have no dimensions.
    pub fn shape(&self, row: usize) -> Result<&[usize]> {
        Ok(&self.cell(row)?.shape)
    }

    /// The elements of a row's tensor or NumPy array, in row-major order.
    pub fn elements<T: Element>(&self, row: usize) -> Result<&[T]> {
        let format = self.format(row)?;
        let (dtype, wanted) =
            (&format.dtype, if format.kind() == Kind::Array { T::NUMPY_DTYPE } else { T::TORCH_DTYPE });
        ensure!(format.has_shape(), InvalidInput, "row {row} is not a tensor");
        ensure!(dtype == wanted, InvalidInput, "row {row} has dtype {dtype:?}, not {wanted:?}");
        <[T]>::ref_from_bytes(self.bytes(row)?).map_err(|_| error!(CorruptData, "row {row} does not fit its dtype"))
    }

    fn format(&self, row: usize) -> Result<&Format> {
        Ok(&self.column.cells.formats()[self.cell(row)?.format])
    }

    fn cell(&self, row: usize) -> Result<&Cell> {
        self.cells.get(row).ok_or_else(|| error!(InvalidInput, "there is no row {row} among {}", self.rows()))
    }
}
