//! A checkpoint's rows are staged out of sight, and then replace all state in one step.

use std::collections::{BTreeMap, HashSet};

use headrace_protocol::limits::{FIELDS_PER_PARTITION_MAX, ROWS_PER_CALL_MAX, check_name};
use headrace_protocol::messages::{Chunk, Commit, Done, Publish, Rows, SamplerKind, SavedPartition, SavedState, Stage};
use headrace_protocol::{Error, Result, Ticket, ensure, error, size};

use super::integers::make_exact;
use crate::Ledger;
use crate::open_requests::Claim;
use crate::partition::Partition;
use crate::rows::{Row, Table};
use crate::sampling::{Item, Samples};
use crate::shared::Shared;
use crate::statistics::Census;
use crate::units::Units;

/// Leaves the counter room that no run can use up.
const NEXT_ROW_MAX: u64 = 1 << 62;

#[derive(Default)]
pub struct Staging {
    tables: BTreeMap<String, Table>,
    /// Of all the tables.
    footprint: u64,
}

fn ended() -> Error {
    error!(NotFound, "the load has ended")
}

impl Staging {
    pub fn discard(self, units: &mut Units) {
        self.tables.into_values().for_each(|table| table.discard(units));
    }

    fn add(&mut self, Stage { chunk, stripes, .. }: Stage, shared: &mut Shared) -> Result<()> {
        let Chunk { partition, rows, put_positions, put_sizes, columns } = chunk;
        rows.check()?;
        ensure!([put_positions.len(), put_sizes.len()] == [rows.ids.len(); 2], CorruptData, "a chunk is malformed");
        let (by_id, tags, groups) = (Rows::by_id(rows.ids.clone(), 0), make_exact(&rows.tags)?, rows.groups.clone());
        let publish = Publish { stripes, ..Publish::new(&partition, Some(by_id), Some(tags), Some(groups), columns)? };
        publish.check()?;

        let table = self.tables.entry(partition).or_default();
        self.footprint -= table.footprint;
        for (((&id, key), position), size) in
            rows.ids.iter().zip(rows.optional_keys()?).zip(put_positions).zip(put_sizes)
        {
            let is_sound =
                position < size && table.insert(id, Row::new(key, shared.open_requests.now_ms, position, size));
            ensure!(is_sound, CorruptData, "row {id} is malformed, or it or its key is stored twice");
        }
        let plan = table.plan(&publish, &shared.history)?;
        shared.units.check_sealable(&publish)?;
        shared.units.seal(&publish);
        table.apply(plan, shared);
        self.footprint += table.footprint;
        let capacity = shared.budget.capacity;
        ensure!(
            self.footprint <= capacity,
            StoreFull,
            "its keys, tags and bookkeeping exceed the controller's {}; raise `controller_memory`",
            size::display(capacity)
        );
        Ok(())
    }

    fn check(&mut self, saved: &SavedState, shared: &Shared) -> Result<()> {
        let names: HashSet<_> = saved.partitions.iter().map(|partition| &partition.name).collect();
        let is_sound = saved.next_row <= NEXT_ROW_MAX
            && names.len() == saved.partitions.len()
            && self.tables.keys().all(|name| names.contains(name))
            && saved.partitions.iter().all(|partition| {
                let reserved = partition.reserved_end.checked_sub(partition.reserved_start);
                let last = self.tables.get(&partition.name).and_then(|table| table.ids.max());
                reserved.is_some_and(|count| count <= ROWS_PER_CALL_MAX as u64)
                    && last.is_none_or(|last| last < saved.next_row)
                    && partition.fields.len() <= FIELDS_PER_PARTITION_MAX
            });
        ensure!(is_sound, CorruptData, "the checkpoint's saved do not match its rows");
        names.into_iter().try_for_each(|name| check_name("partition", name))?;
        shared.settings.check_room(0, self.tables.values().map(|table| table.rows.len() as u64).sum())?;
        let is_whole = self.tables.values_mut().all(|table| table.note_losses(&shared.units, None).is_empty());
        ensure!(is_whole, Unavailable, "a storage unit was lost during the load");
        Ok(())
    }
}

impl Ledger {
    pub(crate) fn begin_load(&mut self, ticket: Ticket) -> Result<()> {
        self.shared.open_requests.open(ticket, Claim::Staging(Staging::default()), None);
        Ok(())
    }

    pub(crate) fn stage(&mut self, ticket: Ticket, stage: Stage) -> Result<()> {
        let staging = self.with_staging(ticket, |staging, shared| staging.add(stage, shared))?;
        self.shared.open_requests.open(ticket, Claim::Staging(staging), None);
        Ok(())
    }

    /// A hosted sampler gets its state first, so that nothing has changed if it refuses that.
    pub(crate) fn request_commit(&mut self, ticket: Ticket, commit: Commit) -> Result<()> {
        match commit.saved.sampler_state.clone().filter(|_| self.shared.host.connection.is_some()) {
            Some(state) => {
                self.shared.open_requests.open(ticket, Claim::CommitPending(commit), None);
                self.shared.host.schedule(Item::LoadState(Some(ticket), state));
            }
            None => {
                self.commit(ticket.connection, commit)?;
                self.shared.open_requests.answer(ticket, Done {});
            }
        }
        Ok(())
    }

