//! How a segment file in a data folder says which bytes it holds.

use crate::Slice;
use crate::messages::journal::Batch;

/// No segment has more bytes of cells.
pub const SEGMENT_BYTES: u64 = 64 << 20;
/// Nor a longer index.
pub const INDEX_BYTES: u64 = 2 << 20;
/// A span is always read whole, to check it.
pub const SPAN_BYTES_MAX: u64 = 256 << 10;

/// Bytes of one cell, with a checksum of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpanRecord {
    pub slice: Slice,
    pub checksum: u32,
    pub starts_cell: bool,
}

/// The most that a batch of so many spans takes of an index, with its frame and the file's header.
pub fn index_bytes_max(spans: usize) -> u64 {
    192 + 32 * spans as u64
}

impl Batch {
    pub fn new(offset: u64, spans: impl IntoIterator<Item = SpanRecord>) -> Self {
        let (mut batch, mut next) = (Self { offset, ..Self::default() }, None);
        for SpanRecord { slice, checksum, starts_cell } in spans {
            match batch.runs.last_mut().filter(|_| next == Some((slice.allocation, slice.offset))) {
                Some(count) => *count += 1,
                None => batch.runs.extend([slice.allocation, slice.offset, 1]),
            }
            next = Some((slice.allocation, slice.range().end));
            batch.lengths.push(2 * slice.length as u32 + u32::from(starts_cell));
            batch.checksums.push(checksum);
        }
        batch
    }

    /// Where its last span ends. `None` if it is malformed.
    pub fn end(&self) -> Option<u64> {
        let (runs, []) = self.runs.as_chunks::<3>() else { return None };
        let count = runs.iter().try_fold(0u64, |count, run| count.checked_add(run[2]))?;
        let lengths = self.lengths.iter().map(|length| u64::from(length / 2));
        let is_sound = [self.lengths.len(), self.checksums.len()] == [count as usize; 2]
            && runs.iter().all(|run| run[1] < u64::MAX / 2)
            && lengths.clone().all(|length| (1..=SPAN_BYTES_MAX).contains(&length));
        self.offset.checked_add(lengths.sum()).filter(|&end| is_sound && end <= SEGMENT_BYTES)
    }

    /// Each with its offset in the segment. The batch must have an [end](Self::end).
    pub fn spans(&self) -> impl Iterator<Item = (u64, SpanRecord)> {
        let starts = self.runs.as_chunks().0.iter().flat_map(|&[allocation, offset, count]| {
            (0..count).map(move |index| (allocation, (index == 0).then_some(offset)))
        });
        let (mut place, mut offset) = (self.offset, 0);
        starts.zip(self.lengths.iter().zip(&self.checksums)).map(move |((allocation, start), (&length, &checksum))| {
            let slice = Slice { allocation, offset: start.unwrap_or(offset), length: (length / 2).into() };
            (place, offset) = (place + slice.length, slice.range().end);
            (place - slice.length, SpanRecord { slice, checksum, starts_cell: length % 2 == 1 })
        })
    }
}
