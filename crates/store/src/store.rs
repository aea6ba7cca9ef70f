use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use headrace_protocol::messages::{Orders, Usage};
use headrace_protocol::{AllocationId, Error, Extents, Result, Slices, Ticket, ensure, error, size};

use crate::allocation::Allocation;
use crate::allocator::Allocator;

#[derive(Debug, PartialEq)]
pub struct Reservation {
    pub allocation: AllocationId,
    pub extents: Extents,
}

/// What a ticket holds.
enum Holding {
    Reservation(AllocationId),
    Pin {
        serial: u64,
        allocations: Vec<AllocationId>,
    },
    /// A place in `Store::waiting`.
    Wait {
        serial: u64,
    },
}

/// Only the controller's [`Orders`] free an allocation, since only the controller knows whether it was published.
pub struct Store {
    allocator: Allocator,
    allocations: HashMap<AllocationId, Allocation>,
    holdings: BTreeMap<Ticket, Holding>,
    /// Reservations that wait for room, oldest first, with their lengths.
    waiting: BTreeMap<u64, (Ticket, u64)>,
    has_new_room: bool,
    last_allocation: AllocationId,
    last_serial: u64,
}

impl Store {
    pub fn new(capacity: u64, block_bytes: u64) -> Self {
        Self {
            allocator: Allocator::new(capacity, block_bytes),
            allocations: HashMap::new(),
            holdings: BTreeMap::new(),
            waiting: BTreeMap::new(),
            has_new_room: false,
            last_allocation: 0,
            last_serial: 0,
        }
    }

    pub fn usage(&self) -> Usage {
        Usage { used: self.allocator.used_bytes(), resident: self.allocator.resident_bytes() }
    }

    /// `None` if there is no room yet. The ticket then waits for [`grant_waiting`](Self::grant_waiting).
    pub fn reserve(&mut self, ticket: Ticket, length: u64) -> Result<Option<Reservation>> {
        self.check_unused(ticket)?;
        ensure!(length > 0, InvalidInput, "a reservation needs at least one byte");
        if length > self.allocator.capacity() {
            return Err(self.full(length));
        }
        let reservation = self.allocate(ticket, length);
        if reservation.is_none() {
            self.last_serial += 1;
            self.waiting.insert(self.last_serial, (ticket, length));
            self.holdings.insert(ticket, Holding::Wait { serial: self.last_serial });
        }
        Ok(reservation)
    }

    /// Serves the oldest waiters that now fit. A large one does not hold up a small one, which may be the very put
    /// that lets a consumer finish and make room.
    pub fn grant_waiting(&mut self) -> Vec<(Ticket, Reservation)> {
        let mut granted = Vec::new();
        if std::mem::take(&mut self.has_new_room) {
            let mut waiting = std::mem::take(&mut self.waiting);
            waiting.retain(|_, &mut (ticket, length)| {
                self.allocate(ticket, length).map(|reservation| granted.push((ticket, reservation))).is_none()
            });
            self.waiting = waiting;
        }
        granted
    }

    /// Ends a wait, if the ticket is still waiting, and says why it got no room.
    pub fn refuse(&mut self, ticket: Ticket) -> Option<Error> {
        let &Holding::Wait { serial } = self.holdings.get(&ticket)? else { return None };
        self.holdings.remove(&ticket);
        self.waiting.remove(&serial).map(|(_, length)| self.full(length))
    }

    /// Where the slices lie. `None`, and no pin, if any of them has been freed.
    pub fn pin(&mut self, ticket: Ticket, slices: &Slices) -> Result<Option<Extents>> {
        self.check_unused(ticket)?;
        let (mut extents, mut allocations) = (Extents::default(), Vec::new());
        for slice in slices.iter() {
            let allocation = self.allocations.get(&slice.allocation);
            let Some(allocation) = allocation.filter(|it| it.is_live(&slice.range())) else { return Ok(None) };
            allocation.locate(slice.range()).for_each(|extent| extents.push(extent));
            allocations.push(slice.allocation);
        }
        allocations.sort_unstable();
        allocations.dedup();
        self.add_pin(ticket, allocations);
        Ok(Some(extents))
    }

