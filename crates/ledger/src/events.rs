//! What comes in and goes out apart from requests: the time, connections that end, units, replies and orders.

use std::collections::BTreeSet;

use headrace_protocol::messages::{Done, Orders, Reply, Report};
use headrace_protocol::{Ticket, UnitId};

use crate::Ledger;
use crate::consume::State;

impl Ledger {
    /// Ends all that the connection waits for or holds. Its leases count as failed.
    pub fn disconnect(&mut self, connection: u64) {
        // All end before any is served, or the rows of one could go to another.
        let tickets = self.shared.open_requests.tickets_of(connection).into_iter();
        let mut affected: BTreeSet<_> =
            tickets.filter_map(|ticket| self.end_claim(ticket, Some(State::Disconnected))).collect();
        for (name, partition) in &mut self.partitions {
            if partition.tasks.values_mut().fold(false, |any, task| task.lose_consumer(connection) | any) {
                affected.insert(name.clone());
            }
        }
        self.lose_host(connection);
        self.roles.forget(connection);
        self.shared.settings.owner.take_if(|owner| *owner == connection);
        affected.iter().for_each(|name| self.settle(name));
    }

    /// Moves the time on, to milliseconds since any fixed moment.
    pub fn advance(&mut self, now_ms: u64) {
        self.shared.open_requests.now_ms = now_ms;
        while let Some(ticket) = self.shared.open_requests.pop_overdue() {
            self.expire(ticket);
        }
        self.expire_question();
        let due = self.expiring.iter().filter(|name| self.expiry_of(name).is_some_and(|expiry| expiry <= now_ms));
        due.cloned().collect::<Vec<_>>().iter().for_each(|name| self.settle(name));
    }

    /// When [`advance`](Self::advance) has to be called next.
    pub fn next_deadline(&self) -> Option<u64> {
        let expiries = self.expiring.iter().filter_map(|name| self.expiry_of(name));
        expiries.chain(self.shared.open_requests.next_deadline()).chain(self.shared.host.deadline()).min()
    }

    pub fn join_unit(&mut self) -> UnitId {
        self.shared.units.join()
    }

    pub fn hear_unit(&mut self, unit: UnitId, report: &Report) {
        self.shared.units.hear(unit, report);
    }

    /// A unit with a disk is told which of its cells are about to be taken.
    pub fn note_budgets(&mut self, unit: UnitId, memory: u64, disk: u64) {
        self.shared.units.note_budgets(unit, memory, disk);
        self.shared.budget.follow_units(self.shared.units.total_budgets());
    }

    /// The unit's cells stay listed as lost: reading one fails, and takes pass over its row.
    pub fn lose_unit(&mut self, unit: UnitId) {
        self.shared.units.leave(unit);
        self.review_losses(unit);
    }

    /// A lost unit is back, with its cells. It has to be given all orders since it was lost.
    pub fn regain_unit(&mut self, unit: UnitId) {
        self.shared.units.come_back(unit);
        self.review_losses(unit);
    }

    /// A lost unit will not come back.
    pub fn forget_unit(&mut self, unit: UnitId) {
        self.shared.units.forget(unit);
        self.shared.budget.follow_units(self.shared.units.total_budgets());
    }

    /// The replies to waiting requests that have come due since the last call.
    pub fn drain_replies(&mut self) -> Vec<(Ticket, Reply)> {
        self.ask_host();
        self.shared.budget.admit_waiters(|ticket| self.shared.open_requests.answer(ticket, Done {}));
        std::mem::take(&mut self.shared.open_requests.replies)
    }

    /// What the units have to be told since the last call.
    pub fn drain_orders(&mut self) -> impl Iterator<Item = (UnitId, Orders)> + use<> {
        self.shared.units.drain_orders()
    }

    fn expiry_of(&self, name: &str) -> Option<u64> {
        self.partitions.get(name)?.next_expiry_ms
    }
}
