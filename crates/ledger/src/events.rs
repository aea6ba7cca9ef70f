//! What comes in and goes out apart from requests: the time, connections that end, units, replies and orders.

use std::collections::BTreeSet;

use headrace_protocol::messages::{Blame, Damage, Done, Inherited, Orders, Reply, Report};
use headrace_protocol::{Ticket, UnitId};

use crate::Ledger;
use crate::consume::State;
use crate::open_requests::Claim;

impl Ledger {
    /// Ends all that the connection waits for or holds. Its leases count as failed.
    pub fn disconnect(&mut self, connection: u64) {
        self.end_claims_of(connection, self.shared.open_requests.tickets_of(connection));
    }

    /// As [`disconnect`](Self::disconnect), for a session that may still come back and say that the reply to a fetch
    /// was lost. Nobody else is waiting for those rows.
    pub fn lapse(&mut self, session: u64) {
        let mut tickets = self.shared.open_requests.tickets_of(session);
        tickets.retain(|&ticket| !matches!(self.shared.open_requests.get(ticket), Some(Claim::Fetched { .. })));
        self.end_claims_of(session, tickets);
    }

    fn end_claims_of(&mut self, connection: u64, tickets: Vec<Ticket>) {
        self.shared.suspended.remove(&connection);
        // All end before any is served, or the rows of one could go to another.
        let tickets = tickets.into_iter();
        let mut affected: BTreeSet<_> =
            tickets.filter_map(|ticket| self.end_claim(ticket, Some(State::Disconnected))).collect();
        for name in &self.shared.shortlists.with_claimants {
            if self.partitions[name].tasks.values_mut().fold(false, |any, task| task.lose_consumer(connection) | any) {
                affected.insert(name.clone());
            }
        }
        self.weights.models.retain(|_, model| {
            model.disconnect(connection, &mut self.shared.units);
            !model.is_unused()
        });
        self.lose_host(connection);
        self.roles.forget(connection);
        self.shared.settings.owner.take_if(|owner| *owner == connection);
        affected.iter().for_each(|name| self.settle(name));
    }

    /// For a session that has lost its connection and may get another. Its waits end, and what it holds stays.
    ///
    /// Its weights do not, or a new job could complete a version with the parts of one that was killed.
    pub fn suspend(&mut self, session: u64) {
        let waits = self.shared.open_requests.tickets_of(session).into_iter().filter(|&ticket| {
            use Claim::*;
            matches!(
                self.shared.open_requests.get(ticket),
                Some(
                    Waiting { .. }
                        | Observing { .. }
                        | AwaitingRoom
                        | AtDoor { .. }
                        | Consulting
                        | Postponed(_)
                        | AwaitingVersion { .. }
                )
            )
        });
        let affected: BTreeSet<_> =
            Vec::from_iter(waits).into_iter().filter_map(|it| self.end_claim(it, None)).collect();
        affected.iter().for_each(|name| self.settle(name));
        self.shared.suspended.insert(session);
        self.weights.models.retain(|_, model| {
            model.lose_publisher(session, &mut self.shared.units);
            !model.is_unused()
        });
    }

    pub fn resume(&mut self, session: u64) {
        self.shared.suspended.remove(&session);
        let has_claimed = |name: &&String| {
            self.partitions[*name].tasks.values().flat_map(|task| &task.split).any(|it| it.has_claimant(session))
        };
        let claimed = Vec::from_iter(self.shared.shortlists.with_claimants.iter().filter(has_claimed).cloned());
        claimed.iter().for_each(|name| self.settle(name));
    }

    /// While there is a cause, puts are refused with it, or wait for room.
    pub fn note_disk_shortage(&mut self, cause: Option<String>) {
        self.shared.budget.disk_shortage = cause;
    }

    /// How many bytes takes and fetches may add to the next entry, and why no more. Takes past that wait.
    pub fn limit_deliveries(&mut self, bytes: u64, cause: String) {
        for ticket in self.shared.journal_room.set(bytes, cause) {
            if let Some(Claim::Waiting { partition, .. }) = self.shared.open_requests.get(ticket) {
                self.settle(&partition.clone());
            }
        }
    }

    /// Moves the time on, to milliseconds since any fixed moment.
    pub fn advance(&mut self, now_ms: u64) {
        self.shared.open_requests.now_ms = now_ms;
        self.shared.absences.note(&self.shared.units, now_ms);
        let stored = self.shared.row_count;
        while let Some(ticket) = self.shared.open_requests.pop_overdue() {
            self.expire(ticket);
        }
        self.expire_question();
        while let Some((_, name)) = self.shared.shortlists.expiries.first().filter(|(expiry, _)| *expiry <= now_ms) {
            // Many partitions can be due at once.
            self.partitions[name].is_expiring |=
                stored - self.shared.row_count >= self.shared.agenda.step_rows() as u64;
            self.settle(&name.clone());
        }
    }

