//! Decides what to read from disk: for a reader, into memory of its own; or ahead of one, back into the allocation.

use std::ops::Range;

use headrace_protocol::limits::LOAD_BYTES_MAX;
use headrace_protocol::messages::Damage;
use headrace_protocol::{Extents, Result, Slice, Slices, Ticket};

use super::spilling::FREE_SHARE;
use crate::Store;
use crate::allocation::length_of;
use crate::disk::{Place, Span};
use crate::store::{Holding, Located, Pin};

/// A span to read and check, and the part of it to copy to the arena.
pub struct SpanRead {
    pub slice: Slice,
    pub place: Place,
    pub checksum: u32,
    /// Counted from the span's start.
    pub wanted: Range<u64>,
    pub extents: Vec<Range<u64>>,
}

pub struct Load {
    pub reads: Vec<SpanRead>,
    pin: Pin,
    /// `None` if it reads ahead.
    reader: Option<Reader>,
}

struct Reader {
    ticket: Ticket,
    serial: u64,
    slices: Slices,
    extents: Extents,
}

/// Part of a slice.
enum Part {
    InMemory(Range<u64>),
    OnDisk { slice: Slice, span: Span, wanted: Range<u64> },
}

impl Store {
    /// How many of the bytes are only on disk. `None` if some have been freed.
    pub(crate) fn bytes_to_load(&self, slices: &Slices) -> Option<u64> {
        let mut bytes = 0;
        for slice in slices.iter() {
            self.walk(slice, |part| {
                if let Part::OnDisk { wanted, .. } = part {
                    bytes += length_of(&wanted);
                }
            })?;
            if bytes > LOAD_BYTES_MAX {
                break;
            }
        }
        Some(bytes)
    }

    /// `outcome` is what could not be read back, if anything, or why the disk could not be asked.
    pub fn finish_load(&mut self, load: Load, outcome: Result<Option<Damage>>) {
        let Load { reads, mut pin, reader } = load;
        self.disk_mut().counts.disk_read += reads.iter().map(|read| read.slice.length).sum::<u64>();
        let Some(Reader { ticket, serial, slices, extents }) = reader else {
            self.disk_mut().is_reading_ahead = false;
            if matches!(outcome, Ok(None)) {
                self.staged_bytes -= std::mem::take(&mut pin.staging).iter().map(length_of).sum::<u64>();
                reads.into_iter().for_each(|read| self.keep_read_ahead(read));
            }
            return self.unpin(pin);
        };
        if !matches!(self.holdings.get(&ticket), Some(Holding::Load { serial: awaited }) if *awaited == serial) {
            return self.unpin(pin);
        }
        let disk = self.disk_mut();
        let has_moved = |read: &SpanRead| {
            let found = disk.spans.around(read.slice.allocation, read.slice.offset);
            found.is_some_and(|(_, span)| span.position != read.place.position())
        };
        // Its old file may have been removed under the read.
        if !matches!(outcome, Ok(None)) && reads.iter().any(has_moved) {
            disk.readers.add(ticket, serial, slices);
            return self.unpin(pin);
        }
        self.holdings.insert(ticket, Holding::Pin(pin));
        let is_freed = |slice| self.walk(slice, drop).is_none();
        let located = match outcome {
            Ok(None) => Ok(Located::Here(extents)),
            // Its space may have been given back under the read.
            _ if slices.iter().any(is_freed) => Ok(Located::Stale),
            Ok(Some(damage)) => {
                self.disk_mut().counts.damaged_reads += 1;
                Ok(Located::Damaged(damage))
            }
            Err(failure) => Err(failure),
        };
        if !matches!(located, Ok(Located::Here(_))) {
            self.release(ticket);
        }
        self.loaded.push((ticket, located));
    }

    pub(super) fn next_reader(&self) -> Option<(Ticket, u64, &Slices)> {
        self.disk.as_ref()?.readers.next(self.free_bytes())
    }

    pub(super) fn next_load(&mut self) -> Option<Load> {
        loop {
            let (ticket, serial, slices) = self.next_reader()?;
            // More may have been spilled or freed while it waited.
            let refusal = match self.bytes_to_load(slices) {
                None => Located::Stale,
                Some(bytes) if bytes > LOAD_BYTES_MAX => Located::TooLarge,
                Some(bytes) if bytes > self.free_bytes() => {
                    self.drop_copy().then_some(())?;
                    while bytes > self.free_bytes() && self.drop_copy() {}
                    continue;
                }
                Some(bytes) => {
                    let readers = &mut self.disk_mut().readers;
                    let slices = readers.remove(ticket, serial)?;
                    readers.note_staged(ticket.connection, bytes);
                    let (reads, mut pin, extents) = self.stage(&slices);
                    pin.staged_for = Some(ticket.connection);
                    return Some(Load { reads, pin, reader: Some(Reader { ticket, serial, slices, extents }) });
                }
            };
            self.release(ticket);
            self.loaded.push((ticket, Ok(refusal)));
        }
    }

