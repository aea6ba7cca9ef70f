//! Finds the pieces that one unit has, and names their new places.

use std::collections::{HashMap, HashSet};

use headrace_protocol::messages::RowPiece;
use headrace_protocol::{RowId, Slice, UnitId};

use super::Table;
use crate::cell::{Cell, Place};
use crate::units::Units;

/// Of one search, which keeps other requests waiting.
const ROWS_SEARCHED_MAX: usize = 16_384;
const PIECES_LISTED_MAX: usize = 4096;

/// For each old place, the new one, and whether a cell has come to name that.
pub type Moves = HashMap<Place, (Place, bool)>;

impl Table {
    /// From the row `first` on. Also returns the row at which to go on.
    pub fn list_pieces(
        &self,
        unit: UnitId,
        first: RowId,
        bytes_max: u64,
        units: &Units,
    ) -> (Vec<RowPiece>, Option<RowId>) {
        let (mut pieces, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0u64);
        for (searched, (&id, row)) in self.rows.range(first..).enumerate() {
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
        let mut changed = Vec::from_iter(likely.iter().copied().filter(|&id| self.ids.contains(id)));
        changed.retain(|&id| self.relocate_row(id, moves, |old| unfound -= u64::from(counts.contains_key(&old))));

        // Rows that share a piece are mostly near each other, and near those of the piece before.
        let middle = likely.first().copied().unwrap_or(self.last_relocated);
        let (mut above, mut below) = (self.rows.range(middle..), self.rows.range(..middle).rev());
        let mut sharers = Vec::new();
        while unfound > 0 {
            let next = [above.next(), below.next()];
            assert!(next.iter().any(Option::is_some), "a piece has fewer owners than were counted");
            for (&id, row) in next.into_iter().flatten() {
                let found = row.cells().iter().flat_map(Cell::pieces).filter(|it| counts.contains_key(it)).count();
                sharers.extend((found > 0).then_some(id));
                unfound -= found as u64;
            }
        }
        sharers.iter().for_each(|&id| _ = self.relocate_row(id, moves, drop));
        changed.extend(sharers);
        self.last_relocated = changed.last().copied().unwrap_or(self.last_relocated);
        changed
    }

    /// `found` is told of each old place. Returns whether there was any.
    fn relocate_row(&mut self, id: RowId, moves: &mut Moves, mut found: impl FnMut(Place)) -> bool {
        let mut has_changed = false;
        for cell in self.rows.get_mut(&id).expect("the row exists").cells_mut() {
            let moved = cell.relocate(|old| {
                let (new, is_named) = moves.get_mut(&old)?;
                *is_named = true;
                found(old);
                Some(*new)
            });
            if moved > 0 {
                self.changes.iter_mut().for_each(|changes| changes.note_cell(id, cell.field, 0));
                has_changed = true;
            }
        }
        has_changed
    }
}
