//! What the journal has yet to hear of a table.

use std::collections::BTreeSet;

use headrace_protocol::RowId;
use roaring::RoaringTreemap;

use crate::cell::FieldIndex;

/// Of a row. Only what has changed is written, or each new column would cost as much as all before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Whole,
    /// Its tag and its group.
    Labels,
    /// Its position in the feed, which is written with any other part too.
    Position,
    /// With the number of its first pieces that are as they were.
    Cell(FieldIndex, u32),
}

#[derive(Default)]
pub struct Changes {
    pub written: Vec<(RowId, Part)>,
    pub removed: RoaringTreemap,
    pub doomed: RoaringTreemap,
    pub fields: BTreeSet<FieldIndex>,
}

impl Changes {
    pub fn note_cell(&mut self, row: RowId, field: FieldIndex, kept_pieces: usize) {
        self.written.push((row, Part::Cell(field, kept_pieces.try_into().unwrap_or(0))));
    }
}