    pub(crate) fn commit(&mut self, connection: u64, Commit { load, saved, issuer, keep_cells }: Commit) -> Result<()> {
        let ticket = Ticket { connection, request: load };
        let Staging { mut tables, .. } = self.with_staging(ticket, |staging, shared| staging.check(&saved, shared))?;
        if keep_cells {
            self.hand_over_cells(&mut tables, &saved);
        }
        let leases = self
            .shared
            .open_requests
            .claims()
            .filter(|(_, claim)| matches!(claim, Claim::Lease(_) | Claim::Fetched { .. }));
        for ticket in leases.map(|(ticket, _)| ticket).collect::<Vec<_>>() {
            self.shared.open_requests.close(ticket);
        }
        self.shared.leases.outdate_all();
        for partition in self.partitions.values_mut() {
            // Otherwise a hosted sampler would keep batches of rows that are gone.
            if partition.exists && saved.sampler_state.is_none() {
                self.shared.host.schedule(Item::Forget(partition.name.clone()));
            }
            partition.wipe(&mut self.shared);
        }

        let history = &mut self.shared.history;
        (history.issuer, history.ancestors, history.has_loaded_checkpoint) = (issuer, saved.issuers, true);
        history.next_row = history.next_row.max(saved.next_row);
        self.shared.host.note_load(saved.sampler_state);
        for saved in saved.partitions {
            let table = tables.remove(&saved.name).unwrap_or_default();
            let next_row = self.shared.history.next_row;
            let (partition, shared) = self.establish(&saved.name)?;
            // The saved state says how many ids it reserves.
            shared.history.next_row = next_row;
            partition.restore(table, saved, shared);
        }
        for name in self.partitions.keys().cloned().collect::<Vec<_>>() {
            self.track_expiry(&name);
            self.settle(&name);
        }
        Ok(())
    }

    /// Takes the staging out of the open requests. If `step` fails, the load ends.
    fn with_staging(
        &mut self,
        ticket: Ticket,
        step: impl FnOnce(&mut Staging, &mut Shared) -> Result<()>,
    ) -> Result<Staging> {
        let Some(Claim::Staging(staging)) = self.shared.open_requests.get_mut(ticket) else { return Err(ended()) };
        let mut staging = std::mem::take(staging);
        self.shared.open_requests.close(ticket);
        match step(&mut staging, &mut self.shared) {
            Ok(()) => Ok(staging),
            Err(failure) => {
                staging.discard(&mut self.shared.units);
                Err(failure)
            }
        }
    }

    /// A stored row with a staged row's id is the same row only if one issuer vouches for both.
    fn hand_over_cells(&mut self, tables: &mut BTreeMap<String, Table>, saved: &SavedState) {
        let history = &self.shared.history;
        let is_same =
            |id| saved.issuers.iter().any(|(&issuer, &end)| id < end && issuer != 0 && history.accepts(issuer, id));
        for (name, table) in tables {
            let Some(stored) = self.partitions.get_mut(name) else { continue };
            let bare = table.rows.iter().filter(|(id, row)| row.cells().is_empty() && is_same(**id));
            bare.map(|(&id, _)| id)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|id| table.adopt_cells(id, &mut stored.table));
            table.note_losses(&self.shared.units, None);
        }
    }
}

impl Partition {
    fn restore(&mut self, mut table: Table, mut saved: SavedPartition, shared: &mut Shared) {
        table.restore_fields(&saved.fields);
        // The ids that were reserved may have been given to rows since the save, so as many new ones take their place.
        let start = shared.history.next_row;
        shared.history.next_row += saved.reserved_end - saved.reserved_start;
        (table.reserved, table.is_sealed) = (start..shared.history.next_row, saved.is_sealed);
        shared.row_count += table.rows.len() as u64;
        for task in &saved.tasks {
            self.tasks.entry(task.name.clone()).or_default().marks.restore(task, &table);
        }
        // Rows that are held for a rank which this sampler does not have would never be fetched.
        let sampler = shared.settings.sampler;
        let ranks = if sampler.kind() == SamplerKind::Balanced { sampler.ranks } else { 0 };
        saved.samples.retain(|sample| sample.promised_to.is_none() || (sample.rank as u64) < ranks);
        (self.samples, self.lifetime) = (Samples::restore(saved.samples), saved.lifetime);
        for (task, rows) in self.samples.promises() {
            let marks = &mut self.tasks.entry(task.clone()).or_default().marks;
            let held: Vec<_> = rows.iter().filter(|&&row| table.ids.contains(row) && !marks.has(row)).collect();
            marks.leased.extend(held);
        }
        self.tasks.values_mut().for_each(|task| task.rebuild_queues(&table));
        saved
            .tasks
            .iter()
            .for_each(|task| self.tasks.entry(task.name.clone()).or_default().restore_draws(task, &table));
        (self.census, self.table) = (Census::of(&table, &shared.units), table);
        // A batch that was saved as acknowledged may have been the last use of its rows.
        self.clear_all_finished(shared);
    }
}
