use std::collections::BTreeMap;
use std::ops::Range;

use headrace_protocol::{Extents, Ticket};

/// The memory of one put. Its ranges count from the allocation's start, and its extents from the arena's.
pub struct Allocation {
    pub length: u64,
    /// The parts that are in memory: where each starts in the allocation, and its extent.
    parts: BTreeMap<u64, Range<u64>>,
    /// The reservation that holds it, until it is sealed or abandoned.
    pub writer: Option<Ticket>,
    /// Its bytes are final.
    pub is_filled: bool,
    pub stays_in_memory: bool,
    /// How many pins are on any part of it.
    pub pins: usize,
}

pub fn length_of(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl Allocation {
    pub fn new(extents: Vec<Range<u64>>, writer: Option<Ticket>, stays_in_memory: bool) -> Self {
        let length = extents.iter().map(length_of).sum();
        let mut allocation =
            Self { length, parts: BTreeMap::new(), writer, is_filled: false, stays_in_memory, pins: 0 };
        allocation.place(0, extents);
        allocation
    }

    pub fn on_disk() -> Self {
        Self { length: 0, parts: BTreeMap::new(), writer: None, is_filled: true, stays_in_memory: false, pins: 0 }
    }

    pub fn is_unused(&self) -> bool {
        self.parts.is_empty() && self.pins == 0
    }

    /// Of one that is wholly in memory.
    pub fn extents(&self) -> Extents {
        let mut extents = Extents::default();
        self.locate(0..self.length, |extent| extents.push(extent));
        extents
    }

    /// Counted from its start.
    pub fn ranges_in_memory(&self) -> impl Iterator<Item = Range<u64>> {
        self.parts.iter().map(|(&offset, extent)| offset..offset + length_of(extent))
    }

    /// Notes that the bytes from `offset` on, none of which were in memory, now lie in `extents`.
    pub fn place(&mut self, mut offset: u64, extents: Vec<Range<u64>>) {
        for extent in extents {
            let length = length_of(&extent);
            self.parts.insert(offset, extent);
            offset += length;
        }
    }

    /// Where the start of a range lies, as far as it goes on in one extent. `None` if it is not in memory.
    pub fn first_extent(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let (&offset, extent) = self.parts.range(..=range.start).next_back()?;
        let skipped = range.start - offset;
        let left = length_of(extent).checked_sub(skipped).filter(|&left| left > 0)?;
        Some(extent.start + skipped..extent.start + skipped + left.min(length_of(range)))
    }

    /// Hands `found` the extents of a range, and returns whether all of it is in memory.
    pub fn locate(&self, mut range: Range<u64>, mut found: impl FnMut(Range<u64>)) -> bool {
        while !range.is_empty() {
            let Some(extent) = self.first_extent(&range) else { return false };
            range.start += length_of(&extent);
            found(extent);
        }
        true
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.last_part_in(range).is_some()
    }

    /// Takes whatever of `range` is in memory out of it, and hands `vacated` the extents.
    pub fn vacate(&mut self, range: &Range<u64>, mut vacated: impl FnMut(Range<u64>)) {
        while let Some((offset, extent)) = self.last_part_in(range) {
            let start = extent.start + range.start.saturating_sub(offset);
            let end = extent.start + (range.end - offset).min(length_of(&extent));
            self.parts.remove(&offset);
            let rests = [(offset, extent.start..start), (range.end, end..extent.end)];
            self.parts.extend(rests.into_iter().filter(|(_, rest)| !rest.is_empty()));
            vacated(start..end);
        }
    }

    fn last_part_in(&self, range: &Range<u64>) -> Option<(u64, Range<u64>)> {
        let (&offset, extent) = self.parts.range(..range.end).next_back()?;
        (!range.is_empty() && offset + length_of(extent) > range.start).then(|| (offset, extent.clone()))
    }
}
