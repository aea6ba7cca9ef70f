//! Turns the ledger's changes into entries, and entries into a ledger again.
//!
//! Left out is what no call has been told: waits, readings, cuts and loads that are under way, statistics, and where a
//! seeded order has got to.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use headrace_protocol::limits::{CONSUMERS_PER_SPLIT_MAX, ROWS_PER_CALL_MAX};
use headrace_protocol::messages::journal::{Common, Entry, Lineage, OpenFetch};
use headrace_protocol::{Result, Ticket};

use crate::history::History;
use crate::ledger::in_partition;
use crate::open_requests::Claim;
use crate::partition::Replayed;
use crate::rows::Unpacker;
use crate::sets::malformed;
use crate::settings::Settings;
use crate::units::Units;
use crate::{Allowance, Ledger};

/// Clients have seen serial numbers that no entry records, though never this many.
const SERIAL_GAP: u64 = 1 << 36;
/// Leaves counters room that no run can use up.
const COUNTER_MAX: u64 = 1 << 62;
const CLOCK_PERIOD_MS: u64 = 1000;

impl Ledger {
    /// Has the entries say everything from the next one on, so that those before it are not needed once that
    /// [is over](Self::is_restating). A new ledger begins its journal this way.
    pub fn restate(&mut self) {
        let kept = self.partitions.values_mut().filter(|partition| partition.is_worth_keeping());
        let mut kept = Vec::from_iter(kept);
        kept.sort_by_key(|partition| partition.birth);
        self.written.restating = kept.into_iter().map(|it| (it.name.clone(), it.restate())).collect();
        self.written.common = None;
        self.shared.touched.get_or_insert_default().extend(self.partitions.keys().cloned());
        self.shared.leases.restate();
        let requests = &mut self.shared.open_requests;
        let fetches = requests.claims().filter(|(_, claim)| matches!(claim, Claim::Fetched { .. }));
        let fetches = Vec::from_iter(fetches.map(|(ticket, _)| ticket));
        requests.changed_fetches.get_or_insert_default().extend(fetches);
    }

    pub fn is_restating(&self) -> bool {
        !self.written.restating.is_empty()
    }

    /// If not, all that the ledger could show is in the entries that were taken.
    pub fn may_have_changed(&self) -> bool {
        let shared = &self.shared;
        shared.touched.as_ref().is_some_and(|touched| !touched.is_empty())
            || shared.open_requests.changed_fetches.as_ref().is_some_and(|changed| !changed.is_empty())
            || shared.leases.have_changed()
            || shared.units.has_lineage_changed()
            || self.written.common.as_ref() != Some(&self.common_in_brief())
    }

    /// What it takes of its budget, which goes with the length of a restatement.
    pub fn footprint(&self) -> u64 {
        self.shared.budget.used
    }

    pub fn now_ms(&self) -> u64 {
        self.shared.open_requests.now_ms
    }

    /// What has changed since the last call, and whether that is worth an entry, which the counters alone are not.
    /// About `room` bytes of it go to a restatement.
    pub fn take_entry(&mut self, room: usize) -> (Entry, bool) {
        let (common, mut entry) = (self.common_in_brief(), Entry::default());
        entry.units = self.shared.units.take_lineage(self.written.common.is_none());
        if self.written.common.replace(common.clone()).as_ref() != Some(&common) {
            let (ancestors, state) = (self.shared.history.ancestors.clone(), self.shared.host.unclaimed_state.clone());
            entry.common = Some(Common { ancestors, unclaimed_sampler_state: state, ..common });
        }
        self.write_partitions(&mut entry, room);
        self.write_fetches(&mut entry);
        self.shared.leases.write_changes(&mut entry);
        let has_news = entry != Entry { last_lease: entry.last_lease, ..Entry::default() } || self.is_clock_news();
        let (now_ms, next_row, last_serial) = (self.now_ms(), self.shared.history.next_row, self.shared.last_serial);
        if has_news {
            self.written.now_ms = now_ms;
        }
        (Entry { now_ms, next_row, last_serial, ..entry }, has_news)
    }

