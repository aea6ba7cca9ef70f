//! A store's state: its memory, its allocations and who holds them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use headrace_protocol::messages::{Damage, Usage};
use headrace_protocol::{AllocationId, Extents, Result, Slice, Slices, Ticket, error};

use crate::allocation::{Allocation, length_of};
use crate::allocator::Allocator;
use crate::disk::{CellRuns, Disk, DiskSettings, STAGING_BYTES};
use crate::mirrors::Mirrors;
use crate::pins::Pins;
use crate::views::Views;

/// The answer to a reader. Only the first comes with a pin.
#[derive(Debug, PartialEq)]
pub enum Located {
    Here(Extents),
    /// Some of the bytes have been freed.
    Stale,
    /// Too much of it is on disk for one request.
    TooLarge,
    Damaged(Damage),
}

/// Keeps the extents that are being copied from being reused, and their allocations from being forgotten.
pub(crate) struct Pin {
    pub serial: u64,
    pub allocations: Vec<AllocationId>,
    /// Its own memory, for bytes from disk.
    pub staging: Vec<Range<u64>>,
    /// The connection whose share that memory counts against.
    pub staged_for: Option<u64>,
    /// 0 unless it is for a view.
    pub viewed_bytes: u64,
}

/// What a ticket holds.
pub(crate) enum Holding {
    Reservation(AllocationId),
    Pin(Pin),
    /// Waits for the allocation to be on disk.
    Persist(AllocationId),
    /// Keeps all room for the writers that go first.
    Precedence,
    /// A place in `Store::writers`.
    Wait {
        serial: u64,
    },
    /// A place among the disk's readers, or a load that is under way.
    Load {
        serial: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    NewRows,
    /// It may go first.
    ExistingRows,
    /// They never go to disk.
    Weights,
}

pub(crate) struct Writer {
    pub ticket: Ticket,
    pub length: u64,
    pub cells: Option<CellRuns>,
    pub purpose: Purpose,
}

/// Only the controller's orders free an allocation, since only the controller knows whether it was published.
#[derive(Default)]
pub struct Store {
    pub(crate) budget: u64,
    pub(crate) allocator: Allocator,
    pub(crate) allocations: HashMap<AllocationId, Allocation>,
    pub(crate) holdings: BTreeMap<Ticket, Holding>,
    pub(crate) pins: Pins,
    pub(crate) views: Views,
    pub(crate) mirrors: Mirrors,
    pub(crate) disk: Option<Disk>,
    /// Those that wait for room, oldest first.
    pub(crate) writers: BTreeMap<u64, Writer>,
    pub(crate) waiting_bytes: u64,
    /// How many tickets hold [`Holding::Precedence`].
    pub(crate) precedence: usize,
    /// Counts the orders that have freed cells. Precedence rests for as long as that is what it was then.
    pub(crate) frees: u64,
    pub(crate) resting_at: Option<u64>,
    /// Of all pins' own memory.
    pub(crate) staged_bytes: u64,
    pub(crate) has_new_room: bool,
    pub(crate) loaded: Vec<(Ticket, Result<Located>)>,
    pub(crate) last_allocation: AllocationId,
    last_serial: u64,
}

impl Store {
    pub fn new(budget: u64, block_bytes: u64, disk: Option<DiskSettings>) -> Self {
        let allocator = Allocator::new(budget + disk.map_or(0, |_| STAGING_BYTES), block_bytes);
        Self { budget, allocator, disk: disk.map(Disk::new), ..Self::default() }
    }

    /// How long the arena has to be.
    pub fn arena_bytes(&self) -> u64 {
        self.allocator.capacity()
    }

    pub fn usage(&self) -> Usage {
        let (used, resident) = (self.allocator.used_bytes(), self.allocator.resident_bytes());
        let rest = self.disk.as_ref().map(Disk::usage).unwrap_or_default();
        let (waiting_writers, is_durable) = (self.writers.len() as u64, self.durable().is_some());
        let lacks_disk_room =
            waiting_writers > 0 && self.disk.as_ref().is_some_and(|it| it.lacks_room_for(self.waiting_bytes));
        Usage {
            used,
            resident,
            waiting_writers,
            is_durable,
            lacks_disk_room,
            mirrored: self.mirrors.bytes,
            left_to_views: self.bytes_left_to_views(),
            ..rest
        }
    }

