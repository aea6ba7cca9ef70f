//! Where spilled bytes are.

use std::collections::BTreeMap;

use headrace_protocol::{AllocationId, Slice};

#[derive(Clone, Copy)]
pub struct Span {
    /// Among all segments.
    pub position: u64,
    pub checksum: u32,
    pub length: u32,
    pub starts_cell: bool,
}

#[derive(Default)]
pub struct Spans {
    by_start: BTreeMap<(AllocationId, u64), Span>,
    pub bytes: u64,
    pub cells: u64,
}

impl Spans {
    pub fn insert(&mut self, allocation: AllocationId, offset: u64, span: Span) {
        self.bytes += u64::from(span.length);
        self.cells += u64::from(span.starts_cell);
        self.by_start.insert((allocation, offset), span);
    }

    /// `spans` must be sorted, and new.
    pub fn extend(&mut self, spans: Vec<((AllocationId, u64), Span)>) {
        self.bytes += spans.iter().map(|(_, span)| u64::from(span.length)).sum::<u64>();
        self.cells += spans.iter().filter(|(_, span)| span.starts_cell).count() as u64;
        self.by_start.append(&mut spans.into_iter().collect());
    }

    pub fn count(&self) -> u64 {
        self.by_start.len() as u64
    }

    /// Those that start within the slice.
    pub fn within(&self, Slice { allocation, offset, length }: Slice) -> impl Iterator<Item = (Slice, Span)> {
        let spans = self.by_start.range((allocation, offset)..(allocation, offset + length));
        spans.map(move |(&(_, offset), &span)| (Slice { allocation, offset, length: span.length.into() }, span))
    }

    pub fn starting_at(&mut self, slice: Slice) -> Option<&mut Span> {
        self.by_start.get_mut(&(slice.allocation, slice.offset))
    }

    pub fn has_any_of(&self, allocation: AllocationId) -> bool {
        self.by_start.range((allocation, 0)..=(allocation, u64::MAX)).next().is_some()
    }

    /// The span that holds a byte, and the bytes that it holds.
    pub fn around(&self, allocation: AllocationId, offset: u64) -> Option<(Slice, Span)> {
        self.last_overlapping(Slice { allocation, offset, length: 1 })
    }

    pub fn pop_overlapping(&mut self, slice: Slice) -> Option<Span> {
        let (found, span) = self.last_overlapping(slice)?;
        self.bytes -= found.length;
        self.cells -= u64::from(span.starts_cell);
        self.by_start.remove(&(found.allocation, found.offset))
    }

    fn last_overlapping(&self, slice: Slice) -> Option<(Slice, Span)> {
        let (&(allocation, offset), &span) =
            self.by_start.range((slice.allocation, 0)..(slice.allocation, slice.range().end)).next_back()?;
        let found = Slice { allocation, offset, length: span.length.into() };
        (slice.length > 0 && found.range().end > slice.offset).then_some((found, span))
    }
}
