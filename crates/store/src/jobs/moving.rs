//! Decides which spans to copy out of segments with much waste.

use headrace_protocol::spans::{SEGMENT_BYTES, SpanRecord};

use super::SpanRead;
use crate::Store;
use crate::disk::SegmentId;

/// Requests wait while a move is planned or taken in, so it has few enough spans for a few milliseconds.
const SPANS_MAX: usize = 8192;
const BYTES_MAX: u64 = SEGMENT_BYTES / 2;

/// Spans to read, check, and write end to end to a new segment. That gets its name only once it is on disk.
pub struct Move {
    pub target: SegmentId,
    /// In the order of their places. They have no extents.
    pub reads: Vec<SpanRead>,
    /// One for each read.
    pub records: Vec<SpanRecord>,
}

impl Store {
    pub(super) fn may_want_move(&self) -> bool {
        self.disk.as_ref().zip(self.durable()).is_some_and(|(disk, durable)| {
            !(durable.is_moving || durable.is_move_futile || durable.has_move_failed)
                && disk
                    .segments
                    .may_have_waste([disk.spans.bytes, disk.spans.count()], disk.tolerance(self.waiting_bytes))
        })
    }

    pub(super) fn next_move(&mut self) -> Option<Move> {
        self.may_want_move().then_some(())?;
        let disk = self.disk.as_mut()?;
        let sources = disk.segments.sources(disk.tolerance(self.waiting_bytes));
        let live = sources.iter().flat_map(|&number| {
            let spans = disk.segments.contents_of(number).iter().flat_map(|slice| disk.spans.within(slice));
            spans.filter(move |(_, span)| span.position / SEGMENT_BYTES == number)
        });
        let mut bytes = 0;
        let fitting = live.take(SPANS_MAX).take_while(|(slice, _)| {
            bytes += slice.length;
            bytes <= BYTES_MAX
        });
        let mut spans: Vec<_> = fitting.collect();
        spans.sort_unstable_by_key(|(_, span)| span.position);
        let (reads, records): (Vec<_>, _) = (spans.into_iter())
            .map(|(slice, span)| {
                let (place, checksum) = (disk.segments.place_of(span.position), span.checksum);
                let read = SpanRead { slice, place, checksum, wanted: 0..slice.length, extents: Vec::new() };
                (read, SpanRecord { slice, checksum, starts_cell: span.starts_cell })
            })
            .unzip();
        let durable = disk.durable.as_mut()?;
        (durable.is_moving, durable.is_move_futile) = (!reads.is_empty(), reads.is_empty());
        durable.is_moving.then(|| Move {
            target: SegmentId { folder: 0, number: disk.segments.new_number() },
            reads,
            records,
        })
    }

    /// `copied` says of each span whether it could be read, and so is in the new segment. `None` if there is none.
    pub fn finish_move(&mut self, Move { target, reads, .. }: Move, copied: Option<Vec<bool>>) {
        let disk = self.disk_mut();
        let durable = disk.durable.as_mut().expect("only a store with a data folder moves spans");
        (durable.is_moving, durable.has_move_failed) = (false, copied.is_none());
        let Some(copied) = copied else { return };
        let (mut kept, mut contents, mut end, mut records) = (Vec::new(), Vec::new(), 0, 0);
        for (SpanRead { slice, place, .. }, is_copied) in reads.into_iter().zip(copied) {
            match disk.spans.starting_at(slice) {
                Some(span) if is_copied => {
                    span.position = target.number * SEGMENT_BYTES + end;
                    disk.segments.forsake(place.position(), slice.length);
                    kept.push((end..end + slice.length, true));
                    contents.push(slice);
                }
                Some(_) => disk.segments.note_stuck(place.position()),
                None => {}
            }
            if is_copied {
                (end, records) = (end + slice.length, records + 1);
            }
        }
        disk.segments.add_whole(
            target.number,
            end,
            [records, kept.len() as u64],
            &kept,
            contents.into_iter().collect(),
        );
        disk.counts.disk_written += end;
    }
}