    /// The bytes of its cells, wherever they are. For clients, which choose among units by it.
    pub fn holdings_bytes(&self) -> u64 {
        let spilled = self.disk.as_ref().map_or(0, |disk| disk.spans.bytes);
        spilled
            + self.durable().map_or(self.allocator.used_bytes() - self.mirrors.bytes, |durable| durable.promised_bytes)
    }

    /// Counts more free space as warm, and returns it for the caller to fault in.
    pub fn warm_up(&mut self, length: u64) -> Option<Range<u64>> {
        self.allocator.warm_up(length)
    }

    /// Counts some free space as cold. The caller discards its pages before anything more is reserved.
    pub fn cool_down(&mut self, length: u64) -> Option<Range<u64>> {
        self.allocator.cool_down(length)
    }

    /// For a range that was cooled down, and has kept some pages. Part of it may have been reserved since.
    pub fn rewarm(&mut self, range: Range<u64>) {
        self.allocator.rewarm(range);
    }

    pub(crate) fn disk_mut(&mut self) -> &mut Disk {
        self.disk.as_mut().expect("only a store with a disk has jobs")
    }

    /// What counts against the budget.
    pub(crate) fn stored_bytes(&self) -> u64 {
        self.allocator.used_bytes() - self.staged_bytes
    }

    pub(crate) fn unmirrored_bytes(&self) -> u64 {
        self.stored_bytes() - self.mirrors.bytes
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        self.allocator.capacity() - self.allocator.used_bytes()
    }

    /// `None` unless all of the bytes are there.
    pub(crate) fn locate_in_memory(&self, slices: &Slices) -> Option<Extents> {
        let mut extents = Extents::default();
        let is_in_memory = |slice: Slice| {
            let allocation = self.allocations.get(&slice.allocation);
            allocation.is_some_and(|allocation| allocation.locate(slice.range(), |extent| extents.push(extent)))
        };
        slices.iter().all(is_in_memory).then_some(extents)
    }

    /// The extents must lie in the allocations.
    pub(crate) fn add_pin(&mut self, mut allocations: Vec<AllocationId>, extents: Extents) -> Pin {
        let serial = self.serial();
        allocations.sort_unstable();
        allocations.dedup();
        allocations.iter().for_each(|id| self.allocations.get_mut(id).expect("it was just located").pins += 1);
        self.pins.add(serial, extents);
        Pin { serial, allocations, staging: Vec::new(), staged_for: None, viewed_bytes: 0 }
    }

    pub(crate) fn unpin(&mut self, Pin { serial, allocations, staging, staged_for, viewed_bytes }: Pin) {
        self.views =
            Views { count: self.views.count - usize::from(viewed_bytes > 0), bytes: self.views.bytes - viewed_bytes };
        let staged_bytes = staging.iter().map(length_of).sum();
        self.staged_bytes -= staged_bytes;
        if let Some((disk, connection)) = self.disk.as_mut().zip(staged_for) {
            disk.readers.note_released(connection, staged_bytes);
        }
        let mut free = |extent| {
            self.allocator.free(extent);
            self.has_new_room = true;
        };
        self.pins.remove(serial, &mut free);
        staging.into_iter().for_each(free);
        for id in allocations {
            let allocation = self.allocations.get_mut(&id).expect("it is pinned");
            allocation.pins -= 1;
            // A mirror can now give way.
            self.has_new_room |= allocation.stays_in_memory;
            if allocation.is_unused() {
                self.forget_unless_spilled(id);
            }
        }
    }

    /// Gives up the memory of whatever of the slice has any. What a pin holds comes free when that ends.
    pub(crate) fn vacate(&mut self, slice: Slice) {
        let Some(allocation) = self.allocations.get_mut(&slice.allocation) else { return };
        let is_pinned = allocation.pins > 0;
        let mut free = |extent| {
            self.allocator.free(extent);
            self.has_new_room = true;
        };
        let give_up = |extent| if is_pinned { self.pins.give_up(extent, &mut free) } else { free(extent) };
        allocation.vacate(&slice.range(), give_up);
        if allocation.is_unused() {
            self.forget_unless_spilled(slice.allocation);
        }
    }

    pub(crate) fn forget_unless_spilled(&mut self, id: AllocationId) {
        if !self.disk.as_ref().is_some_and(|disk| disk.spans.has_any_of(id)) {
            self.end_persisting(id, Err(error!(Unavailable, "the reservation has ended")));
            self.durable_mut().into_iter().for_each(|durable| _ = durable.cached.remove(&id));
            self.allocations.remove(&id);
            self.disk.iter_mut().for_each(|disk| disk.backlog.forget(id));
        }
    }

    pub(crate) fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}
