//! Puts, appends and links.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use headrace_protocol::messages::{Consumer, Limit, PUBLIC_PARTITION, Publish, Published, RequestBody, WrittenColumn};
use headrace_protocol::{Result, RowId, Ticket, ensure};

use super::routing::{Routed, reply};
use crate::consume::State;
use crate::ledger::{Ledger, in_partition};
use crate::open_requests::Claim;
use crate::partition::{Demand, PARTITION_BYTES, Partition};
use crate::rows::{Picked, Scarce, Shortage, list_rows};

impl Ledger {
    pub(super) fn route_writing(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        let RequestBody::Publish(publish) = request else { return Continue(request) };
        // Nobody is let in between the end of its hold on room and its use of that.
        let admission = publish.admission.map(|request| Ticket { request, ..ticket });
        let admission = admission.filter(|&it| matches!(self.shared.open_requests.get(it), Some(Claim::AtDoor { .. })));
        let admitted_to = admission.and_then(|ticket| self.end_claim(ticket, None));
        let published = self.publish(ticket.connection, &publish);
        admitted_to.into_iter().for_each(|name| self.settle(&name));
        if let Some(lease) = publish.lease.filter(|_| publish.acknowledges && published.is_ok()) {
            self.end_rows(lease.number, &publish.rows.ids, State::Acknowledged);
        }
        Break(reply(published))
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
        for field in publish.fields() {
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
        let (name, link) = (&publish.partition, publish.link.as_ref());
        check_alone(publish)?;
        publish.lease.into_iter().try_for_each(|lease| self.shared.leases.check_change(lease, &publish.rows.ids))?;
        self.shared.units.check_sealable(publish)?;
        if publish.row_count == 0 {
            return Ok(Published::default());
        }
        let (sources, linked) =
            link.map(|it| self.copy_cells(it, publish.row_count as usize)).transpose()?.unwrap_or_default();
        let table = self.table(name);
        let plan = table.plan(publish, linked, &self.shared.history).map_err(in_partition(name))?;
        self.check_untethered(name, plan.targets.iter().flatten().copied())?;
        self.shared.settings.check_room(self.shared.row_count, plan.new_rows)?;
        if table.limit != Limit::default() {
            let linked = link.filter(|link| link.partition != *name).map_or(0, |_| table.bytes_new_in(&plan.linked));
            let demand = Demand { rows: plan.new_rows, bytes: publish.total_bytes() + linked };
            demand.check_can_fit(table.limit).map_err(in_partition(name))?;
            self.partitions[name].door.check(demand, publish.admission.is_some(), table)?;
        }
        let growth = table.growth(&plan) + if self.existing(name).is_ok() { 0 } else { PARTITION_BYTES };
        self.shared.budget.check_disk()?;
        self.shared.budget.make_room_for(growth);
        if let Err(refusal) = self.shared.budget.check_growth(growth, plan.new_rows > 0) {
            if self.finish_expiries() {
                return self.write_rows(connection, publish);
            }
            let (capacity, put_rows) = (self.shared.budget.capacity_for_new_rows(), publish.row_count);
            self.note_shortage(name, Shortage { scarce: Scarce::Controller, capacity, put_rows, put_bytes: growth });
            return Err(refusal);
        }
        let may_be_held = plan.new_rows == 0 && publish.fields().next().is_some();

        link.into_iter().for_each(|link| self.note_linked(link, &sources, &plan.linked));
        let (partition, shared) = self.establish(name)?;
        shared.row_count += plan.new_rows;
        shared.units.seal(publish);
        partition.blocked_ms.take_if(|_| may_be_held);
        partition.preserve(plan.targets.iter().flatten(), shared);
        let ids = partition.table.apply(
            plan,
            &mut HashMap::new(),
            &mut shared.history,
            &mut shared.units,
            shared.open_requests.now_ms,
        );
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
        task.into_iter().for_each(|task| partition.note_writer(&task, publish.fields()));
    }
}

/// All that does not depend on the stored state, and that a checkpoint's rows are spared.
fn check_alone(publish: &Publish) -> Result<()> {
    publish.check()?;
    WrittenColumn::check_shares(&publish.columns, |_| None)?;
    let is_plain = |column: &WrittenColumn| column.unfinished.is_empty() && column.tethers.is_empty();
    ensure!(
        publish.columns.iter().all(is_plain),
        InvalidInput,
        "only a checkpoint brings unfinished or tethered cells"
    );
    if let Some(link) = publish.link.as_ref().filter(|link| link.is_tethered) {
        ensure!(link.partition == PUBLIC_PARTITION, InvalidInput, "cells can be tethered only to public keys");
        ensure!(publish.partition != PUBLIC_PARTITION, InvalidInput, "a public key cannot be linked to another");
    }
    Ok(())
}
