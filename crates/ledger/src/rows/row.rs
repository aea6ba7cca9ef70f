use std::ops::Range;
use std::sync::Arc;

use headrace_protocol::{RowId, tag};

use crate::cell::{Cell, FieldIndex};

/// A label, encoded like a value in a tag.
pub type Group = Arc<[u8]>;

/// What a row takes of the controller's memory, with its entries in the indexes; and what a key, a label or a tag adds
/// beside its own bytes.
pub const ROW_BYTES: u64 = 176;
const PART_BYTES: u64 = 40;

pub fn part_bytes(part: Option<&[u8]>) -> u64 {
    part.filter(|part| !part.is_empty() && *part != tag::EMPTY).map_or(0, |part| PART_BYTES + part.len() as u64)
}

#[derive(Clone, Default)]
pub struct Row {
    pub(super) key: Option<Arc<str>>,
    pub(super) group: Option<Group>,
    created_ms: u64,
    put_position: u32,
    put_size: u32,
    /// `None` for the empty tag, which then costs no allocation.
    tag: Option<Box<[u8]>>,
    /// Sorted by field.
    cells: Vec<Cell>,
}

impl Row {
    pub fn new(key: Option<&str>, created_ms: u64, put_position: u32, put_size: u32) -> Self {
        Self { key: key.map(Arc::from), created_ms, put_position, put_size, ..Self::default() }
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    pub fn key_bytes(&self) -> Option<&[u8]> {
        self.key().map(str::as_bytes)
    }

    /// Its label.
    pub fn group(&self) -> Option<&[u8]> {
        self.group.as_deref()
    }

    pub fn created_ms(&self) -> u64 {
        self.created_ms
    }

    /// Its position among the rows that one put created, and their number.
    pub fn place_in_put(&self) -> (u32, u32) {
        (self.put_position, self.put_size)
    }

    /// The ids of the rows that were created with this one, whose id is `id`.
    pub fn put_range(&self, id: RowId) -> Range<RowId> {
        let first = id.saturating_sub(self.put_position.into());
        first..first.saturating_add(self.put_size.into())
    }

    /// For a message about this row, whose id is `id`.
    pub fn name(&self, id: RowId) -> String {
        self.key.as_ref().map_or_else(|| format!("row {id}"), |key| format!("key {key:?}"))
    }

    /// What it takes of the controller's budget.
    pub fn footprint(&self) -> u64 {
        let parts = [self.key.as_deref().map(str::as_bytes), self.group.as_deref(), self.tag.as_deref()];
        let cells = self.cells.iter().map(Cell::footprint);
        ROW_BYTES + parts.into_iter().map(part_bytes).chain(cells).sum::<u64>()
    }

    pub fn take_cells(&mut self) -> Vec<Cell> {
        std::mem::take(&mut self.cells)
    }

    pub fn tag(&self) -> &[u8] {
        self.tag.as_deref().unwrap_or(tag::EMPTY)
    }

    pub fn set_tag(&mut self, encoded: Box<[u8]>) {
        self.tag = (*encoded != *tag::EMPTY).then_some(encoded);
    }

    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    pub fn cells_mut(&mut self) -> &mut [Cell] {
        &mut self.cells
    }

    /// Finished or not.
    pub fn cell(&self, field: FieldIndex) -> Option<&Cell> {
        self.position_of(field).map(|position| &self.cells[position])
    }

    pub fn finished_cell(&self, field: FieldIndex) -> Option<&Cell> {
        self.cell(field).filter(|cell| !cell.is_unfinished())
    }

    pub fn take_cell(&mut self, field: FieldIndex) -> Option<Cell> {
        self.position_of(field).map(|position| self.cells.remove(position))
    }

    /// Stores cells of distinct fields, and hands those that they replace to `retire`.
    pub fn store(&mut self, cells: impl ExactSizeIterator<Item = Cell>, mut retire: impl FnMut(&Cell)) {
        let (stored, mut left) = (self.cells.len(), cells.len());
        for cell in cells {
            match self.cells[..stored].binary_search_by_key(&cell.field, |stored| stored.field) {
                Ok(position) => retire(&std::mem::replace(&mut self.cells[position], cell)),
                Err(_) => {
                    // Doubling would waste up to half of the ledger's memory.
                    self.cells.reserve_exact(left);
                    self.cells.push(cell);
                }
            }
            left -= 1;
        }
        self.cells.sort_by_key(|cell| cell.field);
    }

    fn position_of(&self, field: FieldIndex) -> Option<usize> {
        self.cells.binary_search_by_key(&field, |cell| cell.field).ok()
    }
}
