//! Copies of weights that lie in other units. They take what room is free, and give way to any writer.

use std::collections::BTreeMap;

use headrace_protocol::{AllocationId, Extents, RangeSet, Result, Slice, ensure, error, size};

use crate::allocation::Allocation;
use crate::store::Store;

/// Apart from the ids that the controller hears of, which it keeps as ranges.
const FIRST_ID: AllocationId = 1 << 63;

/// What one mirror has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk {
    pub version: u64,
    /// The incarnation of the unit that has the slice.
    pub home: u64,
    pub slice: Slice,
}

struct Mirror {
    allocation: AllocationId,
    is_filled: bool,
    users: u64,
}

#[derive(Default)]
pub(crate) struct Mirrors {
    by_chunk: BTreeMap<Chunk, Mirror>,
    /// Those that have no users. Ids count up, so the first is the oldest.
    idle: BTreeMap<AllocationId, Chunk>,
    ended_versions: RangeSet,
    count: u64,
    pub bytes: u64,
}

impl Mirrors {
    fn has_ended(&self, version: u64) -> bool {
        self.ended_versions.run_around(&(version..version.saturating_add(1))).is_some()
    }
}

impl Store {
    /// Keeps a mirror of the chunk, which may have no bytes yet, until it is [left](Self::leave_mirror). Unless it
    /// `is_early`, it may displace others of its version.
    pub fn use_mirror(&mut self, chunk: Chunk, is_early: bool) -> Result<AllocationId> {
        ensure!(!self.mirrors.has_ended(chunk.version), NotFound, "the version is no longer kept");
        if let Some(mirror) = self.mirrors.by_chunk.get_mut(&chunk) {
            mirror.users += 1;
            self.mirrors.idle.remove(&mirror.allocation);
            return Ok(mirror.allocation);
        }
        let length = chunk.slice.length;
        let full = || error!(StoreFull, "no room for a mirror of {}", size::display(length));
        while self.stored_bytes() + length > self.budget {
            let has_dropped = self.drop_copy_of_disk() || self.drop_mirror(is_early.then_some(chunk.version));
            has_dropped.then_some(()).ok_or_else(full)?;
        }
        let extents = self.allocator.allocate(length).ok_or_else(full)?;
        let allocation = FIRST_ID + self.mirrors.count;
        (self.mirrors.count, self.mirrors.bytes) = (self.mirrors.count + 1, self.mirrors.bytes + length);
        self.allocations.insert(allocation, Allocation::new(extents, None, true));
        self.mirrors.by_chunk.insert(chunk, Mirror { allocation, is_filled: false, users: 1 });
        Ok(allocation)
    }

    /// Of a mirror that is in use: where its bytes are to go, unless it has them.
    pub fn unfilled_mirror(&self, chunk: Chunk) -> Option<Extents> {
        let mirror = self.mirrors.by_chunk.get(&chunk).filter(|mirror| !mirror.is_filled)?;
        Some(self.allocations[&mirror.allocation].extents())
    }

    pub fn note_mirror_filled(&mut self, chunk: Chunk) {
        self.mirrors.by_chunk.entry(chunk).and_modify(|mirror| mirror.is_filled = true);
    }

    pub fn leave_mirror(&mut self, chunk: Chunk) {
        let has_ended = self.mirrors.has_ended(chunk.version);
        let Some(mirror) = self.mirrors.by_chunk.get_mut(&chunk) else { return };
        mirror.users -= 1;
        if mirror.users == 0 && (has_ended || !mirror.is_filled) {
            self.remove_mirror(chunk);
        } else if mirror.users == 0 {
            self.mirrors.idle.insert(mirror.allocation, chunk);
            self.has_new_room = true;
        }
    }

    /// Gives up the oldest mirror that nobody is reading, if there is one and it is not of the `spared` version.
    pub(crate) fn drop_mirror(&mut self, spared: Option<u64>) -> bool {
        let oldest = self.mirrors.idle.iter().find(|(id, _)| self.allocations[id].pins == 0).map(|(_, &chunk)| chunk);
        oldest.filter(|chunk| Some(chunk.version) != spared).map(|chunk| self.remove_mirror(chunk)).is_some()
    }

    pub(crate) fn unmirror(&mut self, version: u64) {
        if version < u64::MAX && !self.mirrors.has_ended(version) {
            self.mirrors.ended_versions.insert(version..version + 1);
            let idle = Vec::from_iter(self.mirrors.idle.values().copied().filter(|chunk| chunk.version == version));
            idle.into_iter().for_each(|chunk| self.remove_mirror(chunk));
        }
    }

    fn remove_mirror(&mut self, chunk: Chunk) {
        let Some(Mirror { allocation, .. }) = self.mirrors.by_chunk.remove(&chunk) else { return };
        self.mirrors.idle.remove(&allocation);
        self.mirrors.bytes -= chunk.slice.length;
        self.vacate(Slice::new(allocation, 0..u64::MAX));
    }
}
