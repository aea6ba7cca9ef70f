//! The partitions and the open requests, and how each of those begins and ends.

use std::collections::{BTreeSet, VecDeque};
use std::sync::LazyLock;

use headrace_protocol::limits::check_name;
use headrace_protocol::messages::journal::Common;
use headrace_protocol::messages::{Done, Reply};
use headrace_protocol::{Error, Result, Ticket, UnitId, error};
use indexmap::IndexMap;

use crate::authors::Roles;
use crate::budget::{Allowance, Budget};
use crate::consume::{Leases, State, explain_wait};
use crate::open_requests::Claim;
use crate::partition::{Partition, Restating};
use crate::rows::Table;
use crate::shared::Shared;
use crate::shortlists::Standing;
use crate::snapshots::{Snapshot, View};
use crate::weights::{Model, Weights};

/// Stands in for a partition that does not exist.
static EMPTY_TABLE: LazyLock<Table> = LazyLock::new(Table::default);

pub struct Ledger {
    /// In no order. Those that do not exist are waited for.
    pub(crate) partitions: IndexMap<String, Partition>,
    pub(crate) shared: Shared,
    pub(crate) roles: Roles,
    pub(crate) written: Written,
    pub(crate) weights: Weights,
    /// The partitions that got a feed while they did not exist, in the order in which they are looked at again.
    pub(crate) unborn: VecDeque<String>,
}

/// What the journal last heard of the ledger.
#[derive(Default)]
pub(crate) struct Written {
    pub common: Option<Common>,
    pub partitions: BTreeSet<String>,
    pub now_ms: u64,
    /// What a compaction has yet to restate.
    pub restating: VecDeque<(String, Restating)>,
}

pub fn in_partition(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("partition {name:?}"))
}

/// `partitions` are in the order of their creation.
pub fn snapshot_of(partitions: &[&Partition], with_cells: bool) -> Snapshot {
    Snapshot::new(partitions.iter().map(|it| View::new(&it.name, it.birth, &it.table)).collect(), with_cells)
}

impl Ledger {
    /// `issuer` tells this ledger's row ids from any other's, so it should be random. `allowance` is for its own memory.
    pub fn new(issuer: u64, allowance: Allowance) -> Self {
        let mut shared = Shared::default();
        (shared.history.issuer, shared.leases, shared.budget) = (issuer, Leases::new(issuer), Budget::new(allowance));
        let (partitions, roles, written, weights, unborn) = Default::default();
        Self { partitions, shared, roles, written, weights, unborn }
    }

    pub(crate) fn table(&self, name: &str) -> &Table {
        self.partitions.get(name).map_or(&EMPTY_TABLE, |partition| &partition.table)
    }

    /// Where the rest of a snapshot's rows are.
    pub(crate) fn table_of(&self, view: &View) -> &Table {
        let stored = self.partitions.get(&view.name).filter(|it| it.birth == view.birth).map(|it| &it.table);
        let ruin = || self.shared.ruins.iter().find(|ruin| ruin.birth == view.birth).map(|ruin| &ruin.table);
        stored.or_else(ruin).unwrap_or(&EMPTY_TABLE)
    }

    pub(crate) fn existing(&self, name: &str) -> Result<&Partition> {
        let partition = self.partitions.get(name).filter(|partition| partition.exists);
        partition.ok_or_else(|| error!(NotFound, "there is no partition {name:?}"))
    }

    /// In the order of their creation.
    pub(crate) fn all_existing(&self) -> Vec<&Partition> {
        let mut existing = Vec::from_iter(self.partitions.values().filter(|partition| partition.exists));
        existing.sort_unstable_by_key(|partition| partition.birth);
        existing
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
        let (partition, shared) = self.open(name)?;
        if !partition.exists {
            partition.bring_into_being(shared);
        }
        Ok((partition, shared))
    }

