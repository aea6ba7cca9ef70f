//! What writers, readers and the controller ask of a store.

use headrace_protocol::limits::LOAD_BYTES_MAX;
use headrace_protocol::messages::{Damage, Orders};
use headrace_protocol::{AllocationId, Error, Extents, Result, Slice, Slices, Ticket, ensure, error, size};

use crate::allocation::Allocation;
use crate::disk::CellRuns;
use crate::store::{Holding, Located, Purpose, Store, Writer};

#[derive(Debug, PartialEq)]
pub struct Reservation {
    pub allocation: AllocationId,
    pub extents: Extents,
}

impl Store {
    /// `None` if there is no room yet. The ticket then waits for [`grant_waiting`](Self::grant_waiting).
    pub fn reserve(&mut self, ticket: Ticket, length: u64, cell_runs: &[u64]) -> Result<Option<Reservation>> {
        self.reserve_as(ticket, length, cell_runs, Purpose::NewRows)
    }

    /// As [`reserve`](Self::reserve), for any purpose.
    pub fn reserve_as(
        &mut self,
        ticket: Ticket,
        length: u64,
        cell_runs: &[u64],
        purpose: Purpose,
    ) -> Result<Option<Reservation>> {
        self.check_unused(ticket)?;
        ensure!(length > 0, InvalidInput, "a reservation needs at least one byte");
        if length > self.budget {
            return Err(self.full(length));
        }
        let disk = self.disk.as_ref().filter(|_| purpose != Purpose::Weights);
        let cells = disk.map(|_| CellRuns::new(cell_runs, length)).transpose()?;
        let mut writer = Writer { ticket, length, cells, purpose };
        let is_first_in_line = self.writers.values().all(|other| self.holds_back(other));
        let may_go = !self.holds_back(&writer) && (is_first_in_line || !self.is_making_room());
        let reservation = may_go.then(|| self.allocate(&mut writer)).flatten();
        if reservation.is_none() {
            let serial = self.serial();
            self.writers.insert(serial, writer);
            self.waiting_bytes += length;
            self.holdings.insert(ticket, Holding::Wait { serial });
        }
        Ok(reservation)
    }

    /// Until the ticket is released, only writers that go first get room.
    pub fn give_precedence(&mut self, ticket: Ticket) -> Result<()> {
        self.check_unused(ticket)?;
        self.holdings.insert(ticket, Holding::Precedence);
        self.resting_at.take_if(|_| self.precedence == 0);
        // One that goes first may have been in line behind those that are now held back.
        (self.precedence, self.has_new_room) = (self.precedence + 1, true);
        Ok(())
    }

    /// To be called now and then while precedence is held, with what the last call has returned. If nothing has been freed
    /// since, other writers get what room is left, until something is: one of them may be what a consumer waits for.
    pub fn review_precedence(&mut self, last: Option<u64>) -> u64 {
        if last == Some(self.frees) {
            (self.resting_at, self.has_new_room) = (last, true);
        }
        self.frees
    }

    /// Serves the oldest waiters that now fit. Unless the disk is making room for it, a large one does not hold up a
    /// small one, which may be the very put that lets a consumer finish and make room.
    pub fn grant_waiting(&mut self) -> Vec<(Ticket, Reservation)> {
        let mut granted = Vec::new();
        if std::mem::take(&mut self.has_new_room) {
            let (mut writers, in_turn, mut may_go) = (std::mem::take(&mut self.writers), self.is_making_room(), true);
            writers.retain(|_, writer| {
                if self.holds_back(writer) {
                    return true;
                }
                let reservation = may_go.then(|| self.allocate(writer)).flatten();
                let goes_on_waiting = reservation.is_none();
                may_go &= !(goes_on_waiting && in_turn);
                self.waiting_bytes -= if goes_on_waiting { 0 } else { writer.length };
                granted.extend(reservation.map(|reservation| (writer.ticket, reservation)));
                goes_on_waiting
            });
            self.writers = writers;
        }
        granted
    }

    /// The answers to readers that had to wait for the disk.
    pub fn drain_loaded(&mut self) -> Vec<(Ticket, Result<Located>)> {
        std::mem::take(&mut self.loaded)
    }

