//! Space on disk.
//!
//! A position is never used twice, so a read that races with a free cannot find another cell's bytes. Freed blocks are
//! punched out of their file, and an empty file is removed. In a data folder, what that leaves is [moved](moving).

mod moving;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use headrace_protocol::spans::{INDEX_BYTES, SEGMENT_BYTES, index_bytes_max};
use headrace_protocol::{RangeSet, Slice, Slices, size};

pub use self::moving::{Room, Tolerance};
use crate::allocation::length_of;

pub const DISK_BLOCK_BYTES: u64 = 4096;
/// With several folders, so that one that hangs or is slow does not take all workers from the others.
const WRITES_PER_FOLDER_MAX: usize = 2;
/// Each hole holds up the disk, and again when its file is removed. While room is ample, a smaller one is left to a move.
const PROMPT_HOLE_BYTES_MIN: u64 = 32 << 10;
/// In a data folder, a segment is full at one part in this many of all that is held. Its cells are then of an age, and
/// moving them takes little room.
const SEGMENT_SHARE: u64 = 8;
/// The size at which it is full is at least this many times the waste that is never moved.
const SEGMENT_WASTES_MIN: u64 = 4;
/// About what a span takes of an index, and what each write adds.
const SPAN_RECORD_BYTES: u64 = 12;
const BATCH_RECORD_BYTES: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId {
    pub folder: usize,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub segment: SegmentId,
    pub offset: u64,
}

impl Place {
    pub fn position(&self) -> u64 {
        self.segment.number * SEGMENT_BYTES + self.offset
    }
}

pub struct Cleanup {
    pub segment: SegmentId,
    /// The ranges to punch out, or `None` to remove the file.
    pub holes: Option<Vec<Range<u64>>>,
    bytes: u64,
}

#[derive(Default)]
struct Segment {
    folder: usize,
    end: u64,
    live_bytes: u64,
    /// What the file takes up.
    held_bytes: u64,
    /// Freed bytes that share their block with live ones.
    crumbs: RangeSet,
    /// Whole blocks that are yet to be punched out.
    holes: RangeSet,
    small_holes: RangeSet,
    live_spans: u64,
    /// In a data folder: all that was written to it, and no less than that takes of its index.
    contents: Slices,
    index_bytes: u64,
    is_being_written: bool,
    /// Some of its spans cannot be read, so to move the others would gain nothing.
    is_stuck: bool,
}

#[derive(Clone, Default)]
struct Folder {
    /// Segments that can be added to, and have no write under way. File systems extend a file one write at a time.
    open: Vec<u64>,
    /// Why the last write failed.
    failure: Option<String>,
    is_resting: bool,
    /// Those that are under way.
    writes: usize,
}

#[derive(Default)]
pub struct Segments {
    budget: u64,
    held_bytes: u64,
    folders: Vec<Folder>,
    last_folder: usize,
    by_number: BTreeMap<u64, Segment>,
    last_number: u64,
    /// Those with something to give back.
    untidy: BTreeSet<u64>,
    /// Those whose small holes stay, until a [revisit](Self::revisit) finds that room is no longer ample.
    postponed: BTreeSet<u64>,
    /// The one that a cleanup is under way on.
    cleaning: Option<u64>,
    /// Only in a data folder.
    waste_bytes_min: Option<u64>,
}

impl Segments {
    pub fn new(folders: usize, budget: u64, waste_bytes_min: Option<u64>) -> Self {
        Self { budget, waste_bytes_min, folders: vec![Folder::default(); folders], ..Self::default() }
    }

