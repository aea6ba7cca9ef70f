//! The way in. The requests themselves are carried out beside the state that they work on.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use headrace_protocol::limits::check_name;
use headrace_protocol::messages::{Done, Orders, Reply, Report, RequestBody, Resumed, Summary};
use headrace_protocol::{Error, Result, Ticket, UnitId, error};
use indexmap::IndexMap;

use crate::budget::{Allowance, Budget};
use crate::checkpoint::Cut;
use crate::consume::{Leases, State};
use crate::open_requests::Claim;
use crate::partition::Partition;
use crate::rows::Table;
use crate::shared::Shared;
use crate::statistics::Roles;

/// Stands in for a partition that does not exist.
static EMPTY_TABLE: LazyLock<Table> = LazyLock::new(Table::default);

pub struct Ledger {
    /// Those that exist are in the order of their creation. The others are waited for.
    pub(crate) partitions: IndexMap<String, Partition>,
    pub(crate) shared: Shared,
    /// The partitions whose rows have a time to live.
    pub(crate) expiring: BTreeSet<String>,
    pub(crate) roles: Roles,
}

pub fn in_partition(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("partition {name:?}"))
}

impl Ledger {
    /// `issuer` tells this ledger's row ids from any other's, so it should be random. `allowance` is for its own memory.
    pub fn new(issuer: u64, allowance: Allowance) -> Self {
        let mut shared = Shared::default();
        (shared.history.issuer, shared.leases, shared.budget) = (issuer, Leases::new(issuer), Budget::new(allowance));
        Self { partitions: IndexMap::new(), shared, expiring: BTreeSet::new(), roles: Roles::default() }
    }

