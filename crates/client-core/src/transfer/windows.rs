//! Narrows a read to part of each value.

use std::collections::BTreeMap;
use std::ops::Range;

use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{CellInfo, Cells, CellsBuilder, Kind, Result, Slice, ensure, quote_some};

/// Python's slice, with a step of 1.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub start: Option<i64>,
    pub stop: Option<i64>,
}

/// By field.
#[derive(Clone, Default)]
pub struct Windows(pub BTreeMap<String, Vec<Window>>);

/// Of a field that has windows: the bytes that are read of each value.
pub type Sliced = Option<Vec<Range<u64>>>;

impl Window {
    fn within(self, size: u64) -> Range<u64> {
        let bound = |index: i64| if index < 0 { size.saturating_add_signed(index) } else { size.min(index as u64) };
        let start = self.start.map_or(0, bound);
        start..self.stop.map_or(size, bound).max(start)
    }
}

impl Windows {
    /// Each field has one for all rows, or one for each of `rows`.
    pub fn check(&self, fields: Option<&[String]>, rows: Option<u64>) -> Result<()> {
        for (field, windows) in &self.0 {
            let (count, is_read) = (windows.len() as u64, fields.is_none_or(|fields| fields.contains(field)));
            ensure!(is_read, InvalidInput, "field {field:?} has a slice, and is not among the fields");
            ensure!(count == 1 || rows.is_some(), InvalidInput, "a slice for each row needs a number of `rows`");
            let rows = rows.unwrap_or(1);
            ensure!(count == 1 || count == rows, InvalidInput, "field {field:?} has {count} slices for {rows} rows");
        }
        Ok(())
    }

    pub fn check_all_among(&self, columns: &[LocatedColumn], rows: usize) -> Result<()> {
        let absent = self.0.keys().filter(|&field| rows > 0 && !columns.iter().any(|column| column.field == *field));
        let absent: Vec<_> = absent.collect();
        ensure!(absent.is_empty(), NotFound, "not all of the rows have the sliced fields {}", quote_some(&absent));
        Ok(())
    }

    /// Leaves strings whole, since only their bytes can tell where a character is.
    pub(super) fn narrow(&self, column: LocatedColumn) -> Result<(LocatedColumn, Sliced)> {
        let Some(windows) = self.0.get(&column.field) else { return Ok((column, None)) };
        let (cells, wanted) = narrow_cells(&column.field, &column.cells, windows)?;
        let usual =
            column.usual.as_ref().and_then(|usual| narrow_cells(&column.field, usual, windows).ok()).map(|it| it.0);
        let (field, ragged_axis, may_repeat) = (column.field.clone(), column.ragged_axis, column.may_repeat);
        let mut narrowed = LocatedColumn { field, cells, ragged_axis, may_repeat, usual, ..LocatedColumn::default() };
        for ((row, offset), (unit, slice)) in column.pieces() {
            let [start, end] =
                [wanted[row].start, wanted[row].end].map(|it| it.saturating_sub(offset).min(slice.length));
            if start < end {
                narrowed.push(unit, Slice::new(slice.allocation, slice.offset + start..slice.offset + end));
            }
        }
        Ok((narrowed, Some(wanted)))
    }

    /// For cells that have been read, and lie at `starts` in `bytes`.
    pub(super) fn narrow_texts(&self, field: &str, cells: Cells, starts: &mut [usize], bytes: &[u8]) -> Cells {
        let has_text = cells.formats().iter().any(|format| format.kind() == Kind::Text);
        let Some(windows) = self.0.get(field).filter(|_| has_text) else { return cells };
        let mut narrowed = CellsBuilder::default();
        for ((CellInfo { format, shape, mut length }, start), window) in
            cells.iter().zip(starts).zip(windows.iter().cycle())
        {
            let format = &cells.formats()[format];
            if format.kind() == Kind::Text {
                let text = String::from_utf8_lossy(&bytes[*start..][..length as usize]);
                let wanted = window.within(text.chars().count() as u64);
                let offset =
                    |index| text.char_indices().nth(index as usize).map_or(length, |it| length.min(it.0 as u64));
                (*start, length) = (*start + offset(wanted.start) as usize, offset(wanted.end) - offset(wanted.start));
            }
            let format = narrowed.format(format);
            narrowed.push(format, shape, length);
        }
        narrowed.finish()
    }
}

/// Also gives the bytes that are wanted of each.
fn narrow_cells(field: &str, cells: &Cells, windows: &[Window]) -> Result<(Cells, Vec<Range<u64>>)> {
    let (mut narrowed, mut wanted) = (CellsBuilder::default(), Vec::new());
    for (row, (CellInfo { format, shape, length }, window)) in cells.iter().zip(windows.iter().cycle()).enumerate() {
        let (format, mut shape) = (&cells.formats()[format], shape.to_vec());
        format.check_sequence(&shape, field, row, "sliced")?;
        let bytes = match shape.first_mut().filter(|_| format.has_shape()) {
            Some(size) => {
                let (part, stride) = (window.within(*size), length.checked_div(*size).unwrap_or(0));
                *size = part.end - part.start;
                part.start * stride..part.end * stride
            }
            None if format.kind() == Kind::Text => 0..length,
            None => window.within(length),
        };
        let format = narrowed.format(format);
        narrowed.push(format, &shape, bytes.end - bytes.start);
        wanted.push(bytes);
    }
    Ok((narrowed.finish(), wanted))
}