    /// Each has an index, as in a data folder.
    fn are_indexed(&self) -> bool {
        self.waste_bytes_min.is_some()
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    pub fn budget(&self) -> u64 {
        self.budget
    }

    /// Only in a data folder, since it may be less than is held.
    pub fn set_budget(&mut self, bytes: u64) {
        self.budget = bytes;
    }

    pub fn is_tidying(&self) -> bool {
        self.cleaning.is_some() || !self.untidy.is_empty() || !self.postponed.is_empty()
    }

    /// For a segment that is not added to by [`append`](Self::append).
    pub fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// How much the next write may have. In a data folder, the budget has had its say when the space was reserved.
    pub fn room(&self) -> u64 {
        let is_usable = self.folders.iter().any(|folder| self.is_usable(folder));
        let left = if self.are_indexed() { u64::MAX } else { self.budget - self.held_bytes };
        if is_usable { left / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES } else { 0 }
    }

    fn is_usable(&self, folder: &Folder) -> bool {
        !folder.is_resting && (self.folders.len() == 1 || folder.writes < WRITES_PER_FOLDER_MAX)
    }

    /// Whether there is room in a folder that works, or soon will be.
    pub fn can_take_more(&self) -> bool {
        let has_room = self.budget.saturating_sub(self.held_bytes) >= DISK_BLOCK_BYTES || self.is_tidying();
        has_room && self.folders.iter().any(|folder| folder.failure.is_none() || !folder.is_resting)
    }

    /// For the error of a writer that got no room.
    pub fn describe(&self) -> String {
        let [held, budget] = [self.held_bytes, self.budget].map(size::display);
        let failure = self.folders.iter().find_map(|folder| folder.failure.as_ref());
        format!("{held} of the disk budget of {budget}{}", failure.map_or(String::new(), |it| format!("; {it}")))
    }

    /// Takes whole blocks for the spans, which must fit in the [`room`](Self::room), from each folder in turn.
    pub fn append(&mut self, spans: &[Slice]) -> Place {
        let length: u64 = spans.iter().map(|span| span.length).sum();
        let are_indexed = self.are_indexed();
        let index_bytes = if are_indexed { index_bytes_max(spans.len()) } else { 0 };
        let (padded, count) = (length.next_multiple_of(DISK_BLOCK_BYTES), self.folders.len());
        let mut turns = (1..=count).map(|step| (self.last_folder + step) % count);
        let folder = turns.find(|&folder| self.is_usable(&self.folders[folder])).expect("there is room");
        self.folders[folder].writes += 1;
        let full =
            self.waste_bytes_min.map_or(u64::MAX, |it| (it * SEGMENT_WASTES_MIN).max(self.held_bytes / SEGMENT_SHARE));
        let has_room = |it: &Segment| {
            it.end < full && it.end + padded <= SEGMENT_BYTES && it.index_bytes + index_bytes <= INDEX_BYTES
        };
        let fits = |number: &u64| self.by_number.get(number).is_some_and(has_room);
        let number = std::iter::from_fn(|| self.folders[folder].open.pop()).find(fits);
        let number = number.unwrap_or_else(|| self.new_number());
        self.last_folder = folder;

        let segment = self.by_number.entry(number).or_insert_with(|| Segment { folder, ..Segment::default() });
        let place = Place { segment: SegmentId { folder, number }, offset: segment.end };
        for bytes in [&mut segment.end, &mut segment.live_bytes, &mut segment.held_bytes, &mut self.held_bytes] {
            *bytes += padded;
        }
        (segment.index_bytes, segment.is_being_written) = (segment.index_bytes + index_bytes, true);
        segment.live_spans += spans.len() as u64;
        if are_indexed {
            spans.iter().for_each(|&span| segment.contents.push(span));
            let records = index_estimate(spans.len() as u64, place.offset == 0);
            (segment.held_bytes, self.held_bytes) = (segment.held_bytes + records, self.held_bytes + records);
        }
        self.free(place.position() + length..place.position() + padded);
        place
    }

    pub fn place_of(&self, position: u64) -> Place {
        let number = position / SEGMENT_BYTES;
        let segment = SegmentId { folder: self.by_number[&number].folder, number };
        Place { segment, offset: position % SEGMENT_BYTES }
    }

    pub fn free_span(&mut self, position: u64, length: u64) {
        self.by_number.entry(position / SEGMENT_BYTES).and_modify(|segment| segment.live_spans -= 1);
        self.free(position..position + length);
    }

    fn free(&mut self, positions: Range<u64>) {
        if positions.is_empty() {
            return;
        }
        let (number, offset) = (positions.start / SEGMENT_BYTES, positions.start % SEGMENT_BYTES);
        let can_wait = self.are_indexed() && self.spare_room() == Room::Ample;
        let segment = self.by_number.get_mut(&number).expect("a segment outlives its spans");
        segment.live_bytes -= length_of(&positions);
        let run = segment.crumbs.insert(offset..offset + length_of(&positions));
        let blocks = run.start.next_multiple_of(DISK_BLOCK_BYTES)..run.end / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
        if !blocks.is_empty() {
            segment.crumbs.remove(&blocks);
            let hole = segment.small_holes.insert(blocks);
            if can_wait && length_of(&hole) < PROMPT_HOLE_BYTES_MIN {
                self.postponed.insert(number);
            } else {
                segment.small_holes.remove(&hole);
                segment.holes.insert(hole);
                self.untidy.insert(number);
            }
        }
        self.untidy.extend((segment.live_bytes == 0).then_some(number));
    }

    /// Returns whether that is news.
    pub fn note_write(&mut self, segment: SegmentId, failure: Option<String>) -> bool {
        self.by_number.entry(segment.number).and_modify(|segment| segment.is_being_written = false);
        let folder = &mut self.folders[segment.folder];
        folder.writes -= 1;
        match failure {
            Some(_) => (folder.open, folder.is_resting) = (Vec::new(), true),
            None => folder.open.push(segment.number),
        }
        std::mem::replace(&mut folder.failure, failure).is_some() != folder.failure.is_some()
    }

    pub fn revisit(&mut self, room: Room) {
        if room != Room::Ample {
            self.untidy.append(&mut self.postponed);
        }
        self.folders.iter_mut().for_each(|folder| folder.is_resting = false);
    }

    pub fn has_cleanup(&self) -> bool {
        self.cleaning.is_none() && !self.untidy.is_empty()
    }

    /// One at a time, so that holes grow together meanwhile.
    pub fn next_cleanup(&mut self) -> Option<Cleanup> {
        let number = self.has_cleanup().then(|| self.untidy.pop_first())??;
        let segment = self.by_number.get_mut(&number)?;
        let id = SegmentId { folder: segment.folder, number };
        self.cleaning = Some(number);
        if segment.live_bytes == 0 {
            self.postponed.remove(&number);
            return self.by_number.remove(&number).map(|it| Cleanup { segment: id, holes: None, bytes: it.held_bytes });
        }
        let mut holes: Vec<_> = std::mem::take(&mut segment.holes).runs().collect();
        if !self.postponed.contains(&number) {
            holes.extend(std::mem::take(&mut segment.small_holes).runs());
        }
        Some(Cleanup { segment: id, bytes: holes.iter().map(length_of).sum(), holes: Some(holes) })
    }

    /// Where holes cannot be punched, their space counts as held until the file is removed.
    pub fn finish_cleanup(&mut self, Cleanup { segment, holes, bytes }: Cleanup, has_worked: bool) {
        self.cleaning = None;
        if has_worked || holes.is_none() {
            self.held_bytes -= bytes;
            self.by_number.get_mut(&segment.number).into_iter().for_each(|segment| segment.held_bytes -= bytes);
        }
    }
}

/// The first batch of a file also pays for the block that the index starts in.
fn index_estimate(spans: u64, is_first: bool) -> u64 {
    spans * SPAN_RECORD_BYTES + if is_first { DISK_BLOCK_BYTES } else { BATCH_RECORD_BYTES }
}
