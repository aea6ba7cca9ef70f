use std::ops::Range;

use headrace_protocol::{RowId, tag};

use super::record::{Labels, Origin, Record};
use crate::cell::{Cell, FieldIndex};

/// What a row takes of the controller's memory, with its entries in the indexes; and what a key, a label or a tag adds
/// beside its own bytes.
pub const ROW_BYTES: u64 = 80;
const PART_BYTES: u64 = 24;

pub fn part_bytes(part: Option<&[u8]>) -> u64 {
    part.filter(|part| !part.is_empty() && *part != tag::EMPTY).map_or(0, |part| PART_BYTES + part.len() as u64)
}

#[derive(Default)]
pub struct Row {
    record: Record,
    /// Sorted by field.
    cells: Box<[Cell]>,
}

impl Row {
    pub fn new(key: Option<&str>, origin: Origin, labels: Labels<'_>) -> Self {
        Self { record: Record::new(key.map(str::as_bytes), origin, labels), cells: Box::default() }
    }

    /// For outside its table.
    pub fn copy(&self, with_cells: bool) -> Self {
        let cells = if with_cells { self.cells.iter().map(Cell::detached).collect() } else { Box::default() };
        Self { record: self.record.clone(), cells }
    }

    pub fn key(&self) -> Option<&str> {
        self.key_bytes().map(|key| str::from_utf8(key).expect("it was given as text"))
    }

    /// Quicker than [`key`](Self::key).
    #[inline]
    pub fn key_bytes(&self) -> Option<&[u8]> {
        self.record.key()
    }

    /// Its label.
    pub fn group(&self) -> Option<&[u8]> {
        self.record.group()
    }

    #[inline]
    pub fn tag(&self) -> &[u8] {
        self.record.tag()
    }

    /// The length of its key and its tag together.
    #[inline]
    pub fn listed_bytes(&self) -> usize {
        self.tag().len() + self.key_bytes().map_or(0, <[u8]>::len)
    }

    pub fn created_ms(&self) -> u64 {
        self.record.origin().created_ms
    }

    /// Its position among the rows that one put created, and their number.
    pub fn place_in_put(&self) -> (u32, u32) {
        let Origin { position, put_size, .. } = self.record.origin();
        (position, put_size)
    }

    /// The ids of the rows that were created with this one, whose id is `id`.
    pub fn put_range(&self, id: RowId) -> Range<RowId> {
        let (position, size) = self.place_in_put();
        let first = id.saturating_sub(position.into());
        first..first.saturating_add(size.into())
    }

    /// For a message about this row, whose id is `id`.
    pub fn name(&self, id: RowId) -> String {
        self.key().map_or_else(|| format!("row {id}"), |key| format!("key {key:?}"))
    }

    /// What it takes of the controller's budget.
    pub fn footprint(&self) -> u64 {
        let cells = self.cells.iter().map(Cell::footprint).sum::<u64>();
        ROW_BYTES + part_bytes(self.key_bytes()) + self.footprint_of_labels() + cells
    }

    pub fn footprint_of_labels(&self) -> u64 {
        part_bytes(self.group()) + part_bytes(Some(self.tag()))
    }

    pub fn set_labels(&mut self, labels: Labels<'_>) {
        self.record = Record::new(self.key_bytes(), self.record.origin(), labels);
    }

    /// `None` keeps what it has.
    pub fn update_labels(&mut self, tag: Option<&[u8]>, group: Option<&[u8]>) {
        let labels = Labels { tag: tag.unwrap_or_else(|| self.tag()), group: group.or_else(|| self.group()) };
        self.record = Record::new(self.key_bytes(), self.record.origin(), labels);
    }

    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    pub fn cells_mut(&mut self) -> &mut [Cell] {
        &mut self.cells
    }

    /// Finished or not.
    #[inline]
    pub fn cell(&self, field: FieldIndex) -> Option<&Cell> {
        position_of(field, &self.cells).map(|position| &self.cells[position])
    }

    pub fn finished_cell(&self, field: FieldIndex) -> Option<&Cell> {
        self.cell(field).filter(|cell| !cell.is_unfinished())
    }

    pub fn take_cells(&mut self) -> Vec<Cell> {
        std::mem::take(&mut self.cells).into()
    }

    pub fn take_cell(&mut self, field: FieldIndex) -> Option<Cell> {
        let position = position_of(field, &self.cells)?;
        let mut cells = self.take_cells();
        let cell = cells.remove(position);
        self.cells = cells.into();
        Some(cell)
    }

    /// Stores cells of distinct fields, and hands those that they replace to `retire`.
    pub fn store(&mut self, new: impl ExactSizeIterator<Item = Cell>, mut retire: impl FnMut(Cell)) {
        let mut cells = self.take_cells();
        let (stored, mut left) = (cells.len(), new.len());
        for cell in new {
            match position_of(cell.field(), &cells[..stored]) {
                Some(position) => retire(std::mem::replace(&mut cells[position], cell)),
                None => {
                    cells.reserve_exact(left);
                    cells.push(cell);
                }
            }
            left -= 1;
        }
        if cells.len() > stored {
            cells.sort_by_key(Cell::field);
        }
        self.cells = cells.into();
    }
}

#[inline]
fn position_of(field: FieldIndex, cells: &[Cell]) -> Option<usize> {
    // A row mostly has all fields before this one, and a cell can be no further on than it is then.
    let last = cells.len().checked_sub(1)?.min(field as usize);
    match cells[last].field() {
        found if found == field => Some(last),
        found if found < field => None,
        _ => cells[..last].binary_search_by_key(&field, Cell::field).ok(),
    }
}
