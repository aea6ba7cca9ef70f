//! The rows of a selection that a rewind has brought back. They come first, in the order in which they first came.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::RowId;
use roaring::RoaringTreemap;

use crate::agenda::{Scrap, scrap};
use crate::sets::take_first;

#[derive(Default)]
pub struct Rewound {
    /// Those whose turns have yet to be looked up.
    unranked: RoaringTreemap,
    turns: BTreeMap<RowId, u64>,
    /// By turn, those that may be unexamined.
    line: BTreeSet<(u64, RowId)>,
}

impl Rewound {
    pub fn new(unranked: RoaringTreemap) -> Self {
        Self { unranked, ..Self::default() }
    }

    pub fn turn_of(&self, row: RowId) -> Option<u64> {
        self.turns.get(&row).copied()
    }

    pub fn add(&mut self, row: RowId, turn: u64) {
        self.turns.insert(row, turn);
        self.line.insert((turn, row));
    }

    /// For a row that has to be examined again, if it is one of them.
    pub fn line_up(&mut self, row: RowId) {
        self.line.extend(self.turn_of(row).map(|turn| (turn, row)));
    }

    pub fn remove(&mut self, row: RowId) {
        self.unranked.remove(row);
        self.turns.remove(&row).into_iter().for_each(|turn| _ = self.line.remove(&(turn, row)));
    }

    /// Looks up the turns of up to `count` more.
    pub fn rank(&mut self, count: usize, turn_of: impl Fn(RowId) -> Option<u64>) {
        take_first(&mut self.unranked, count).into_iter().for_each(|row| self.add(row, turn_of(row).unwrap_or(0)));
    }

    /// `None` also while it is not known which is first.
    pub fn pop_first(&mut self) -> Option<RowId> {
        self.unranked.is_empty().then(|| self.line.pop_first())?.map(|(_, row)| row)
    }

    pub fn is_through(&self) -> bool {
        self.unranked.is_empty() && self.line.is_empty()
    }

    pub fn into_scrap(self) -> Scrap {
        Box::new(scrap(self.turns).chain(scrap(self.line)))
    }
}
