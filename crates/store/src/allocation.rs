use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use headrace_protocol::{RangeSet, Ticket};

/// The space of one put. Its ranges count from the allocation's start, not the arena's.
pub struct Allocation {
    /// Where each extent starts in the allocation, and where it lies in the arena.
    extents: Box<[(u64, Range<u64>)]>,
    /// What has not been freed.
    live: RangeSet,
    /// The reservation that holds it, until it is sealed or abandoned.
    pub writer: Option<Ticket>,
    /// The serial numbers of the pins on it.
    pub pins: BTreeSet<u64>,
    /// Freed ranges, each with the last pin that may still be using it. Later pins do not delay them.
    draining: VecDeque<(u64, Range<u64>)>,
}

impl Allocation {
    pub fn new(extents: Vec<Range<u64>>, writer: Ticket) -> Self {
        let mut length = 0;
        let extents = extents.into_iter().map(|extent| {
            let start = length;
            length += extent.end - extent.start;
            (start, extent)
        });
        let (extents, mut live) = (extents.collect(), RangeSet::default());
        live.insert(0..length);
        Self { extents, live, writer: Some(writer), pins: BTreeSet::new(), draining: VecDeque::new() }
    }

    pub fn whole(&self) -> Range<u64> {
        0..self.extents.last().map_or(0, |(start, extent)| start + (extent.end - extent.start))
    }

    pub fn is_live(&self, range: &Range<u64>) -> bool {
        self.live.run_around(range).is_some()
    }

    pub fn is_gone(&self) -> bool {
        self.live.is_empty() && self.pins.is_empty()
    }

    /// Where `range` lies in the arena.
    pub fn locate(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.extents.partition_point(|(start, _)| *start <= range.start) - 1;
        self.extents[first..].iter().take_while(move |(start, _)| *start < range.end).map(move |(start, extent)| {
            extent.start + range.start.saturating_sub(*start)..extent.end.min(extent.start + (range.end - start))
        })
    }

    /// Ignored unless all of `range` is live.
    pub fn free(&mut self, range: Range<u64>) {
        if !range.is_empty() && self.live.remove(&range).is_some() {
            self.draining.push_back((self.pins.last().copied().unwrap_or(0), range));
        }
    }

    /// A freed range that no pin can be using any more.
    pub fn pop_drained(&mut self) -> Option<Range<u64>> {
        let (last_pin, _) = self.draining.front()?;
        self.pins
            .first()
            .is_none_or(|oldest| oldest > last_pin)
            .then(|| self.draining.pop_front())?
            .map(|(_, range)| range)
    }
}
