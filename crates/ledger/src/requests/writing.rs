//! Puts, and their waits for room.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use headrace_protocol::messages::{Consumer, Crowded, Publish, Published, RequestBody};
use headrace_protocol::{Result, Ticket};

use super::routing::{Routed, reply};
use crate::ledger::{Ledger, in_partition};
use crate::open_requests::Claim;
use crate::partition::{PARTITION_BYTES, Partition};
use crate::rows::{Picked, list_rows};

impl Ledger {
    pub(super) fn route_writing(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            Publish(publish) => reply(self.publish_for(ticket.connection, &publish)),
            AwaitRoom(request) => {
                self.shared.open_requests.open(ticket, Claim::AwaitingRoom, Some(request.timeout_ms));
                self.shared.budget.add_waiter(ticket, request.bytes);
                None
            }
            Crowded(put) => {
                self.note_crowded(put);
                None
            }
            other => return Continue(other),
        })
    }

    fn publish_for(&mut self, connection: u64, publish: &Publish) -> Result<Published> {
        let author = self.author(connection, publish);
        let created_before = self.partitions.get(&publish.partition).map_or(0, Partition::created_rows);
        let published = self.publish(connection, publish)?;
        let Some(partition) = self.partitions.get_mut(&publish.partition).filter(|_| publish.row_count > 0) else {
            return Ok(published);
        };
        if partition.created_rows() > created_before {
            partition.authors.of_rows.clone_from(&author);
        }
        let authors = &mut partition.authors.of_fields;
        for field in publish.columns.iter().map(|column| &column.field) {
            match &author {
                Some(author) if authors.get(field) == Some(author) => {}
                Some(author) => _ = authors.insert(field.clone(), Arc::clone(author)),
                None => _ = authors.remove(field),
            }
        }
        Ok(published)
    }

    /// One connection may serve several tasks, so a lease on the written rows says more than its last request.
    fn author(&self, connection: u64, publish: &Publish) -> Option<Arc<Consumer>> {
        let role = self.roles.of(connection)?;
        let holder = publish.rows.ids.first().and_then(|&row| self.shared.lease_behind(connection, publish.lease, row));
        Some(match holder {
            Some(lease) if lease.task != role.task || lease.partition != role.partition => {
                Arc::new(Consumer { partition: lease.partition.clone(), task: lease.task.clone() })
            }
            _ => Arc::clone(role),
        })
    }

    fn publish(&mut self, connection: u64, publish: &Publish) -> Result<Published> {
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
        let ids = partition.table.apply(plan, &mut shared.history, &mut shared.units, shared.open_requests.now_ms);
        partition.note_written(&ids, !publish.tags.is_empty() || !publish.groups.is_empty(), shared);
        if may_be_held && let Some(lease) = shared.lease_behind(connection, publish.lease, ids[0]) {
            partition.note_writer(&lease.task, &publish.columns);
        }
        let mut published = Published::default();
        if publish.describe {
            published.rows = list_rows(&partition.table, &ids, &shared.history);
            published.fields =
                Picked::new(&partition.table, &ids).common_fields().into_iter().map(Into::into).collect();
        }
        self.settle(name);
        Ok(published)
    }

    fn note_crowded(&mut self, put: Crowded) {
        let name = put.partition.clone();
        self.partitions.get_mut(&name).into_iter().zip([put]).for_each(|(it, put)| it.table.crowded = Some(put));
        self.settle(&name);
    }
}