    /// Ends a wait, if the ticket is still waiting, and says why it was in vain.
    pub fn refuse(&mut self, ticket: Ticket) -> Option<Error> {
        let stuck = || error!(Unavailable, "the cells were not written in time: the disk is stuck").lasting();
        let refusal = match self.holdings.get(&ticket)? {
            // It stays until its writer releases it, since the controller has to hear of that.
            &Holding::Reservation(id) => return self.stop_awaiting(id, ticket).then(stuck),
            Holding::Wait { serial } => self.full(self.writers[serial].length),
            Holding::Load { .. } => error!(
                Unavailable,
                "spilled cells were not read in time: the disk is stuck, or stalled readers hold the memory for them"
            ),
            Holding::Persist(_) => stuck(),
            Holding::Pin(_) | Holding::Precedence => return None,
        };
        self.release(ticket);
        Some(refusal)
    }

    /// `None` if the disk has to be read first. The ticket then waits for [`drain_loaded`](Self::drain_loaded).
    pub fn pin(&mut self, ticket: Ticket, slices: Slices) -> Result<Option<Located>> {
        self.check_unused(ticket)?;
        if let Some(extents) = self.locate_in_memory(&slices) {
            let pin = self.add_pin(slices.iter().map(|slice| slice.allocation).collect(), extents.clone());
            self.holdings.insert(ticket, Holding::Pin(pin));
            return Ok(Some(Located::Here(extents)));
        }
        if let Some(slices) = self.durable().map(|it| it.missing_of(&slices)).filter(|it| *it != Slices::default()) {
            return Ok(Some(Located::Damaged(Damage { slices, cause: "no file of the data folder has it".into() })));
        }
        let serial = self.serial();
        Ok(match self.bytes_to_load(&slices).zip(self.disk.as_mut()) {
            None => Some(Located::Stale),
            Some((bytes, _)) if bytes > LOAD_BYTES_MAX => Some(Located::TooLarge),
            Some((_, disk)) => {
                disk.readers.add(ticket, serial, slices);
                self.holdings.insert(ticket, Holding::Load { serial });
                None
            }
        })
    }

    /// Pins part of a reservation for a writer on another connection, which may outlast the one that reserved it.
    pub fn pin_reservation(&mut self, ticket: Ticket, slice: Slice) -> Result<Extents> {
        self.check_unused(ticket)?;
        let is_open = self.allocations.get(&slice.allocation).is_some_and(|it| it.writer.is_some() && !it.is_filled);
        ensure!(is_open, Unavailable, "the reservation has ended");
        let extents = self.locate_in_memory(&Slices::from_iter([slice]));
        let extents = extents.ok_or_else(|| error!(InvalidInput, "the bytes lie outside the reservation"))?;
        let pin = self.add_pin(vec![slice.allocation], extents.clone());
        self.holdings.insert(ticket, Holding::Pin(pin));
        Ok(extents)
    }

    /// Lets a reservation be spilled before it is published, so that a put can be larger than memory.
    pub fn note_filled(&mut self, ticket: Ticket) {
        if let Some(&Holding::Reservation(id)) = self.holdings.get(&ticket) {
            self.fill(id);
        }
    }

    /// Ends whatever the ticket holds. Returns an abandoned reservation, which the controller has to settle.
    pub fn release(&mut self, ticket: Ticket) -> Option<AllocationId> {
        match self.holdings.remove(&ticket)? {
            Holding::Reservation(id) => {
                self.stop_awaiting(id, ticket);
                self.allocations.get_mut(&id)?.writer = None;
                return Some(id);
            }
            Holding::Pin(pin) => self.unpin(pin),
            Holding::Precedence => (self.precedence, self.has_new_room) = (self.precedence - 1, true),
            Holding::Persist(id) => _ = self.stop_awaiting(id, ticket),
            Holding::Wait { serial } => {
                self.waiting_bytes -= self.writers.remove(&serial)?.length;
                self.has_new_room |= self.disk.is_some();
            }
            Holding::Load { serial } => _ = self.disk.as_mut()?.readers.remove(ticket, serial),
        }
        None
    }