    /// `None` if the reply, if there is to be one, comes out of [`drain_replies`](Self::drain_replies).
    pub fn handle(&mut self, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        use RequestBody::*;
        let done = |result: Result<()>| Some(result.map(|()| Done {}).into());
        let later = |result: Result<()>| result.err().map(Reply::from);
        let earlier = |request| Ticket { request, ..ticket };
        if let Err(reused) = self.shared.open_requests.check_unused(ticket) {
            return Some(reused.into());
        }
        match request {
            Publish(publish) => Some(self.publish_for(ticket.connection, &publish).into()),
            Resolve(resolve) => {
                let resolved = self.resolve(&resolve);
                if let (Ok(resolved), true) = (&resolved, resolve.keeps_cells) {
                    self.shared.open_requests.open(
                        ticket,
                        Claim::Reading(self.shared.units.hold_cells(&resolved.columns)),
                        None,
                    );
                }
                Some(resolved.into())
            }
            List(list) => Some(self.list(&list).into()),
            Clear(clear) => done(self.clear(&clear)),
            Drop(request) => done(self.remove_partition(&request.partition)),
            Summarize(_) => Some(self.summarize().into()),
            Release(release) => {
                self.release(earlier(release.request), release.has_failed);
                None
            }
            AwaitRoom(request) => {
                self.await_room(ticket, &request);
                None
            }
            Crowded(put) => {
                self.note_crowded(put);
                None
            }

            Take(take) => later(self.take(ticket, take)),
            Acknowledge(request) => done(self.acknowledge(request.lease)),
            Seal(seal) => done(self.seal(&seal.partition)),
            SetLifetime(request) => done(self.set_lifetime(request)),
            ListSetAside(request) => Some(self.list_set_aside(&request).into()),
            Blame(blame) => done(self.blame(&blame)),
            ListLost(request) => Some(self.list_lost(&request).into()),
            ListGroups(request) => Some(self.list_groups(&request).into()),
            Follow(follow) => later(self.follow(ticket, &follow)),

            Configure(settings) => done(self.configure(ticket.connection, &settings)),
            Govern(_) => Some(self.govern(ticket.connection).into()),
            Fetch(fetch) => later(self.fetch(ticket, fetch)),
            Describe(request) => Some(self.describe(&request).into()),
            Retag(request) => done(self.retag(&request)),
            Survey(survey) => Some(self.survey(&survey).into()),
            Reset(reset) => done(self.reset(&reset)),
            Create(request) => Some(self.create(&request.partition).into()),
            Watch(watch) => later(self.watch(ticket, &watch)),
            Consult(_) => later(self.consult(ticket)),
            Verdict(verdict) => done(self.hear_verdict(verdict)),

            Cut(cut) => later(self.cut(ticket, cut)),
            TurnPage(request) => Some(self.turn_page(earlier(request.cut)).into()),
            BeginLoad(_) => done(self.begin_load(ticket)),
            Stage(stage) => done(self.stage(earlier(stage.load), stage)),
            Commit(commit) => later(self.request_commit(ticket, commit)),
            CheckResumed(_) => {
                Some(Resumed { has_loaded_checkpoint: self.shared.history.has_loaded_checkpoint }.into())
            }
            _ => Some(error!(InvalidInput, "a controller does not take that request").into()),
        }
    }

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
        self.shared.settings.governor.take_if(|governor| *governor == connection);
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
        self.announce_room();
        std::mem::take(&mut self.shared.open_requests.replies)
    }

    /// What the units have to be told since the last call.
    pub fn drain_orders(&mut self) -> impl Iterator<Item = (UnitId, Orders)> + use<> {
        self.shared.units.drain_orders()
    }

    pub(crate) fn table(&self, name: &str) -> &Table {
        self.partitions.get(name).map_or(&EMPTY_TABLE, |partition| &partition.table)
    }

    pub(crate) fn existing(&self, name: &str) -> Result<&Partition> {
        let partition = self.partitions.get(name).filter(|partition| partition.exists);
        partition.ok_or_else(|| error!(NotFound, "there is no partition {name:?}"))
    }

    /// The partition, which need not exist. [`settle`](Self::settle) drops it again if it is of no use.
    pub(crate) fn open(&mut self, name: &str) -> Result<(&mut Partition, &mut Shared)> {
        check_name("partition", name)?;
        let index = self.partitions.get_index_of(name);
        let index = index.unwrap_or_else(|| self.partitions.insert_full(name.into(), Partition::new(name)).0);
        Ok((&mut self.partitions[index], &mut self.shared))
    }

    /// The partition, created if need be.
    pub(crate) fn establish(&mut self, name: &str) -> Result<(&mut Partition, &mut Shared)> {
        if !self.open(name)?.0.exists {
            let (index, last) = (self.partitions.get_index_of(name), self.partitions.len() - 1);
            self.partitions.move_index(index.unwrap_or(last), last);
            self.partitions[last].bring_into_being(&mut self.shared);
        }
        self.open(name)
    }

    /// To be called after any change to a partition: serves those who wait on it.
    pub(crate) fn settle(&mut self, name: &str) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        partition.settle(&mut self.shared);
        if partition.is_unused() {
            self.partitions.shift_remove(name);
        }
    }

    /// Ends a wait or a lease whose time is up.
    pub(crate) fn expire(&mut self, ticket: Ticket) {
        let reply = match self.shared.open_requests.get(ticket) {
            Some(Claim::Waiting { .. }) => self.explain_wait(ticket).map(Reply::from),
            Some(Claim::Observing { partition }) => {
                self.partitions.get(partition).and_then(|partition| partition.last_word(ticket, &self.shared))
            }
            Some(Claim::AwaitingRoom) => Some(Done {}.into()),
            Some(&Claim::Lease(number)) => {
                let lease_ms = self.shared.leases.get(number).and_then(|lease| lease.terms.lease_ms).unwrap_or(0);
                return self.end_and_settle(ticket, Some(State::TimedOut { lease_ms }));
            }
            _ => return,
        };
        self.shared.open_requests.replies.extend(reply.map(|reply| (ticket, reply)));
        self.release(ticket, false);
    }

    pub(crate) fn release(&mut self, ticket: Ticket, has_failed: bool) {
        self.end_and_settle(ticket, has_failed.then_some(State::Released));
    }

    fn end_and_settle(&mut self, ticket: Ticket, failure: Option<State>) {
        self.end_claim(ticket, failure).into_iter().for_each(|partition| self.settle(&partition));
    }

    /// `failure` is `None` if the client never got what it asked for. Returns the partition that has to be settled.
    fn end_claim(&mut self, ticket: Ticket, failure: Option<State>) -> Option<String> {
        match self.shared.open_requests.close(ticket)? {
            Claim::Waiting { partition, task, serial } => {
                self.partitions.get_mut(&partition)?.tasks.get_mut(&task)?.dequeue(serial);
                Some(partition)
            }
            Claim::Observing { partition } => {
                self.partitions.get_mut(&partition)?.observers.remove(&ticket);
                Some(partition)
            }
            Claim::Lease(number) => {
                let lease = self.shared.leases.end(number, failure.unwrap_or(State::Released))?;
                self.partitions.get_mut(&lease.partition)?.give_back(&lease, failure.is_some(), &mut self.shared);
                Some(lease.partition)
            }
            // For a fetch, a failure is as final as a success.
            Claim::Fetched { .. } if failure.is_some() => None,
            Claim::Fetched { partition, task, rows } => {
                let Partition { tasks, table, version, .. } = self.partitions.get_mut(&partition)?;
                tasks.get_mut(&task)?.unconsume(&rows, table);
                *version = self.shared.serial();
                Some(partition)
            }
            Claim::Cut(Cut { reading, .. }) | Claim::Reading(reading) => {
                self.shared.units.end_reading(reading);
                None
            }
            Claim::AwaitingRoom => {
                self.shared.budget.waiters.remove(&ticket);
                None
            }
            Claim::Staging(staging) => {
                staging.discard(&mut self.shared.units);
                None
            }
            Claim::Consulting | Claim::CutPending(_) | Claim::CommitPending(_) => None,
        }
    }

    fn expiry_of(&self, name: &str) -> Option<u64> {
        self.partitions.get(name)?.next_expiry_ms
    }

    fn summarize(&self) -> Summary {
        let partitions = self.partitions.values().filter(|partition| partition.exists).map(Partition::summarize);
        let waiting = self.shared.open_requests.claims().filter(|(_, claim)| matches!(claim, Claim::Waiting { .. }));
        Summary { partitions: partitions.collect(), waiting_takes: waiting.count() as u64 }
    }
}