    /// To be called after any change to a partition: serves those who wait on it.
    pub(crate) fn settle(&mut self, name: &str) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        partition.settle(&mut self.shared);
        if partition.is_unused() {
            self.shared.shortlists.update(name, &mut partition.listed, Standing::default());
            self.partitions.swap_remove(name);
        }
    }

    /// The model need not exist. `change` is also given the last id of a version.
    pub(crate) fn change_model<T>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Model, &mut u64, &mut Shared) -> Result<T>,
    ) -> Result<T> {
        check_name("model", name)?;
        let model = self.weights.models.entry(name.into()).or_default();
        let outcome = change(model, &mut self.weights.last_id, &mut self.shared);
        model.tidy(&mut self.shared.units);
        if model.is_unused() {
            self.weights.models.remove(name);
        }
        outcome
    }

    pub(crate) fn review_losses(&mut self, only: Option<UnitId>) {
        for partition in self.partitions.values_mut() {
            let changed = partition.table.note_losses(&self.shared.units, only);
            partition.census.count_losses(changed.iter().copied(), &partition.table, &self.shared.units);
            partition.reconsider(&changed, false, &mut self.shared);
            partition.settle(&mut self.shared);
        }
    }

    pub(crate) fn is_waiting(&self, ticket: Ticket) -> bool {
        matches!(self.shared.open_requests.get(ticket), Some(Claim::Waiting { .. }))
    }

    /// Ends a wait or a lease whose time is up.
    pub(crate) fn expire(&mut self, ticket: Ticket) {
        if self.puts_off_timeout(ticket) {
            return;
        }
        let reply = match self.shared.open_requests.get(ticket) {
            Some(Claim::Waiting { partition, task, serial }) => self.partitions.get(partition).and_then(|it| {
                let away = &self.shared.suspended;
                let explain = || explain_wait(partition, it.exists, &it.table, &it.tasks, task, *serial, away);
                self.shared.journal_room.end_wait(ticket).or_else(explain).map(Reply::from)
            }),
            Some(Claim::Observing { partition }) => {
                self.partitions.get(partition).and_then(|partition| partition.last_word(ticket, &self.shared))
            }
            Some(Claim::AwaitingRoom) => Some(Done {}.into()),
            Some(Claim::AtDoor { partition: name, serial }) => self.partitions.get_mut(name).and_then(|it| {
                let applicant = it.door.remove(*serial)?;
                Some(it.door.last_word(&applicant, name, &it.table, &self.shared.history).into())
            }),
            Some(Claim::AwaitingVersion { weights }) => {
                let model = self.weights.models.get(weights);
                model.and_then(|model| Some(model.explain_wait(model.waiting.get(&ticket)?, &self.shared.units).into()))
            }
            Some(&Claim::Lease(number)) => return self.expire_lease(ticket, number),
            _ => return,
        };
        self.shared.open_requests.replies.extend(reply.map(|reply| (ticket, reply)));
        self.release(ticket, false);
    }

    /// If its holder may have been waiting for a unit, its time has started again when that came back.
    fn expire_lease(&mut self, ticket: Ticket, number: u64) {
        let (lease, Shared { open_requests, absences, units, .. }) = (self.shared.leases.get(number), &self.shared);
        let lease_ms = lease.and_then(|lease| lease.terms.lease_ms).unwrap_or(0);
        let began_ms = open_requests.now_ms.saturating_sub(lease_ms);
        let rows = lease.iter().flat_map(|it| it.rows.iter().filter_map(|id| self.table(&it.partition).rows.get(id)));
        let homes = rows.flat_map(|row| row.cells()).flat_map(|cell| cell.pieces()).map(|(home, _)| home);
        match absences.last_hindrance(began_ms, homes, units) {
            Some(end_ms) => self.shared.open_requests.open(ticket, Claim::Lease(number), Some(end_ms - began_ms)),
            None => self.end_and_settle(ticket, Some(State::TimedOut { lease_ms })),
        }
    }

    /// Nobody is told that there are no rows, or no room, before all rows have been looked at.
    fn puts_off_timeout(&mut self, ticket: Ticket) -> bool {
        let Shared { open_requests, agenda, .. } = &mut self.shared;
        let (name, waiter) = match open_requests.get(ticket) {
            Some(Claim::Waiting { partition, task, serial }) => (partition, Some((task, *serial))),
            Some(Claim::AtDoor { partition, serial })
                if self.partitions.get(partition).is_some_and(|it| it.door.is_waiting(*serial)) =>
            {
                (partition, None)
            }
            _ => return false,
        };
        let Some(Partition { tasks, table, is_expiring, .. }) = self.partitions.get_mut(name) else { return false };
        let task = waiter.and_then(|(task, serial)| Some((tasks.get_mut(task)?, serial)));
        let is_behind =
            *is_expiring || task.is_some_and(|(task, serial)| !task.survey(serial, agenda.step_rows(), table));
        if is_behind {
            agenda.hold_up(name, Some(ticket));
            open_requests.lift_deadline(ticket);
        }
        is_behind
    }

    pub(crate) fn release(&mut self, ticket: Ticket, has_failed: bool) {
        self.end_and_settle(ticket, has_failed.then_some(State::Released));
    }

    fn end_and_settle(&mut self, ticket: Ticket, failure: Option<State>) {
        self.end_claim(ticket, failure).into_iter().for_each(|partition| self.settle(&partition));
    }

    /// `failure` is `None` if the client never got what it asked for. Returns the partition that has to be settled.
    pub(crate) fn end_claim(&mut self, ticket: Ticket, failure: Option<State>) -> Option<String> {
        match self.shared.open_requests.close(ticket)? {
            Claim::Waiting { partition, task, serial } => {
                self.shared.journal_room.end_wait(ticket);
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
            Claim::Cut { reading, .. } | Claim::Reading(reading) => {
                self.shared.units.end_reading(reading);
                None
            }
            Claim::Cutting { reading, pager, .. } => {
                self.shared.agenda.free(pager.finish().1);
                self.shared.units.end_reading(reading);
                self.drop_snapshot(ticket);
                None
            }
            Claim::Listing { .. } => {
                self.drop_snapshot(ticket);
                None
            }
            Claim::Grouping(sizes) => {
                self.shared.agenda.free(sizes.into_scrap());
                self.drop_snapshot(ticket);
                None
            }
            Claim::Sifting(_) => {
                self.shared.sieves.remove(&ticket);
                None
            }
            Claim::AwaitingRoom => {
                self.shared.budget.waiters.remove(&ticket);
                None
            }
            Claim::AtDoor { partition, serial } => {
                self.partitions.get_mut(&partition)?.door.remove(serial);
                Some(partition)
            }
            Claim::Staging(staging) => {
                staging.discard(&mut self.shared.units);
                None
            }
            Claim::Drain(unit) => {
                self.shared.units.release_drain(unit);
                None
            }
            Claim::AwaitingVersion { weights } => {
                self.weights.models.get_mut(&weights)?.waiting.remove(&ticket);
                None
            }
            Claim::Publishing { weights } => {
                _ = self.change_model(&weights, |model, _, _| Ok(model.begun.remove(&ticket)));
                None
            }
            Claim::Version { weights, id } => {
                _ = self.change_model(&weights, |model, _, shared| {
                    model.close(ticket, id, failure.is_none(), &mut shared.units);
                    Ok(())
                });
                None
            }
            Claim::Consulting | Claim::CutPending(_) | Claim::CommitPending(_) | Claim::Postponed(_) => None,
        }
    }

    fn drop_snapshot(&mut self, ticket: Ticket) {
        self.shared.snapshots.0.remove(&ticket).into_iter().for_each(|it| self.shared.agenda.free(it.into_scrap()));
    }
}