    /// [`release`](Self::release) for all of a connection's tickets.
    pub fn disconnect(&mut self, connection: u64) -> Vec<AllocationId> {
        let tickets: Vec<_> = self.holdings.range(Ticket::all_of(connection)).map(|(&ticket, _)| ticket).collect();
        tickets.into_iter().filter_map(|ticket| self.release(ticket)).collect()
    }

    pub fn obey(&mut self, orders: &Orders) {
        for &id in &orders.seal {
            if let Some(writer) = self.allocations.get_mut(&id).and_then(|allocation| allocation.writer.take()) {
                self.holdings.remove(&writer);
            }
            self.fill(id);
        }
        for &id in &orders.abort {
            self.end_persisting(id, Err(error!(Unavailable, "the reservation has ended")));
        }
        self.frees += u64::from(orders.free.iter().next().is_some());
        let aborted = orders.abort.iter().map(|&allocation| Slice::new(allocation, 0..u64::MAX));
        for slice in aborted.chain(orders.free.iter()) {
            self.disk.iter_mut().for_each(|disk| disk.free(slice));
            self.vacate(slice);
        }
        self.expect_reads(&orders.read_ahead);
        orders.unmirror.iter().for_each(|&version| self.unmirror(version));
    }

    pub(crate) fn check_unused(&self, ticket: Ticket) -> Result<()> {
        ensure!(!self.holdings.contains_key(&ticket), InvalidInput, "request {} is still open", ticket.request);
        Ok(())
    }

    fn holds_back(&self, writer: &Writer) -> bool {
        self.precedence > 0 && writer.purpose == Purpose::NewRows && self.resting_at != Some(self.frees)
    }

    fn allocate(&mut self, Writer { ticket, length, cells, purpose }: &mut Writer) -> Option<Reservation> {
        let stays_in_memory = *purpose == Purpose::Weights;
        let is_in_vain = match &self.disk {
            Some(disk) => !stays_in_memory && disk.lacks_room_for(*length),
            None => self.unmirrored_bytes() + *length > self.budget,
        };
        if is_in_vain {
            return None;
        }
        while self.stored_bytes() + *length > self.budget {
            self.drop_copy().then_some(())?;
        }
        let allocation = Allocation::new(self.allocator.allocate(*length)?, Some(*ticket), stays_in_memory);
        self.last_allocation += 1;
        let id = self.last_allocation;
        self.disk.iter_mut().zip(cells.take()).for_each(|(disk, cells)| disk.backlog.describe(id, cells));
        let extents = allocation.extents();
        self.allocations.insert(id, allocation);
        self.holdings.insert(*ticket, Holding::Reservation(id));
        if !stays_in_memory {
            self.promise(id, *length);
        }
        Some(Reservation { allocation: id, extents })
    }

    pub(crate) fn fill(&mut self, id: AllocationId) {
        if let Some(allocation) = self.allocations.get_mut(&id).filter(|allocation| !allocation.is_filled) {
            allocation.is_filled = true;
            if let Some(disk) = self.disk.as_mut().filter(|_| !allocation.stays_in_memory) {
                if let Some(durable) = &mut disk.durable {
                    let Some(unwritten) = durable.unwritten.get(&id) else { return };
                    durable.due_bytes += unwritten.unbegun_bytes;
                }
                allocation.ranges_in_memory().for_each(|range| disk.backlog.add(Slice::new(id, range)));
            }
        }
    }

    fn full(&self, length: u64) -> Error {
        let [needed, used, budget] = [length, self.unmirrored_bytes(), self.budget].map(size::display);
        if let Some(disk) = self.disk.as_ref().filter(|disk| disk.lacks_room_for(length)) {
            let held = disk.segments.describe();
            return error!(StoreFull, "no room for {needed}: the data folder takes {held}; clear rows or raise `disk`");
        }
        let disk = self.disk.as_ref().map_or(String::new(), |disk| format!(", and {}", disk.segments.describe()));
        let views = match self.views.bytes {
            0 => String::new(),
            bytes => format!(" ({} by views from `copy=False`, until they are dropped)", size::display(bytes)),
        };
        error!(
            StoreFull,
            "no room for {needed}: {used} of the budget of {budget} is in use{views}{disk}; clear rows or raise `memory`"
        )
    }
}
