//! Segments that come whole, by inheritance or by a move, and those that are worth emptying.
//!
//! Holes give back only whole blocks, and only on some file systems. So the live spans of a segment with much
//! waste are copied to a new one. Their old bytes go with the file and are never punched out: wherever an index names
//! a live span, its bytes are there, so an heir that finds two copies can take either.

use std::ops::Range;

use headrace_protocol::Slices;
use headrace_protocol::spans::SEGMENT_BYTES;

use super::{DISK_BLOCK_BYTES, SPAN_RECORD_BYTES, Segment, Segments, index_estimate};
use crate::allocation::length_of;

/// More than the new segment wastes, so that moves come to an end.
const GAIN_BYTES_MIN: u64 = 4 * DISK_BLOCK_BYTES;
/// A move aims to win back at least one part in this many of all that is held, so that files do not dwindle.
const GAIN_SHARE: u64 = 16;

impl Segment {
    fn needed_bytes(&self) -> u64 {
        self.live_bytes + self.live_spans * SPAN_RECORD_BYTES
    }

    fn waste(&self) -> u64 {
        self.held_bytes.saturating_sub(self.needed_bytes())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Ample,
    Scarce,
    /// Writers wait for it.
    Lacking,
}

/// How much waste is left alone.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// One part in this many of what is needed.
    share: u64,
    /// In all segments together.
    bytes: u64,
}

impl Segments {
    /// A write can fail for a quota, which the budget knows nothing of.
    pub fn spare_room(&self) -> Room {
        if self.folders.iter().any(|folder| folder.failure.is_some()) {
            Room::Lacking
        } else if self.held_bytes < self.budget / 2 {
            Room::Ample
        } else {
            Room::Scarce
        }
    }

    /// Less waste costs far more: at a quarter, cells that go at random are copied three times as often as at a half.
    pub fn tolerance(&self, room: Room) -> Tolerance {
        let bytes = self.waste_bytes_min.unwrap_or(0).max(GAIN_BYTES_MIN);
        match room {
            Room::Ample => Tolerance { share: 2, bytes },
            Room::Scarce => Tolerance { share: 4, bytes },
            Room::Lacking => Tolerance { share: 16, bytes: GAIN_BYTES_MIN },
        }
    }

    /// Its cells end at `end`, and its index has `records` spans. `kept` are those that are live, in order, each with
    /// whether this is the copy that is used.
    pub fn add_whole(
        &mut self,
        number: u64,
        end: u64,
        [records, live_spans]: [u64; 2],
        kept: &[(Range<u64>, bool)],
        contents: Slices,
    ) {
        let end = end.next_multiple_of(DISK_BLOCK_BYTES);
        let held_bytes = end + index_estimate(records, true);
        self.held_bytes += held_bytes;
        self.by_number
            .insert(number, Segment { end, live_bytes: end, held_bytes, live_spans, contents, ..Segment::default() });
        self.untidy.extend((end == 0).then_some(number));
        let (base, mut start) = (number * SEGMENT_BYTES, 0);
        for (span, is_used) in kept {
            self.free(base + start..base + span.start);
            start = span.end;
            if !is_used {
                self.forsake(base + span.start, length_of(span));
            }
        }
        self.free(base + start..base + end);
    }

    /// For a span that is live, and has another copy.
    pub fn forsake(&mut self, position: u64, length: u64) {
        let number = position / SEGMENT_BYTES;
        let segment = self.by_number.get_mut(&number).expect("a segment outlives its spans");
        (segment.live_bytes, segment.live_spans) = (segment.live_bytes - length, segment.live_spans - 1);
        self.untidy.extend((segment.live_bytes == 0).then_some(number));
    }

    pub fn note_stuck(&mut self, position: u64) {
        self.by_number.entry(position / SEGMENT_BYTES).and_modify(|segment| segment.is_stuck = true);
    }

    /// If not, there are surely no [sources](Self::sources). `live` are the bytes and the number of all spans.
    pub fn may_have_waste(&self, live: [u64; 2], tolerance: Tolerance) -> bool {
        let needed = live[0] + live[1] * SPAN_RECORD_BYTES;
        self.held_bytes > needed + needed / tolerance.share + tolerance.bytes
    }

    /// The numbers of those to empty, best first. Nothing more is added to them. The others are cheaper later.
    pub fn sources(&mut self, tolerance: Tolerance) -> Vec<u64> {
        // What is about to be punched out is no waste.
        let is_still = |number: &u64, it: &Segment| {
            !it.is_being_written && !it.is_stuck && !self.untidy.contains(number) && self.cleaning != Some(*number)
        };
        let is_sparse = |it: &Segment| it.waste() > it.needed_bytes() / tolerance.share;
        let mut sparse: Vec<_> =
            self.by_number.iter().filter(|(number, it)| is_still(number, it) && is_sparse(it)).collect();
        if sparse.iter().map(|(_, it)| it.waste()).sum::<u64>() < tolerance.bytes {
            return Vec::new();
        }
        sparse.sort_by_key(|(_, it)| it.needed_bytes() * 1024 / it.held_bytes);
        let (goal, mut gain) = (tolerance.bytes.max(self.held_bytes / GAIN_SHARE), 0);
        let best = sparse.into_iter().take_while(|(_, it)| {
            gain += it.waste();
            gain - it.waste() < goal
        });
        let numbers: Vec<_> = best.map(|(&number, _)| number).collect();
        self.folders.iter_mut().for_each(|folder| folder.open.retain(|number| !numbers.contains(number)));
        numbers
    }

    pub fn contents_of(&self, number: u64) -> &Slices {
        &self.by_number[&number].contents
    }
}
