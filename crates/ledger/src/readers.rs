//! Cells that are being read, and so are not freed yet, whatever has become of their rows.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use headrace_protocol::{RangeSet, UnitId};

use crate::cell::Place;

/// What one reader holds.
pub enum Reading {
    Cells(Vec<Place>),
    /// All that was stored when the cut of this number was made. Listing that would double the ledger's memory.
    Everything(u64),
}

#[derive(Default)]
pub struct Readers {
    cells: HashMap<Place, Held>,
    cuts: BTreeMap<u64, OpenCut>,
    last_cut: u64,
}

#[derive(Default)]
struct Held {
    readers: u64,
    is_gone: bool,
}

struct OpenCut {
    allocations: BTreeMap<UnitId, RangeSet>,
    gone: Vec<Place>,
}

impl Readers {
    pub fn hold_places(&mut self, places: Vec<Place>) -> Reading {
        places.iter().for_each(|&place| self.cells.entry(place).or_default().readers += 1);
        Reading::Cells(places)
    }

    pub fn hold_allocations(&mut self, allocations: BTreeMap<UnitId, RangeSet>) -> Reading {
        self.last_cut += 1;
        self.cuts.insert(self.last_cut, OpenCut { allocations, gone: Vec::new() });
        Reading::Everything(self.last_cut)
    }

    /// For a cell that has left its row. Returns whether a reader holds it, and so will hand it on.
    pub fn withhold(&mut self, place: Place) -> bool {
        self.withhold_for_cut(place, u64::MAX) || self.withhold_for_cell_reader(place)
    }

    /// Returns the cells that are now to be freed.
    pub fn end(&mut self, reading: Reading) -> Vec<Place> {
        match reading {
            Reading::Cells(mut places) => {
                places.retain(|&place| self.let_go(place));
                if self.cells.len() < self.cells.capacity() / 8 {
                    self.cells.shrink_to(1024.max(2 * self.cells.len()));
                }
                places
            }
            Reading::Everything(number) => {
                let mut gone = self.cuts.remove(&number).map_or_else(Vec::new, |cut| cut.gone);
                gone.retain(|&place| !self.withhold_for_cut(place, number) && !self.withhold_for_cell_reader(place));
                gone
            }
        }
    }

    /// A cell waits with the newest cut that has it, and is handed to older ones. A cut that is made later never
    /// gets it, so cuts that keep overlapping cannot hold space for ever.
    fn withhold_for_cut(&mut self, place @ (unit, slice): Place, made_before: u64) -> bool {
        let allocation = slice.allocation..slice.allocation + 1;
        let older = self.cuts.range_mut(..made_before);
        let has_it =
            |cut: &&mut OpenCut| cut.allocations.get(&unit).is_some_and(|all| all.run_around(&allocation).is_some());
        older.rev().map(|(_, cut)| cut).find(has_it).map(|cut| cut.gone.push(place)).is_some()
    }

    fn withhold_for_cell_reader(&mut self, place: Place) -> bool {
        self.cells.get_mut(&place).map(|held| held.is_gone = true).is_some()
    }

    fn let_go(&mut self, place: Place) -> bool {
        let Entry::Occupied(mut held) = self.cells.entry(place) else { return false };
        held.get_mut().readers -= 1;
        held.get().readers == 0 && held.remove().is_gone
    }
}
