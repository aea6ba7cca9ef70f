//! Writers that wait for their bytes to be in a data folder.

use headrace_protocol::{AllocationId, Error, Result, Slice, Ticket, UnitId, allocations_of, ensure, error};

use crate::disk::{Durable, Unwritten};
use crate::store::{Holding, Store};

impl Store {
    /// To be called before the first reservation.
    pub fn assume(&mut self, unit: UnitId) {
        self.last_allocation = allocations_of(unit).start;
    }

    pub fn set_disk_budget(&mut self, bytes: u64) {
        self.has_new_room |= bytes > self.disk_mut().segments.budget();
        self.disk_mut().segments.set_budget(bytes);
    }

    /// The ticket, which may be the reservation's own, waits for [`drain_persisted`](Self::drain_persisted).
    pub fn persist(&mut self, ticket: Ticket, reservation: Ticket) -> Result<()> {
        if ticket != reservation {
            self.check_unused(ticket)?;
        }
        let Some(&Holding::Reservation(id)) = self.holdings.get(&reservation) else {
            return Err(error!(Unavailable, "the reservation has ended"));
        };
        ensure!(self.allocations.get(&id).is_some_and(|it| !it.is_filled), InvalidInput, "it is filled already");
        let unwritten = self.durable_mut().and_then(|durable| durable.unwritten.get_mut(&id));
        unwritten.ok_or_else(|| error!(InvalidInput, "this storage unit has no data folder"))?.waiter = Some(ticket);
        self.holdings.entry(ticket).or_insert(Holding::Persist(id));
        self.fill(id);
        Ok(())
    }

    pub fn drain_persisted(&mut self) -> Vec<(Ticket, Result<AllocationId>)> {
        self.durable_mut().map(|durable| std::mem::take(&mut durable.outcomes)).unwrap_or_default()
    }

    pub(crate) fn durable(&self) -> Option<&Durable> {
        self.disk.as_ref()?.durable.as_ref()
    }

    pub(crate) fn durable_mut(&mut self) -> Option<&mut Durable> {
        self.disk.as_mut()?.durable.as_mut()
    }

    pub(crate) fn promise(&mut self, id: AllocationId, bytes: u64) {
        if let Some(durable) = self.durable_mut() {
            durable.promised_bytes += bytes;
            durable.unwritten.insert(id, Unwritten { unbegun_bytes: bytes, bytes, waiter: None });
        }
    }

    /// Its memory is kept for readers, until a writer needs it.
    pub(crate) fn note_persisted(&mut self, Slice { allocation: id, length, .. }: Slice) {
        let Some(durable) = self.durable_mut() else { return };
        let Some(unwritten) = durable.unwritten.get_mut(&id) else { return };
        unwritten.bytes -= length;
        if unwritten.bytes == 0 {
            durable.cached.insert(id);
            self.end_persisting(id, Ok(()));
        }
    }

    /// After a failed write. Nothing is written twice, so the writers start over with new allocations.
    pub(crate) fn fail_persisting(&mut self, failure: &Error) {
        let ids = self.durable().into_iter().flat_map(|durable| durable.unwritten.keys().copied());
        for id in Vec::from_iter(ids.filter(|id| self.allocations[id].is_filled)) {
            self.end_persisting(id, Err(failure.clone()));
        }
    }

    pub(crate) fn end_persisting(&mut self, id: AllocationId, outcome: Result<()>) {
        let Some(disk) = self.disk.as_mut() else { return };
        let Some(durable) = disk.durable.as_mut() else { return };
        let Some(Unwritten { unbegun_bytes, waiter, .. }) = durable.unwritten.remove(&id) else { return };
        durable.promised_bytes -= unbegun_bytes;
        if unbegun_bytes > 0 && self.allocations[&id].is_filled {
            durable.due_bytes -= unbegun_bytes;
            disk.backlog.subtract(Slice::new(id, 0..u64::MAX));
        }
        if let Some(ticket) = waiter {
            if matches!(self.holdings.get(&ticket), Some(Holding::Persist(_))) {
                self.holdings.remove(&ticket);
            }
            durable.outcomes.push((ticket, outcome.map(|()| id)));
        }
        self.has_new_room = true;
    }

    /// Returns whether the ticket was waiting for the allocation to be on disk.
    pub(crate) fn stop_awaiting(&mut self, id: AllocationId, ticket: Ticket) -> bool {
        let unwritten = self.durable_mut().and_then(|durable| durable.unwritten.get_mut(&id));
        unwritten.is_some_and(|unwritten| unwritten.waiter.take_if(|waiter| *waiter == ticket).is_some())
    }

    /// Gives up the memory of the oldest allocation that is on disk too, if there is one.
    pub(crate) fn drop_cached(&mut self) -> bool {
        let oldest = self.durable_mut().and_then(|durable| durable.cached.pop_first());
        oldest.map(|id| self.vacate(Slice::new(id, 0..u64::MAX))).is_some()
    }
}