    /// A recovery goes on from the clock of the last entry, so rows that are to expire would grow younger with each.
    fn is_clock_news(&self) -> bool {
        let is_behind = self.now_ms().saturating_sub(self.written.now_ms) >= CLOCK_PERIOD_MS;
        is_behind && !self.shared.shortlists.expiries.is_empty() && self.shared.budget.disk_shortage.is_none()
    }

    /// Without the parts that can be long, and that change only together with others.
    fn common_in_brief(&self) -> Common {
        let (settings, history) = (&self.shared.settings, &self.shared.history);
        Common {
            issuer: history.issuer,
            ancestors: BTreeMap::new(),
            has_loaded_checkpoint: history.has_loaded_checkpoint,
            sampler: settings.sampler,
            is_sampler_configured: settings.is_sampler_configured,
            is_polling: settings.is_polling,
            fetch_timeout_ms: settings.fetch_timeout_ms,
            reserved_rows: settings.reserved_rows,
            rows_max: settings.rows_max,
            settings_owner: settings.owner,
            sampler_host: self.shared.host.connection,
            unclaimed_sampler_state: self.shared.host.unclaimed_state.as_ref().map(|_| Vec::new()),
        }
    }

    fn write_partitions(&mut self, entry: &mut Entry, mut room: usize) {
        for name in self.shared.touched.replace(BTreeSet::new()).unwrap_or_default() {
            match self.partitions.get_mut(&name).filter(|partition| partition.is_worth_keeping()) {
                Some(partition) => {
                    entry.partitions.extend(partition.take_entry(None, &mut 0));
                    self.written.partitions.insert(name);
                }
                None => entry.removed_partitions.extend(self.written.partitions.take(&name)),
            }
        }
        while room > 0
            && let Some((name, left)) = self.written.restating.front_mut()
        {
            let partition = self.partitions.get_mut(name).filter(|it| it.is_worth_keeping() && !left.is_done());
            match partition {
                Some(partition) => entry.partitions.extend(partition.take_entry(Some(left), &mut room)),
                None => _ = self.written.restating.pop_front(),
            }
        }
    }

    fn write_fetches(&mut self, entry: &mut Entry) {
        for ticket in self.shared.open_requests.changed_fetches.replace(BTreeSet::new()).unwrap_or_default() {
            let ended = OpenFetch { session: ticket.connection, request: ticket.request, ..OpenFetch::default() };
            entry.fetches.push(match self.shared.open_requests.get(ticket) {
                Some(Claim::Fetched { partition, task, rows }) => {
                    OpenFetch { partition: partition.clone(), task: task.clone(), rows: rows.clone(), ..ended }
                }
                _ => ended,
            });
        }
    }
}

/// A ledger whose entries are being replayed, from the start of a restatement on.
pub struct Recovery {
    ledger: Ledger,
    common: Option<Common>,
    lineage: Lineage,
    partitions: BTreeMap<String, Replayed>,
    fetches: BTreeMap<Ticket, OpenFetch>,
    unpacker: Unpacker,
}

impl Recovery {
    /// As for [`Ledger::new`], which is what comes of no entries.
    pub fn new(issuer: u64, allowance: Allowance) -> Self {
        let (common, lineage, partitions, fetches, unpacker) = Default::default();
        Self { ledger: Ledger::new(issuer, allowance), common, lineage, partitions, fetches, unpacker }
    }

    /// Its sessions are left to the caller.
    pub fn replay(&mut self, mut entry: Entry) -> Result<()> {
        if [entry.now_ms, entry.next_row, entry.last_serial, entry.last_lease].iter().any(|&it| it > COUNTER_MAX) {
            return Err(malformed("a counter"));
        }
        let shared = &mut self.ledger.shared;
        shared.leases.replay(&mut entry)?;
        (shared.open_requests.now_ms, shared.history.next_row) = (entry.now_ms, entry.next_row);
        shared.last_serial = entry.last_serial;
        self.common = entry.common.or(self.common.take());
        if self.common.is_none() {
            return Err(malformed("the first entry"));
        }
        self.lineage.keepers.extend(entry.units.into_iter().flat_map(|lineage| lineage.keepers));
        entry.removed_partitions.iter().for_each(|name| _ = self.partitions.remove(name));
        for partition in entry.partitions {
            let name = partition.name.clone();
            if !self.partitions.contains_key(&name) {
                self.partitions.insert(name.clone(), Replayed::default());
            }
            let replayed = self.partitions.get_mut(&name).expect("it is there by now");
            replayed.replay(partition, &mut self.unpacker).map_err(in_partition(&name))?;
        }
        for fetch in entry.fetches {
            let ticket = Ticket { connection: fetch.session, request: fetch.request };
            _ = if fetch.rows.is_empty() { self.fetches.remove(&ticket) } else { self.fetches.insert(ticket, fetch) };
        }
        Ok(())
    }

