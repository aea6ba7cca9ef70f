//! Takes in the segment files of units that are gone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use headrace_protocol::messages::journal::Batch;
use headrace_protocol::spans::SEGMENT_BYTES;
use headrace_protocol::{AllocationId, Slice, Slices};

use crate::Store;
use crate::allocation::Allocation;
use crate::disk::Span;

pub struct FoundSegment {
    /// From [`Store::new_segment_number`].
    pub number: u64,
    /// Of its cells, with any that a write left without saying so.
    pub length: u64,
    /// Well-formed, and one after the other.
    pub batches: Vec<Batch>,
}

#[derive(Default)]
struct Inventory {
    end: u64,
    records: u64,
    live_spans: u64,
    /// Where its live spans are, and whether each is the copy that is used. Neighbours that are used are joined.
    kept: Vec<(Range<u64>, bool)>,
    contents: Slices,
}

/// What is live of the files. It takes long to work out, and needs no store.
#[derive(Default)]
pub struct Estate {
    spans: Vec<((AllocationId, u64), Span)>,
    segments: BTreeMap<u64, Inventory>,
    pub missing: Slices,
}

impl Estate {
    /// `live` must ascend.
    pub fn new(found: Vec<FoundSegment>, live: &Slices) -> Self {
        let mut estate = Self::default();
        estate.spans.reserve(found.iter().flat_map(|segment| &segment.batches).map(|batch| batch.lengths.len()).sum());
        for FoundSegment { number, length, batches } in found {
            let before = estate.spans.len();
            estate.spans.extend(batches.iter().flat_map(Batch::spans).map(|(offset, record)| {
                let (position, length) = (number * SEGMENT_BYTES + offset, record.slice.length as u32);
                let span = Span { position, length, checksum: record.checksum, starts_cell: record.starts_cell };
                ((record.slice.allocation, record.slice.offset), span)
            }));
            let end = length.min(SEGMENT_BYTES).max(batches.last().and_then(Batch::end).unwrap_or(0));
            let records = (estate.spans.len() - before) as u64;
            estate.segments.insert(number, Inventory { end, records, ..Inventory::default() });
        }
        // Of two copies, the one in the later file is used.
        estate.spans.sort_by_key(|(start, span)| (*start, Reverse(span.position)));
        estate.keep_only(live);
        estate.segments.values_mut().for_each(|inventory| inventory.kept.sort_by_key(|(range, _)| range.start));
        estate
    }

    fn keep_only(&mut self, live: &Slices) {
        let mut live = live.iter();
        // With the offset up to which it has been found.
        let mut current = live.next().map(|slice| (slice, slice.offset));
        let mut miss = |slice: Slice, range: Range<u64>| {
            if !range.is_empty() {
                self.missing.push(Slice::new(slice.allocation, range));
            }
        };
        self.spans.retain(|&((allocation, offset), span)| {
            while let Some((slice, found)) =
                current.filter(|(it, _)| (it.allocation, it.range().end) <= (allocation, offset))
            {
                miss(slice, found..slice.range().end);
                current = live.next().map(|slice| (slice, slice.offset));
            }
            let end = offset + u64::from(span.length);
            let is_within = |it: &Slice| it.allocation == allocation && it.offset <= offset && end <= it.range().end;
            let Some((slice, found)) = current.as_mut().filter(|(slice, _)| is_within(slice)) else { return false };
            let (is_used, start) = (offset >= *found, span.position % SEGMENT_BYTES);
            let inventory = self.segments.get_mut(&(span.position / SEGMENT_BYTES)).expect("it was found there");
            inventory.live_spans += 1;
            match inventory.kept.last_mut() {
                Some((last, true)) if is_used && last.end == start => last.end += u64::from(span.length),
                _ => inventory.kept.push((start..start + u64::from(span.length), is_used)),
            }
            if is_used {
                miss(*slice, std::mem::replace(found, end)..offset);
                inventory.contents.push(Slice::new(allocation, offset..end));
            }
            is_used
        });
        let rest = current.into_iter().chain(live.map(|slice| (slice, slice.offset)));
        rest.for_each(|(slice, found)| miss(slice, found..slice.range().end));
    }
}

impl Store {
    pub fn new_segment_number(&mut self) -> u64 {
        self.disk_mut().segments.new_number()
    }

    pub fn inherit(&mut self, Estate { spans, segments, missing }: Estate) {
        let ids = || spans.chunk_by(|a, b| a.0.0 == b.0.0).map(|spans| spans[0].0.0);
        self.allocations.reserve(ids().count());
        self.allocations.extend(ids().map(|id| (id, Allocation::on_disk())));
        let disk = self.disk_mut();
        disk.spans.extend(spans);
        for (number, Inventory { end, records, live_spans, kept, contents }) in segments {
            disk.segments.add_whole(number, end, [records, live_spans], &kept, contents);
        }
        let durable = disk.durable.as_mut().expect("only a store with a data folder inherits");
        for slice in missing.iter() {
            // A malformed journal can name bytes twice.
            let ranges = durable.missing.entry(slice.allocation).or_default();
            ranges.subtract(&slice.range());
            ranges.insert(slice.range());
        }
        durable.is_move_futile = false;
    }
}