    pub(crate) fn expect_reads(&mut self, slices: &Slices) {
        let Some(disk) = self.disk.as_mut().filter(|disk| disk.spans.bytes > 0) else { return };
        // What was expected before is being read by now.
        slices.iter().next().into_iter().for_each(|_| disk.expected.clear());
        // What does not fit together would only push out what is needed first.
        let mut room = self.budget / FREE_SHARE;
        for slice in slices.iter() {
            let length = slice.length.min(room);
            disk.expected.extend((length > 0).then_some(Slice { length, ..slice }));
            room -= length;
        }
    }

    /// Only one is under way at a time, so no span is brought back twice, and workers stay free for readers.
    pub(super) fn next_read_ahead(&mut self) -> Option<Load> {
        if self.disk.as_ref()?.is_reading_ahead || self.next_reader().is_some() {
            return None;
        }
        let (share, mut spans, mut bytes) = (self.budget / FREE_SHARE, Vec::new(), 0);
        while bytes < LOAD_BYTES_MAX.min(share / 2)
            && let Some(mut slice) = self.disk_mut().expected.pop_front()
        {
            let length = slice.length.min(LOAD_BYTES_MAX.min(share / 2) - bytes);
            let rest = Slice::new(slice.allocation, slice.offset + length..slice.range().end);
            (rest.length > 0).then(|| self.disk_mut().expected.push_front(rest));
            slice.length = length;
            self.walk(slice, |part| {
                if let Part::OnDisk { slice, .. } = part {
                    bytes += slice.length;
                    spans.push(slice);
                }
            });
        }
        spans.sort_unstable();
        spans.dedup();
        while self.disk_mut().read_ahead_bytes + bytes > share && self.drop_read_ahead() {}
        while !spans.is_empty() && self.allocator.used_bytes() + bytes > self.budget && self.drop_cached() {}
        if spans.is_empty() || self.waiting_bytes > 0 || self.allocator.used_bytes() + bytes > self.budget {
            self.disk_mut().expected.clear();
            return None;
        }
        self.disk_mut().is_reading_ahead = true;
        let (reads, pin, _) = self.stage(&spans.into_iter().collect());
        Some(Load { reads, pin, reader: None })
    }

    /// Gives up the memory of something that is on disk or in another unit too, if there is any.
    pub(crate) fn drop_copy(&mut self) -> bool {
        self.drop_copy_of_disk() || self.drop_mirror(None)
    }

    pub(crate) fn drop_copy_of_disk(&mut self) -> bool {
        self.drop_cached() || self.drop_read_ahead()
    }

    /// Gives up the memory of the oldest span that was read ahead, if there is one.
    fn drop_read_ahead(&mut self) -> bool {
        let Some(slice) = self.disk.as_mut().and_then(|disk| disk.read_ahead.pop_front()) else { return false };
        self.disk_mut().read_ahead_bytes -= slice.length;
        self.vacate(slice);
        true
    }

    fn keep_read_ahead(&mut self, SpanRead { slice, extents, .. }: SpanRead) {
        let disk = self.disk.as_mut().expect("only a store with a disk has jobs");
        let allocation = self.allocations.get_mut(&slice.allocation).expect("it is pinned");
        if disk.spans.around(slice.allocation, slice.offset).is_none() || allocation.overlaps(&slice.range()) {
            return extents.into_iter().for_each(|extent| self.allocator.free(extent));
        }
        allocation.place(slice.offset, extents);
        disk.read_ahead.push_back(slice);
        disk.read_ahead_bytes += slice.length;
    }

    /// Finds memory for those of the bytes that are on disk. All must be live, and there must be room.
    fn stage(&mut self, slices: &Slices) -> (Vec<SpanRead>, Pin, Extents) {
        let mut parts = Vec::new();
        slices.iter().for_each(|slice| _ = self.walk(slice, |part| parts.push(part)));
        let (mut reads, mut staging, mut in_memory, mut all) =
            (Vec::new(), Vec::new(), Extents::default(), Extents::default());
        for part in parts {
            match part {
                Part::InMemory(extent) => {
                    in_memory.push(extent.clone());
                    all.push(extent);
                }
                Part::OnDisk { slice, span, wanted } => {
                    let extents = self.allocator.allocate(length_of(&wanted)).expect("there is room");
                    self.staged_bytes += length_of(&wanted);
                    extents.iter().for_each(|extent| all.push(extent.clone()));
                    staging.extend(extents.iter().cloned());
                    let place = self.disk_mut().segments.place_of(span.position);
                    reads.push(SpanRead { slice, place, checksum: span.checksum, wanted, extents });
                }
            }
        }
        let mut pin = self.add_pin(slices.iter().map(|slice| slice.allocation).collect(), in_memory);
        pin.staging = staging;
        (reads, pin, all)
    }

    /// `None` if it comes to a byte that has been freed.
    fn walk(&self, slice: Slice, mut visit: impl FnMut(Part)) -> Option<()> {
        let (allocation, mut range) = (self.allocations.get(&slice.allocation)?, slice.range());
        while !range.is_empty() {
            if let Some(extent) = allocation.first_extent(&range) {
                range.start += length_of(&extent);
                visit(Part::InMemory(extent));
            } else {
                let (slice, span) = self.disk.as_ref()?.spans.around(slice.allocation, range.start)?;
                let wanted = range.start - slice.offset..slice.length.min(range.end - slice.offset);
                range.start += length_of(&wanted);
                visit(Part::OnDisk { slice, span, wanted });
            }
        }
        Some(())
    }
}
