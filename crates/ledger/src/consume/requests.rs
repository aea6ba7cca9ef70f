//! The requests that take rows and end leases.

use std::collections::HashSet;

use headrace_protocol::limits::check_name;
use headrace_protocol::messages::{ListSetAside, RowList, Take};
use headrace_protocol::{Error, Result, Ticket, ensure, error};
use roaring::RoaringTreemap;

use super::queue::{Queue, Rule, Waiter, Want};
use crate::Ledger;
use crate::desk::Claim;
use crate::partition::Partition;
use crate::rows::{Table, list_rows, show_group};

/// Of fields, and of groups, in an explanation.
const NAMES_SHOWN_MAX: usize = 8;

impl Ledger {
    pub(crate) fn take(&mut self, ticket: Ticket, take: Take) -> Result<()> {
        take.check()?;
        let (rule, wanted, limit) = (Rule::of_take(&take)?, take.rows_min(), self.shared.settings.rows_max);
        ensure!(wanted <= limit, InvalidInput, "a take of {wanted} rows from a store that holds at most {limit}");
        let (name, task, timeout_ms) = (take.partition.clone(), take.task.clone(), take.timeout_ms);
        if let Some(seat) = take.seat {
            let (Partition { tasks, table, .. }, _) = self.open(&name)?;
            tasks.entry(task.clone()).or_default().admit(
                seat,
                [take.row_count, take.tokens_max, take.group_size],
                &rule.fields,
                table,
            )?;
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
        shared.desk.open(waiter.ticket, claim, Some(waiter.timeout_ms));
        let task = partition.tasks.entry(task).or_default();
        task.tally.note_request(waiter.want.rows_min(), shared.desk.now_ms);
        if task.enqueue(rule, serial, waiter, &partition.table) {
            partition.drop_idle_queues();
        }
        self.settle(name);
        Ok(())
    }

    pub(crate) fn is_waiting(&self, ticket: Ticket) -> bool {
        matches!(self.shared.desk.get(ticket), Some(Claim::Waiting { .. }))
    }

    pub(crate) fn acknowledge(&mut self, ticket: Ticket) -> Result<()> {
        match self.shared.desk.get(ticket) {
            Some(Claim::Lease(_)) => {}
            Some(Claim::Revoked(reason)) => return Err(reason.clone()),
            _ => return Err(error!(NotFound, "the batch's lease has ended")),
        }
        if let Some(Claim::Lease(lease)) = self.shared.desk.close(ticket)
            && let Some(partition) = self.partitions.get_mut(&lease.partition)
        {
            partition.acknowledge(&lease, ticket.connection, &mut self.shared);
            self.settle(&lease.partition);
        }
        Ok(())
    }

    /// Ends a lease whose time is up.
    pub(crate) fn revoke(&mut self, ticket: Ticket) {
        let Some(Claim::Lease(lease)) = self.shared.desk.get(ticket) else { return };
        let seconds = lease.terms.lease_ms.unwrap_or(0) as f64 / 1000.0;
        self.release(ticket, true);
        let reason = error!(Deadline, "its lease of {seconds} s has run out, and its rows were taken back");
        self.shared.desk.open(ticket, Claim::Revoked(reason), None);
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

    /// Says why a waiter has not been served.
    pub(crate) fn explain_wait(&mut self, ticket: Ticket) -> Option<Error> {
        let Some(Claim::Waiting { partition: name, task: task_name, serial }) = self.shared.desk.get(ticket) else {
            return None;
        };
        let Partition { exists, table, tasks, .. } = self.partitions.get_mut(name)?;
        let task = tasks.get_mut(task_name)?;
        let had = task.marks.summarize(task_name);
        let unmarked = task.marks.unmarked(table.ids.clone());
        let queue = task.queue_of(*serial)?;
        let Waiter { want, timeout_ms, .. } = &queue.waiters[serial];
        let (wanted, seconds) = (describe_want(want), *timeout_ms as f64 / 1000.0);
        let is_with_sampler = matches!(want, Want::Fetch { is_scheduled: true, .. });
        let ahead = if queue.rule.is_for_fetches { 0 } else { queue.waiters.range(..serial).count() as u64 };

        let mut reasons = vec![match exists {
            true => format!("{} of its {} rows are ready", queue.ready.len(), table.rows.len()),
            false => "nothing has been put in it".into(),
        }];
        let counts = [
            (had.acknowledged, "were consumed by the task"),
            (had.leased, "are held by its consumers"),
            (had.set_aside, "were set aside"),
            (ahead, "earlier takes are ahead of this one"),
        ];
        reasons.extend(counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")));
        reasons.extend(explain_rows(queue, unmarked, table));
        reasons.extend(is_with_sampler.then(|| "the sampler has not answered".into()));
        reasons.extend(table.is_sealed.then(|| "it is sealed".into()));
        let reasons = reasons.join("; ");
        Some(error!(Deadline, "task {task_name:?} waited {seconds} s for {wanted} of partition {name:?}: {reasons}"))
    }
}

fn describe_want(want: &Want) -> String {
    let take = match want {
        Want::Take(take) => take,
        Want::Fetch { fetch, .. } => return format!("{} rows", fetch.row_count),
    };
    let amount =
        take.tokens_max.map_or_else(|| format!("{} rows", take.row_count.unwrap_or(0)), |it| format!("{it} tokens"));
    if take.ranks() > 1 { format!("{} times {amount}", take.ranks()) } else { amount }
}

fn explain_rows(queue: &mut Queue, unmarked: RoaringTreemap, table: &Table) -> Vec<String> {
    let lacking = queue.rule.fields.iter().flat_map(|name| {
        let (ready, lost) = table.fields.get(name).map_or((0, 0), |field| (field.ready.len(), field.lost_cells()));
        let lacking = table.rows.len() as u64 - ready - lost;
        let lost =
            (lost > 0).then(|| format!("{lost} have lost field {name:?} to a storage failure (see `list_lost`)"));
        (lacking > 0).then(|| format!("{lacking} lack field {name:?}")).into_iter().chain(lost)
    });
    let mut reasons: Vec<_> = lacking.take(NAMES_SHOWN_MAX).collect();
    let Some(selection) = &mut queue.selection else { return reasons };

    let (passed, mut incomplete) = selection.survey(table);
    if queue.rule.group_size.is_some() {
        let mut named: HashSet<_> = incomplete.iter().map(|(label, _)| label.clone()).collect();
        let unready = (unmarked - &queue.ready).into_iter().map(|id| &table.rows[&id]);
        let labels = unready.filter(|row| queue.rule.filter.passes(row.tag())).filter_map(|row| row.group.clone());
        incomplete.extend(labels.filter(|label| named.insert(label.clone())).map(|label| (label, 0)));
    }
    let passed_over = queue.ready.len() - passed;
    if passed_over > 0 {
        reasons.push(match (queue.rule.filter.is_empty(), queue.rule.group_size) {
            (true, _) => format!("{passed_over} have no group"),
            (false, None) => format!("the filter passed over {passed_over}"),
            (false, Some(_)) => format!("the filter passed over {passed_over}, counting those with no group"),
        });
    }
    if let (Some(size), false) = (queue.rule.group_size, incomplete.is_empty()) {
        let shown = incomplete.iter().take(NAMES_SHOWN_MAX);
        let shown: Vec<_> =
            shown.map(|(label, count)| format!("{} has {count} of {size}", show_group(label))).collect();
        let groups = if incomplete.len() == 1 { "group is" } else { "groups are" };
        reasons.push(format!("{} {groups} incomplete ({})", incomplete.len(), shown.join(", ")));
    }
    reasons
}
