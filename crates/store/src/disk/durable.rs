//! What a store with a data folder keeps track of, beyond one that only spills.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::{AllocationId, RangeSet, Result, Slice, Slices, Ticket};

/// Of an allocation that is not wholly on disk yet.
pub struct Unwritten {
    /// That no write has been begun for.
    pub unbegun_bytes: u64,
    pub bytes: u64,
    pub waiter: Option<Ticket>,
}

#[derive(Default)]
pub struct Durable {
    pub unwritten: BTreeMap<AllocationId, Unwritten>,
    /// All their unbegun bytes, which count against the disk's budget already.
    pub promised_bytes: u64,
    /// Those of them that are filled.
    pub due_bytes: u64,
    /// The answers that are due to waiters.
    pub outcomes: Vec<(Ticket, Result<AllocationId>)>,
    /// The allocations that are in memory and on disk, so that their memory can be had at once.
    pub cached: BTreeSet<AllocationId>,
    /// Live cells that were not in the inherited files.
    pub missing: BTreeMap<AllocationId, RangeSet>,
    pub is_moving: bool,
    /// Nothing has changed since a move was last found to be of no use, or has failed.
    pub is_move_futile: bool,
    pub has_move_failed: bool,
}

impl Durable {
    pub fn note_freed(&mut self, slice: Slice) {
        self.is_move_futile = false;
        if let Some(ranges) = self.missing.get_mut(&slice.allocation) {
            ranges.subtract(&slice.range());
            if ranges.is_empty() {
                self.missing.remove(&slice.allocation);
            }
        }
    }

    /// The parts of the slices that are missing.
    pub fn missing_of(&self, slices: &Slices) -> Slices {
        let parts = slices.iter().take_while(|_| !self.missing.is_empty()).flat_map(|slice| {
            let runs =
                self.missing.get(&slice.allocation).into_iter().flat_map(move |it| it.runs_within(slice.range()));
            runs.map(move |run| Slice::new(slice.allocation, run))
        });
        parts.collect()
    }
}