    /// All units are [awaited](Ledger::await_unit), and each lease has its whole time again. It is for the caller to
    /// [suspend](Ledger::suspend) the sessions.
    pub fn finish(self) -> Result<Ledger> {
        let Self { mut ledger, common, lineage, partitions, fetches, .. } = self;
        let Some(common) = common else {
            ledger.restate();
            return Ok(ledger);
        };
        ledger.recover_common(common)?;
        let shared = &mut ledger.shared;
        (shared.units, shared.last_serial) = (Units::recover(lineage)?, shared.last_serial + SERIAL_GAP);
        (shared.touched, shared.open_requests.changed_fetches) = (Some(BTreeSet::new()), None);
        let mut copied = HashSet::new();
        for (name, replayed) in partitions {
            let partition = replayed.finish(name.clone(), &mut copied, shared).map_err(in_partition(&name))?;
            ledger.written.partitions.insert(name.clone());
            ledger.unborn.extend((!partition.exists).then(|| name.clone()));
            ledger.partitions.insert(name, partition);
        }
        ledger.partitions.values_mut().for_each(|partition| partition.table.count_owners(&copied, &mut shared.units));
        for (ticket, OpenFetch { partition, task, rows, .. }) in fetches {
            shared.open_requests.open(ticket, Claim::Fetched { partition, task, rows }, None);
        }
        shared.open_requests.changed_fetches = Some(BTreeSet::new());
        ledger.recover_leases()?;
        for name in Vec::from_iter(ledger.partitions.keys().cloned()) {
            let partition = &mut ledger.partitions[&name];
            partition.tasks.values_mut().for_each(|task| task.finish_recovery(&partition.table));
            ledger.partitions[&name].settle(&mut ledger.shared);
        }
        // What was stored is not refused for the want of units that have yet to come back.
        ledger.shared.budget.make_room_for(ledger.shared.budget.used * 5 / 6);
        Ok(ledger)
    }
}

impl Ledger {
    fn recover_common(&mut self, common: Common) -> Result<()> {
        let Common { issuer, ancestors, has_loaded_checkpoint, sampler, is_sampler_configured, is_polling, .. } =
            common;
        let Common { fetch_timeout_ms, reserved_rows, rows_max, settings_owner: owner, .. } = common;
        if reserved_rows > ROWS_PER_CALL_MAX as u64 || sampler.ranks > CONSUMERS_PER_SPLIT_MAX {
            return Err(malformed("a setting"));
        }
        let shared = &mut self.shared;
        shared.history = History { next_row: shared.history.next_row, issuer, ancestors, has_loaded_checkpoint };
        shared.settings =
            Settings { owner, sampler, is_sampler_configured, is_polling, fetch_timeout_ms, reserved_rows, rows_max };
        (shared.host.connection, shared.host.unclaimed_state) = (common.sampler_host, common.unclaimed_sampler_state);
        Ok(())
    }

    fn recover_leases(&mut self) -> Result<()> {
        for (number, lease) in self.shared.leases.open() {
            let is_known = number < self.shared.leases.next_number();
            if !is_known || self.shared.open_requests.get(lease.ticket).is_some() {
                return Err(malformed("a lease"));
            }
            self.shared.open_requests.open(lease.ticket, Claim::Lease(number), lease.terms.lease_ms);
            let partition =
                self.partitions.get_mut(&lease.partition).filter(|it| it.exists && number >= it.first_lease);
            partition.and_then(|it| it.tasks.get_mut(&lease.task)).map_or(Ok(()), |task| task.regain(number, lease))?;
        }
        Ok(())
    }
}
