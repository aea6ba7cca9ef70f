//! Finds the pieces that one unit has, and names their new places.

use std::collections::{HashMap, HashSet};

use headrace_protocol::messages::RowPiece;
use headrace_protocol::{RowId, Slice, UnitId};
use indexmap::IndexMap;

use super::Table;
use crate::cell::{Cell, Place};
use crate::units::Units;

/// Of one search, which keeps other requests waiting.
const ROWS_SEARCHED_MAX: usize = 16_384;
const PIECES_LISTED_MAX: usize = 4096;

/// For each old place, the new one, and whether a cell has come to name that. Its order is that of the frees.
pub type Moves = IndexMap<Place, (Place, bool)>;

/// Where to look for the rows that share a piece.
#[derive(Default)]
pub(super) struct Sharers {
    last_found: RowId,
    /// Made in one pass of a drain, if they are far from each other. It can be out of date.
    by_place: HashMap<Place, Vec<RowId>>,
}

impl Table {
    /// From the row `first` on. Also returns the row at which to go on.
    pub fn list_pieces(
        &mut self,
        unit: UnitId,
        first: RowId,
        bytes_max: u64,
        units: &Units,
    ) -> (Vec<RowPiece>, Option<RowId>) {
        if first == 0 {
            self.sharers.by_place = HashMap::new();
        }
        let (mut pieces, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0u64);
        for (searched, (id, row)) in self.rows.range(first..).enumerate() {
            if searched >= ROWS_SEARCHED_MAX
                || pieces.len() >= PIECES_LISTED_MAX
                || (searched > 0 && bytes >= bytes_max)
            {
                return (pieces, Some(id));
            }
            let places = row.cells().iter().flat_map(Cell::pieces).filter(|&(home, _)| units.server_of(home) == unit);
            for (home, Slice { allocation, offset, length }) in
                places.filter(|&it| !units.is_damaged(it) && seen.insert(it))
            {
                pieces.push(RowPiece { row: id, home, allocation, offset, length });
                bytes = bytes.saturating_add(length);
            }
        }
        (pieces, None)
    }

    /// `likely` rows are looked at first, and others only for shared pieces. Returns the rows that have changed.
    pub fn relocate(&mut self, moves: &mut Moves, likely: &[RowId]) -> Vec<RowId> {
        if likely.is_empty() && self.holdings.owners.is_empty() {
            return Vec::new();
        }
        let renamed = moves.iter().map(|(&old, &(new, _))| (old, self.holdings.owners.rename(old, new)));
        let counts = HashMap::<_, _>::from_iter(renamed.filter(|&(_, count)| count > 0));
        let mut unfound: u64 = counts.values().sum();
        let indexed = moves.keys().filter_map(|place| self.sharers.by_place.remove(place)).flatten();
        let mut changed = Vec::from_iter(likely.iter().copied().chain(indexed).filter(|&id| self.ids.contains(id)));
        changed.retain(|&id| self.relocate_row(id, moves, |old| unfound -= u64::from(counts.contains_key(&old))));
        if unfound > 0 {
            let middle = likely.first().copied().unwrap_or(self.sharers.last_found);
            let sharers = self.search_near(middle, &counts, unfound).unwrap_or_else(|| self.index_sharers(&counts));
            changed.extend(sharers.into_iter().filter(|&id| self.relocate_row(id, moves, drop)));
        }
        self.sharers.last_found = changed.last().copied().unwrap_or(self.sharers.last_found);
        changed
    }

    /// Rows that share a piece are mostly near each other, and near those of the piece before.
    fn search_near(&self, middle: RowId, wanted: &HashMap<Place, u64>, mut unfound: u64) -> Option<Vec<RowId>> {
        let (mut above, mut below) = (self.rows.range(middle..), self.rows.range(..middle).rev());
        let mut sharers = Vec::new();
        for (id, row) in (0..ROWS_SEARCHED_MAX).flat_map(|_| [above.next(), below.next()]).flatten() {
            let found = row.cells().iter().flat_map(Cell::pieces).filter(|it| wanted.contains_key(it)).count();
            sharers.extend((found > 0).then_some(id));
            unfound -= found as u64;
            if unfound == 0 {
                return Some(sharers);
            }
        }
        None
    }

    /// Returns the rows that have a `wanted` piece, and notes those of the other shared pieces of the same homes.
    fn index_sharers(&mut self, wanted: &HashMap<Place, u64>) -> Vec<RowId> {
        let (homes, mut sharers) = (HashSet::<_>::from_iter(wanted.keys().map(|&(home, _)| home)), Vec::new());
        self.sharers.by_place.retain(|(home, _), _| !homes.contains(home));
        for (id, row) in self.rows.iter() {
            for place in row.cells().iter().flat_map(Cell::pieces).filter(|(home, _)| homes.contains(home)) {
                if wanted.contains_key(&place) {
                    sharers.push(id);
                } else if self.holdings.owners.count(place) > 0 {
                    self.sharers.by_place.entry(place).or_default().push(id);
                }
            }
        }
        sharers
    }

    /// `found` is told of each old place. Returns whether there was any.
    fn relocate_row(&mut self, id: RowId, moves: &mut Moves, mut found: impl FnMut(Place)) -> bool {
        let mut has_changed = false;
        for cell in self.rows.get_mut(&id).expect("the row exists").cells_mut() {
            if !cell.pieces().any(|place| moves.contains_key(&place)) {
                continue;
            }
            let mut moved = cell.to_draft();
            moved.relocate(|old| {
                let (new, is_named) = moves.get_mut(&old)?;
                *is_named = true;
                found(old);
                Some(*new)
            });
            self.pool.replace(cell, moved);
            self.changes.iter_mut().for_each(|changes| changes.note_cell(id, cell.field(), 0));
            has_changed = true;
        }
        has_changed
    }
}
