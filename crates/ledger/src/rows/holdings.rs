//! The pieces that one table has. Each counts once, however many of its cells have it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::cell::{Cell, Place};
use crate::owners::Owners;
use crate::units::Units;

#[derive(Default)]
pub struct Holdings {
    pub bytes: u64,
    /// It counts each piece that has been shared, be it only with another table.
    pub owners: Owners,
    /// How many cells are tethered to each public key.
    tethers: HashMap<Arc<str>, u64>,
}

impl Holdings {
    /// For a piece that another cell has, whose table [counts its owners](Owners::begin_counting).
    pub fn share(&mut self, place @ (_, slice): Place, units: &mut Units) {
        if self.owners.add(place) {
            self.bytes += slice.length;
            units.owners.begin_counting(place);
            units.owners.add(place);
        }
    }

    /// Whether more than one cell has it, in any table.
    pub fn is_shared(&self, place: Place, units: &Units) -> bool {
        !self.owners.is_empty() && self.owners.count(place).max(units.owners.count(place)) > 1
    }

    /// For a cell that has come into the table.
    pub fn note_tether(&mut self, cell: &Cell) {
        cell.tether().into_iter().for_each(|key| *self.tethers.entry(Arc::clone(key)).or_default() += 1);
    }

    pub fn has_tethers(&self) -> bool {
        !self.tethers.is_empty()
    }

    pub fn is_tethered_to(&self, key: &str) -> bool {
        self.tethers.contains_key(key)
    }

    pub fn let_go_of_piece(&mut self, place @ (_, slice): Place, units: &mut Units) {
        if self.owners.remove(place) {
            self.bytes -= slice.length;
            units.free(place);
        }
    }

    /// For a cell that has left the table.
    pub fn let_go(&mut self, cell: &Cell, units: &mut Units) {
        cell.pieces().for_each(|place| self.let_go_of_piece(place, units));
        if let Some(key) = cell.tether()
            && let Some(count) = self.tethers.get_mut(key)
        {
            *count -= 1;
            if *count == 0 {
                self.tethers.remove(key);
            }
        }
    }
}
