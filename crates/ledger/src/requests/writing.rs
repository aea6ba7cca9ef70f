//! Puts, and their waits for room.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use headrace_protocol::messages::{Consumer, Publish, Published, RequestBody};
use headrace_protocol::{Result, RowId, Ticket};

use super::routing::{Routed, reply};
use crate::ledger::{Ledger, in_partition};
use crate::open_requests::Claim;
use crate::partition::{PARTITION_BYTES, Partition};
use crate::rows::{Picked, Shortage, list_rows};

impl Ledger {
    pub(super) fn route_writing(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            Publish(publish) => reply(self.publish(ticket.connection, &publish)),
            AwaitRoom(request) => {
                self.shared.open_requests.open(ticket, Claim::AwaitingRoom, Some(request.timeout_ms));
                self.shared.budget.add_waiter(ticket, request.bytes);
                None
            }
            Crowded(put) => {
                // With a journal, all cells are on disk.
                let room = |[memory, disk]: [u64; 2]| {
                    disk.saturating_add(if self.shared.touched.is_some() { 0 } else { memory })
                };
                let budgets = self.shared.units.total_budgets().filter(|_| self.shared.units.elastic.is_empty());
                let capacity = budgets.map_or(u64::MAX, room);
                let shortage = Shortage { is_of_controller: false, capacity, put_rows: put.rows, put_bytes: put.bytes };
                self.note_shortage(&put.partition, shortage);
                None
            }
            other => return Continue(other),
        })
    }

    fn publish(&mut self, connection: u64, publish: &Publish) -> Result<Published> {
        let author = self.author(connection, publish);
        let created_before = self.partitions.get(&publish.partition).map_or(0, Partition::created_rows);
        let mut published = self.write_rows(connection, publish)?;
        let Some(partition) = self.partitions.get_mut(&publish.partition) else { return Ok(published) };
        if publish.collects_voided {
            partition.table.voided.hand_over(&partition.table.fields, &mut published);
        }
        if publish.row_count == 0 {
            return Ok(published);
        }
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
        self.shared.budget.check_disk()?;
        self.shared.budget.make_room_for(growth);
        if let Err(refusal) = self.shared.budget.check_growth(growth, plan.new_rows > 0) {
            let (capacity, put_rows) = (self.shared.budget.capacity_for_new_rows(), publish.row_count);
            self.note_shortage(name, Shortage { is_of_controller: true, capacity, put_rows, put_bytes: growth });
            return Err(refusal);
        }
        let may_be_held = plan.new_rows == 0 && !publish.columns.is_empty();

        let (partition, shared) = self.establish(name)?;
        shared.row_count += plan.new_rows;
        shared.units.seal(publish);
        let ids = partition.table.apply(plan, &mut shared.history, &mut shared.units, shared.open_requests.now_ms);
        partition.note_written(&ids, !publish.tags.is_empty() || !publish.groups.is_empty(), shared);
        let mut published = Published::default();
        if publish.describe {
            published.rows = list_rows(&partition.table, &ids, &shared.history);
            published.fields =
                Picked::new(&partition.table, &ids).common_fields().into_iter().map(Into::into).collect();
        }
        if may_be_held {
            self.note_writer(connection, publish, ids[0]);
        }
        self.settle(name);
        Ok(published)
    }

    /// A task may also write once it has acknowledged its batch, or through another client.
    fn note_writer(&mut self, connection: u64, publish: &Publish, row: RowId) {
        let Some(partition) = self.partitions.get_mut(&publish.partition) else { return };
        let task = match (self.shared.lease_behind(connection, publish.lease, row), publish.lease) {
            (Some(lease), _) => Some(lease.task.clone()),
            (None, Some(_)) => {
                let role = self.roles.of(connection).filter(|role| role.partition == partition.name);
                let has_had_row = |task: &String| partition.tasks.get(task).is_some_and(|it| it.marks.has(row));
                role.map(|role| role.task.clone()).filter(has_had_row)
            }
            (None, None) => {
                let mut holders = partition.tasks.iter().filter(|(_, task)| task.marks.leased.contains(row));
                holders.next().filter(|_| holders.next().is_none()).map(|(name, _)| name.clone())
            }
        };
        task.into_iter().for_each(|task| partition.note_writer(&task, &publish.columns));
    }

    fn note_shortage(&mut self, name: &str, shortage: Shortage) {
        self.partitions.get_mut(name).into_iter().for_each(|partition| partition.table.shortage = Some(shortage));
        self.settle(name);
    }
}