    /// Pins a whole reservation for a writer on another connection, which may outlast the one that reserved it.
    pub fn pin_reservation(&mut self, ticket: Ticket, id: AllocationId) -> Result<Extents> {
        self.check_unused(ticket)?;
        let allocation = self.allocations.get(&id).filter(|allocation| allocation.writer.is_some());
        let extents = allocation.map(all_extents).ok_or_else(|| error!(Unavailable, "the reservation has ended"))?;
        self.add_pin(ticket, vec![id]);
        Ok(extents)
    }

    /// Ends whatever the ticket holds. Returns an abandoned reservation, which the controller has to settle.
    pub fn release(&mut self, ticket: Ticket) -> Option<AllocationId> {
        match self.holdings.remove(&ticket)? {
            Holding::Reservation(id) => {
                self.allocations.get_mut(&id)?.writer = None;
                return Some(id);
            }
            Holding::Pin { serial, allocations } => {
                allocations.into_iter().for_each(|id| self.change(id, |it| _ = it.pins.remove(&serial)));
            }
            Holding::Wait { serial } => _ = self.waiting.remove(&serial),
        }
        None
    }

    /// [`release`](Self::release) for all of a connection's tickets.
    pub fn disconnect(&mut self, connection: u64) -> Vec<AllocationId> {
        let tickets: Vec<_> = self.holdings.range(Ticket::all_of(connection)).map(|(&ticket, _)| ticket).collect();
        tickets.into_iter().filter_map(|ticket| self.release(ticket)).collect()
    }

    pub fn obey(&mut self, orders: &Orders) {
        for id in &orders.seal {
            if let Some(writer) = self.allocations.get_mut(id).and_then(|allocation| allocation.writer.take()) {
                self.holdings.remove(&writer);
            }
        }
        orders.abort.iter().for_each(|&id| self.change(id, |allocation| allocation.free(allocation.whole())));
        orders.free.iter().for_each(|slice| self.change(slice.allocation, |allocation| allocation.free(slice.range())));
    }

    /// Counts more free space as warm, and returns it for the caller to fault in.
    pub fn warm_up(&mut self, length: u64) -> Option<Range<u64>> {
        self.allocator.warm_up(length)
    }

    /// Counts some free space as cold. The caller discards its pages before anything more is reserved.
    pub fn cool_down(&mut self, length: u64) -> Option<Range<u64>> {
        self.allocator.cool_down(length)
    }

    fn check_unused(&self, ticket: Ticket) -> Result<()> {
        ensure!(!self.holdings.contains_key(&ticket), InvalidInput, "request {} is still open", ticket.request);
        Ok(())
    }

    fn allocate(&mut self, ticket: Ticket, length: u64) -> Option<Reservation> {
        let allocation = Allocation::new(self.allocator.allocate(length)?, ticket);
        self.last_allocation += 1;
        let reservation = Reservation { allocation: self.last_allocation, extents: all_extents(&allocation) };
        self.allocations.insert(reservation.allocation, allocation);
        self.holdings.insert(ticket, Holding::Reservation(reservation.allocation));
        Some(reservation)
    }

    fn add_pin(&mut self, ticket: Ticket, allocations: Vec<AllocationId>) {
        self.last_serial += 1;
        let serial = self.last_serial;
        allocations.iter().for_each(|&id| self.change(id, |allocation| _ = allocation.pins.insert(serial)));
        self.holdings.insert(ticket, Holding::Pin { serial, allocations });
    }

    /// Changes an allocation, and takes back the space which that lets go of.
    fn change(&mut self, id: AllocationId, change: impl FnOnce(&mut Allocation)) {
        let Some(allocation) = self.allocations.get_mut(&id) else { return };
        change(allocation);
        while let Some(range) = allocation.pop_drained() {
            allocation.locate(range).for_each(|extent| self.allocator.free(extent));
            self.has_new_room = true;
        }
        if allocation.is_gone() {
            self.allocations.remove(&id);
        }
    }

    fn full(&self, length: u64) -> Error {
        let [needed, used, budget] =
            [length, self.allocator.used_bytes(), self.allocator.capacity()].map(size::display);
        error!(
            StoreFull,
            "no room for {needed}: {used} of the budget of {budget} is in use; clear rows or raise `memory`"
        )
    }
}

fn all_extents(allocation: &Allocation) -> Extents {
    let mut extents = Extents::default();
    allocation.locate(allocation.whole()).for_each(|extent| extents.push(extent));
    extents
}
