//! The requests that take rows and end leases.

use headrace_protocol::limits::check_name;
use headrace_protocol::messages::{Crowded, LeaseId, ListSetAside, RowList, Take};
use headrace_protocol::{Result, Ticket, ensure};

use super::leases::State;
use super::queue::{Rule, Waiter, Want};
use crate::Ledger;
use crate::open_requests::Claim;
use crate::partition::Partition;
use crate::rows::list_rows;

impl Ledger {
    pub(crate) fn take(&mut self, ticket: Ticket, take: Take) -> Result<()> {
        take.check()?;
        let (rule, wanted, limit) = (Rule::of_take(&take)?, take.rows_min(), self.shared.settings.rows_max);
        ensure!(wanted <= limit, InvalidInput, "a take of {wanted} rows from a store that holds at most {limit}");
        let (name, task, timeout_ms) = (take.partition.clone(), take.task.clone(), take.timeout_ms);
        if let Some(seat) = take.seat {
            let (Partition { tasks, table, .. }, _) = self.open(&name)?;
            let task = tasks.entry(task.clone()).or_default();
            task.admit(seat, [take.row_count, take.tokens_max, take.group_size], &rule.fields, table)?;
            task.split.iter_mut().for_each(|split| split.note_asker(seat, (ticket.connection, take.stream)));
        }
        self.enqueue(&name, task, rule, Waiter { ticket, timeout_ms, want: Want::Take(take) })?;
        if timeout_ms == 0 && self.is_waiting(ticket) {
            self.expire(ticket);
        }
        Ok(())
    }

    pub(crate) fn enqueue(&mut self, name: &str, task: String, rule: Rule, waiter: Waiter) -> Result<()> {
        self.roles.note(waiter.ticket.connection, name, &task);
        let (partition, shared) = self.open(name)?;
        let serial = shared.serial();
        let claim = Claim::Waiting { partition: name.into(), task: task.clone(), serial };
        shared.open_requests.open(waiter.ticket, claim, Some(waiter.timeout_ms));
        let task = partition.tasks.entry(task).or_default();
        task.tally.note_request(waiter.want.rows_min(), shared.open_requests.now_ms);
        if task.enqueue(rule, serial, waiter, &partition.table) {
            partition.drop_idle_queues();
        }
        self.settle(name);
        Ok(())
    }

    pub(crate) fn is_waiting(&self, ticket: Ticket) -> bool {
        matches!(self.shared.open_requests.get(ticket), Some(Claim::Waiting { .. }))
    }

    pub(crate) fn acknowledge(&mut self, id: LeaseId) -> Result<()> {
        self.shared.leases.check(id)?;
        if let Some(lease) = self.shared.leases.end(id.number, State::Acknowledged) {
            self.shared.open_requests.close(lease.ticket);
            self.partitions
                .get_mut(&lease.partition)
                .into_iter()
                .for_each(|it| it.acknowledge(&lease, &mut self.shared));
            self.settle(&lease.partition);
        }
        Ok(())
    }

    pub(crate) fn note_crowded(&mut self, put: Crowded) {
        let name = put.partition.clone();
        self.partitions.get_mut(&name).into_iter().zip([put]).for_each(|(it, put)| it.table.crowded = Some(put));
        self.settle(&name);
    }

    pub(crate) fn list_set_aside(&mut self, request: &ListSetAside) -> Result<RowList> {
        check_name("task", &request.task)?;
        let (Partition { tasks, table, version, .. }, shared) = self.open(&request.partition)?;
        let mut rows = Vec::new();
        if let Some(task) = tasks.get_mut(&request.task) {
            rows.extend(&task.marks.set_aside);
            if request.retry {
                task.marks.set_aside.clear();
                task.reconsider(&rows, false, table);
                *version = shared.serial();
            }
        }
        let listed = list_rows(table, &rows, shared);
        self.settle(&request.partition);
        Ok(listed)
    }
}