    /// When [`advance`](Self::advance) has to be called next.
    pub fn next_deadline(&self) -> Option<u64> {
        let expiry = self.shared.shortlists.expiries.first().map(|&(expiry, _)| expiry);
        expiry.into_iter().chain(self.shared.open_requests.next_deadline()).chain(self.shared.host.deadline()).min()
    }

    pub fn join_unit(&mut self) -> UnitId {
        self.shared.units.join()
    }

    pub fn hear_unit(&mut self, unit: UnitId, report: &Report) {
        self.shared.units.hear(unit, report);
        if report.barrier > 0 {
            self.finish_expiries();
        }
        self.shared.pass_barrier(unit, report.barrier);
        report.declined.into_iter().for_each(|order| self.shared.units.take_back(unit, order));
        if let Some(Inherited { number, missing }) = &report.inherited {
            // A cut holds cells in the units that served them when it began.
            self.finish_cuts();
            if self.shared.units.note_inherited(unit, *number) {
                self.review_losses(Some(unit));
            }
            self.shared.budget.follow_units(self.shared.units.total_budgets());
            if missing.iter().next().is_some() {
                _ = self.blame(&Blame { unit, damage: Damage { slices: missing.clone(), ..Damage::default() } });
            }
        }
    }

    /// A unit with a disk is told which of its cells are about to be taken.
    pub fn note_budgets(&mut self, unit: UnitId, memory: u64, disk: u64) {
        self.shared.units.note_budgets(unit, memory, disk);
        self.shared.budget.follow_units(self.shared.units.total_budgets());
    }

    /// Its budget for disk may grow at any time, so no take is refused for being larger.
    pub fn note_elastic(&mut self, unit: UnitId) {
        self.shared.units.elastic.insert(unit);
    }

    /// The unit's cells stay listed as lost: reading one fails, and takes pass over its row.
    pub fn lose_unit(&mut self, unit: UnitId) {
        self.lose_units(&[unit]);
    }

    /// It looks at each row once, however many they are.
    pub fn lose_units(&mut self, units: &[UnitId]) {
        units.iter().for_each(|&unit| self.shared.units.leave(unit, false));
        match units {
            [] => {}
            &[unit] => self.review_losses(Some(unit)),
            _ => self.review_losses(None),
        }
    }

    /// For a unit whose cells are on disk. They are offered as before, and their readers wait for it or for its heir.
    pub fn await_unit(&mut self, unit: UnitId) {
        self.shared.units.leave(unit, true);
    }

    pub fn is_draining(&self, unit: UnitId) -> bool {
        self.shared.units.is_draining(unit)
    }

    /// Whether the unit has said that it is empty, and about to stop.
    pub fn has_left_empty(&self, unit: UnitId) -> bool {
        self.shared.units.departure_of(unit).is_some_and(|outcome| outcome.left_bytes == 0)
    }

    pub fn awaited_units(&self) -> impl Iterator<Item = UnitId> {
        self.shared.units.awaited()
    }

    /// The units that are away, and whose files have been given to nobody.
    pub fn orphans(&self) -> impl Iterator<Item = UnitId> {
        self.shared.units.orphans()
    }

    /// The unit that has its files, or is to get them.
    pub fn keeper_of(&self, unit: UnitId) -> UnitId {
        self.shared.units.keeper_of(unit)
    }

    /// Has a unit report whose files it can see.
    pub fn order_look(&mut self, unit: UnitId) {
        self.shared.units.order_look(unit);
    }

    /// Tells a unit who it is, and gives it the files of one of the [orphans](Self::orphans).
    pub fn bequeath(&mut self, orphan: Option<UnitId>, heir: UnitId, deployment: u64) {
        if orphan.is_some() {
            self.shared.demolish_all();
        }
        let staged = self.shared.open_requests.claims().filter_map(|(_, claim)| match claim {
            Claim::Staging(staging) => Some(staging.tables.values()),
            _ => None,
        });
        let tables = self.partitions.values().map(|partition| &partition.table).chain(staged.flatten());
        let cells = tables.flat_map(|table| table.rows.values()).flat_map(|row| row.cells());
        self.shared.units.bequeath(orphan, heir, deployment, cells);
    }

    /// A lost unit is back, with its cells. It has to be given all orders since it was lost.
    pub fn regain_unit(&mut self, unit: UnitId) {
        let was_lost = !self.shared.units.is_awaited(unit);
        self.shared.units.come_back(unit);
        if was_lost {
            self.review_losses(Some(unit));
        }
        Vec::from_iter(self.weights.models.keys().cloned()).iter().for_each(|name| self.serve_readers(name));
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
}
