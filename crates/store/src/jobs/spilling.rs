//! Decides when to write what to disk.

use headrace_protocol::{Extents, Result, Slice, Slices};

use crate::Store;
use crate::disk::{Place, SPAN_BYTES_MAX, STAGING_BYTES, Span};
use crate::store::{Holding, Pin};

pub const BATCH_BYTES_MAX: u64 = 4 << 20;
const BATCH_SPANS_MAX: usize = 4096;
/// In a data folder, less than this waits for the write that is under way, so that many small puts share a sync.
const PARALLEL_BYTES_MIN: u64 = 1 << 20;
/// Spilling keeps one part in this many of the budget free, so that writers seldom wait for it.
pub const FREE_SHARE: u64 = 4;

/// Bytes to write in one piece, padded to whole blocks.
pub struct Spill {
    pub place: Place,
    /// Each needs a checksum.
    pub spans: Vec<Slice>,
    /// One for each span.
    pub starts_cell: Vec<bool>,
    /// Where the spans lie in the arena, end to end.
    pub extents: Extents,
    pub length: u64,
    pin: Pin,
}

impl Store {
    /// Whether a writer that waits can expect the disk to make room.
    pub fn is_making_room(&self) -> bool {
        let Some(disk) = &self.disk else { return false };
        if disk.lacks_room_for(self.waiting_bytes) {
            return disk.segments.is_tidying() || self.may_want_move() || self.durable().is_some_and(|it| it.is_moving);
        }
        disk.spilling_bytes > 0 || (!disk.backlog.is_empty() && disk.segments.can_take_more())
    }

    /// Whether it is making room, or can once the writers that have room have filled it.
    pub fn may_yet_make_room(&self) -> bool {
        let is_being_filled = |holding: &Holding| matches!(holding, Holding::Reservation(id) if self.allocations.get(id).is_some_and(|it| !it.is_filled && !it.stays_in_memory));
        self.is_making_room()
            || self
                .disk
                .as_ref()
                .is_some_and(|disk| disk.segments.can_take_more() && !disk.lacks_room_for(self.waiting_bytes))
                && self.holdings.values().any(is_being_filled)
    }

    /// `checksums` are those of the spans, or why the write failed. Returns whether the folder's health has changed.
    pub fn finish_spill(&mut self, spill: Spill, checksums: Result<Vec<u32>>) -> bool {
        let Spill { place, spans, starts_cell, length, pin, .. } = spill;
        let disk = self.disk.as_mut().expect("only a store with a disk has jobs");
        let (mut position, mut written) = (place.position(), Slices::default());
        for (index, slice) in spans.into_iter().enumerate() {
            let Slice { allocation: id, offset, length } = slice;
            match (self.allocations[&id].locate(slice.range(), drop), &checksums) {
                (true, Ok(checksums)) => {
                    let (checksum, starts_cell) = (checksums[index], starts_cell[index]);
                    let span = Span { position, checksum, length: length as u32, starts_cell };
                    disk.spans.insert(id, offset, span);
                    written.push(slice);
                }
                (is_live, _) => {
                    disk.segments.free_span(position, length);
                    if is_live && disk.durable.is_none() {
                        disk.backlog.add(slice);
                    }
                }
            }
            position += length;
        }
        disk.spilling_bytes -= length;
        match checksums {
            Ok(_) => disk.counts.disk_written += length,
            Err(_) => disk.counts.disk_failures += 1,
        }
        let is_news = disk.segments.note_write(place.segment, checksums.as_ref().err().map(ToString::to_string));
        match (&mut disk.durable, checksums) {
            (None, _) => {}
            (Some(durable), Ok(_)) => {
                durable.is_move_futile = false;
                written.iter().for_each(|slice| self.note_persisted(slice));
            }
            (Some(_), Err(failure)) => self.fail_persisting(&failure),
        }
        self.unpin(pin);
        if self.durable().is_none() {
            written.iter().for_each(|slice| self.vacate(slice));
        }
        // If that was the last hope of the writer at the front, those behind it may now overtake.
        self.has_new_room = true;
        is_news
    }

    pub(super) fn wants_spill(&self) -> bool {
        let Some(disk) = self.disk.as_ref().filter(|disk| !disk.backlog.is_empty()) else { return false };
        let joins_next = disk.spilling_bytes > 0 && self.durable().is_some_and(|it| it.due_bytes < PARALLEL_BYTES_MIN);
        (disk.backlog.has_eager() || self.is_short_of_memory()) && !joins_next && disk.segments.room() > 0
    }

    /// A batch is filled to its limit even if less would do, so that small cells do not go one by one.
    pub(super) fn next_spill(&mut self) -> Option<Spill> {
        let only_eager = !self.wants_spill().then(|| self.is_short_of_memory())?;
        let disk = self.disk.as_mut()?;
        let length_max = (self.budget / FREE_SHARE).clamp(1, BATCH_BYTES_MAX).min(disk.segments.room());
        let (mut spans, mut extents, mut length) = (Vec::new(), Extents::default(), 0);
        while let Some(slice) = disk.backlog.first(SPAN_BYTES_MAX.min(length_max), only_eager)
            && length + slice.length <= length_max
            && spans.len() < BATCH_SPANS_MAX
        {
            disk.backlog.subtract(slice);
            self.allocations[&slice.allocation].locate(slice.range(), |extent| extents.push(extent));
            if let Some(durable) = &mut disk.durable {
                let unwritten = durable.unwritten.get_mut(&slice.allocation).expect("it is in the backlog");
                for bytes in [&mut unwritten.unbegun_bytes, &mut durable.promised_bytes, &mut durable.due_bytes] {
                    *bytes -= slice.length;
                }
            }
            length += slice.length;
            spans.push(slice);
        }
        disk.spilling_bytes += length;
        let place = disk.segments.append(&spans);
        let starts_cell = spans.iter().map(|it| disk.backlog.cell_around(it.allocation, it.offset).start == it.offset);
        let starts_cell = starts_cell.collect();
        let pin = self.add_pin(spans.iter().map(|slice| slice.allocation).collect(), extents.clone());
        Some(Spill { place, spans, starts_cell, extents, length, pin })
    }

    fn is_short_of_memory(&self) -> bool {
        let leaving = self.disk.as_ref().map_or(0, |disk| disk.spilling_bytes);
        // What readers hold beyond the memory that is set aside for them is missing from the budget.
        let taken = self.unmirrored_bytes() + self.staged_bytes.saturating_sub(STAGING_BYTES);
        (taken + self.waiting_bytes).saturating_sub(leaving) > self.budget - self.budget / FREE_SHARE
    }
}
