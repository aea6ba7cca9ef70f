//! Ranges of bytes: within allocations ([`Slices`]), within an arena ([`Extents`]), and as a set ([`RangeSet`]).

use std::collections::BTreeMap;
use std::ops::Range;

use crate::AllocationId;

/// Bytes of one allocation, counted from the allocation's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slice {
    pub allocation: AllocationId,
    pub offset: u64,
    pub length: u64,
}

impl Slice {
    pub fn new(allocation: AllocationId, range: Range<u64>) -> Self {
        Self { allocation, offset: range.start, length: range.end - range.start }
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length)
    }
}

/// A sequence of slices, in which neighbours are joined.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Slices {
    /// Allocation, offset and length of each.
    #[prost(uint64, repeated, tag = "1")]
    numbers: Vec<u64>,
}

impl Slices {
    pub fn push(&mut self, slice: Slice) {
        match self.numbers.last_chunk_mut() {
            Some([allocation, offset, length])
                if (*allocation, *offset + *length) == (slice.allocation, slice.offset) =>
            {
                *length += slice.length;
            }
            _ => self.numbers.extend([slice.allocation, slice.offset, slice.length]),
        }
    }

    /// All of their bytes, once each and ascending.
    pub fn union(mut slices: Vec<Slice>) -> Self {
        slices.sort();
        slices.dedup_by(|next, slice| {
            let touches = next.allocation == slice.allocation && next.offset <= slice.range().end;
            if touches {
                slice.length = slice.length.max(next.range().end - slice.offset);
            }
            touches
        });
        slices.into_iter().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = Slice> {
        self.numbers.as_chunks().0.iter().map(|&[allocation, offset, length]| Slice { allocation, offset, length })
    }
}

impl FromIterator<Slice> for Slices {
    fn from_iter<I: IntoIterator<Item = Slice>>(slices: I) -> Self {
        let mut joined = Self::default();
        slices.into_iter().for_each(|slice| joined.push(slice));
        joined
    }
}

/// A sequence of arena ranges that together hold one stream of bytes. Neighbours are joined.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Extents {
    /// Start and end of each.
    #[prost(uint64, repeated, tag = "1")]
    bounds: Vec<u64>,
}

impl Extents {
    pub fn push(&mut self, extent: Range<u64>) {
        match self.bounds.last_mut() {
            Some(end) if *end == extent.start => *end = extent.end,
            _ => self.bounds.extend([extent.start, extent.end]),
        }
    }

    pub fn total_bytes(&self) -> u64 {
        self.iter().map(|extent| extent.end - extent.start).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> + Clone {
        self.bounds.as_chunks().0.iter().map(|&[start, end]| start..end)
    }
}

/// A set of integers, kept as maximal runs. Each operation costs the logarithm of the number of runs.
///
/// The allocator needs the run that each change touches, and a double free must not pass. A general set gives neither
/// without further searches.
#[derive(Clone, Debug, Default)]
pub struct RangeSet {
    end_by_start: BTreeMap<u64, u64>,
}

impl RangeSet {
    pub fn is_empty(&self) -> bool {
        self.end_by_start.is_empty()
    }

    pub fn runs(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.end_by_start.iter().map(|(&start, &end)| start..end)
    }

    /// The parts of `range` that are in the set.
    pub fn runs_within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.end_by_start.range(..=range.start).next_back().map_or(range.start, |(&start, _)| start);
        let runs = self.end_by_start.range(first..range.end.max(first));
        runs.map(move |(&start, &end)| start.max(range.start)..end.min(range.end)).filter(|run| !run.is_empty())
    }

    /// The run that holds all of `range`.
    pub fn run_around(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let (&start, &end) = self.end_by_start.range(..=range.start).next_back()?;
        (range.start < end && range.end <= end).then_some(start..end)
    }

    /// Adds a non-empty range that is not yet in the set, and returns the run that now holds it.
    pub fn insert(&mut self, range: Range<u64>) -> Range<u64> {
        let end = self.end_by_start.remove(&range.end).unwrap_or(range.end);
        let before = self.end_by_start.range(..range.end).next_back();
        assert!(before.is_none_or(|(_, &end)| end <= range.start), "{range:?} is already in the set");
        let start = before.filter(|&(_, &end)| end == range.start).map_or(range.start, |(&start, _)| start);
        self.end_by_start.insert(start, end);
        start..end
    }

    /// Removes a non-empty range if all of it is in the set, and returns the run that held it.
    pub fn remove(&mut self, range: &Range<u64>) -> Option<Range<u64>> {
        let run = self.run_around(range)?;
        self.end_by_start.remove(&run.start);
        for rest in [run.start..range.start, range.end..run.end] {
            if !rest.is_empty() {
                self.end_by_start.insert(rest.start, rest.end);
            }
        }
        Some(run)
    }

    /// Removes whatever of `range` is in the set.
    pub fn subtract(&mut self, range: &Range<u64>) {
        while let Some((&start, &end)) = self.end_by_start.range(..range.end).next_back() {
            if end <= range.start || range.is_empty() {
                break;
            }
            self.remove(&(start.max(range.start)..end.min(range.end)));
        }
    }
}
