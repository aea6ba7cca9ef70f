//! The requests that write, read and remove rows.

use std::collections::HashSet;

use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{
    Clear, Groups, List, ListGroups, ListedPartition, Listing, Publish, Published, Resolve, Resolved,
};
use headrace_protocol::{Blobs, Result, RowId, ensure};

use super::{Filter, Picked, list_rows};
use crate::Ledger;
use crate::ledger::in_partition;
use crate::partition::{PARTITION_BYTES, Partition};
use crate::sampling::Item;

impl Ledger {
    pub(crate) fn publish(&mut self, connection: u64, publish: &Publish) -> Result<Published> {
        let mut published = self.write_rows(connection, publish)?;
        if publish.collects_voided
            && let Some(Partition { table, .. }) = self.partitions.get_mut(&publish.partition)
        {
            table.voided.hand_over(&table.fields, &mut published);
        }
        Ok(published)
    }

    /// Applies all of a put, or none of it.
    fn write_rows(&mut self, connection: u64, publish: &Publish) -> Result<Published> {
        publish.check()?;
        let name = &publish.partition;
        publish.lease.into_iter().try_for_each(|lease| self.shared.leases.check_change(lease, &publish.rows.ids))?;
        self.shared.units.check_sealable(publish)?;
        if publish.row_count == 0 {
            return Ok(Published::default());
        }
        let plan = self.table(name).plan(publish, &self.shared.history).map_err(in_partition(name))?;
        self.shared.settings.check_room(self.shared.row_count, plan.new_rows)?;
        let growth = self.table(name).growth(&plan) + if self.existing(name).is_ok() { 0 } else { PARTITION_BYTES };
        self.shared.budget.check_growth(growth, plan.new_rows > 0)?;
        let may_be_held = plan.new_rows == 0 && !publish.columns.is_empty();

        let (partition, shared) = self.establish(name)?;
        shared.row_count += plan.new_rows;
        shared.units.seal(publish);
        let ids = partition.table.apply(plan, shared);
        partition.note_written(&ids, !publish.tags.is_empty() || !publish.groups.is_empty(), shared);
        if may_be_held && let Some(lease) = shared.lease_behind(connection, publish.lease, ids[0]) {
            partition.note_writer(&lease.task, &publish.columns);
        }
        let mut published = Published::default();
        if publish.describe {
            published.rows = list_rows(&partition.table, &ids, shared);
            published.fields =
                Picked::new(&partition.table, &ids).common_fields().into_iter().map(Into::into).collect();
        }
        self.settle(name);
        Ok(published)
    }

    pub(crate) fn resolve(&self, request: &Resolve) -> Result<Resolved> {
        check_batch(request.rows.len(), 0)?;
        let table = self.table(&request.partition);
        let ids = table.require(&request.rows, &self.shared.history);
        ids.and_then(|ids| Picked::new(table, &ids).resolve(request, &self.shared.units))
            .map_err(in_partition(&request.partition))
    }

    pub(crate) fn list(&self, request: &List) -> Result<Listing> {
        let filter = Filter::parse(&request.filter)?;
        let list = |partition: &Partition| {
            let passing = partition.table.rows.values().filter(|row| filter.passes(row.tag()));
            let (keys, tags): (Vec<_>, Vec<_>) =
                passing.filter_map(|row| Some((row.key.as_ref()?.as_bytes(), row.tag()))).unzip();
            ListedPartition { name: partition.name.clone(), keys: Blobs::joining(&keys), tags: Blobs::joining(&tags) }
        };
        let partitions = match &request.partition {
            Some(name) => self.existing(name).into_iter().map(list).collect(),
            None => self.partitions.values().filter(|partition| partition.exists).map(list).collect(),
        };
        Ok(Listing { partitions })
    }

    pub(crate) fn list_groups(&self, request: &ListGroups) -> Result<Groups> {
        ensure!(request.group_size > 0, InvalidInput, "`group_size` must be more than 0");
        let table = self.table(&request.partition);
        let ready = table.ready_in(&request.fields);
        let counted = table.groups.iter().map(|(label, members)| {
            (members.first(), label, members.iter().filter(|&&row| ready.contains(row)).count() as u64)
        });
        let mut incomplete: Vec<_> =
            counted.filter(|&(_, _, count)| count == 0 || count % request.group_size != 0).collect();
        incomplete.sort_unstable();
        let counts = incomplete.iter().map(|&(_, _, count)| count % request.group_size).collect();
        Ok(Groups { labels: incomplete.iter().map(|(_, label, _)| label).collect(), counts })
    }

    pub(crate) fn clear(&mut self, request: &Clear) -> Result<()> {
        let named = request.rows.as_ref().map_or(&[][..], |rows| &rows.ids);
        request.lease.into_iter().try_for_each(|lease| self.shared.leases.check_change(lease, named))?;
        let (table, filter) = (self.table(&request.partition), Filter::parse(&request.filter)?);
        let groups: Option<HashSet<_>> =
            request.groups.as_ref().map(|it| it.iter().map(Iterator::collect)).transpose()?;
        let mut ids: Vec<RowId> = match (&request.rows, &groups) {
            (Some(rows), _) => {
                check_batch(rows.len(), 0)?;
                table.look_up(rows, &self.shared.history)?.into_iter().flatten().collect()
            }
            (None, Some(groups)) => {
                groups.iter().filter_map(|&label| table.groups.get(label)).flatten().copied().collect()
            }
            (None, None) => {
                ensure!(!filter.is_empty(), InvalidInput, "a clear needs keys, groups or a `where` with a condition");
                table.ids.iter().collect()
            }
        };
        if !filter.is_empty() || groups.is_some() {
            let is_among =
                |group: Option<&[u8]>| groups.as_ref().is_none_or(|all| group.is_some_and(|it| all.contains(it)));
            ids.retain(|id| filter.passes(table.rows[id].tag()) && is_among(table.rows[id].group.as_deref()));
        }
        ids.sort_unstable();
        ids.dedup();
        if let Some(partition) = self.partitions.get_mut(&request.partition) {
            partition.remove_rows(&ids, &mut self.shared);
            self.settle(&request.partition);
        }
        Ok(())
    }

    pub(crate) fn remove_partition(&mut self, name: &str) -> Result<()> {
        let (partition, shared) = self.open(name)?;
        partition.wipe(shared);
        shared.host.schedule(Item::Forget(name.into()));
        self.track_expiry(name);
        self.settle(name);
        Ok(())
    }

    pub(crate) fn seal(&mut self, name: &str) -> Result<()> {
        let (partition, shared) = self.establish(name)?;
        partition.table.reserved.start = partition.table.reserved.end;
        (partition.table.is_sealed, partition.version) = (true, shared.serial());
        self.settle(name);
        Ok(())
    }
}
