//! Says why a waiter has not been served.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::{Error, error};

use super::marks::Marks;
use super::queue::{Queue, Waiter, Want};
use super::selection::IncompleteGroups;
use super::split::{LEAD_MAX, Split};
use super::task::Task;
use crate::rows::{Field, Scarce, Table, show_group};

/// Of fields, of groups and of tasks.
const NAMES_SHOWN_MAX: usize = 8;

/// To be called once the task has [surveyed](Task::survey) the rows.
pub fn explain_wait(
    name: &str,
    exists: bool,
    table: &Table,
    tasks: &BTreeMap<String, Task>,
    task_name: &str,
    serial: u64,
    sessions_away: &BTreeSet<u64>,
) -> Option<Error> {
    let others = tasks.iter().filter(|(other, task)| *other != task_name && !task.marks.set_aside.is_empty());
    let others = others.map(|(other, task)| format!("task {other:?} has set {} aside", task.marks.set_aside.len()));
    let set_aside_by_others: Vec<_> = others.take(NAMES_SHOWN_MAX).collect();
    let task = tasks.get(task_name)?;
    let laggard = task.split.as_ref().filter(|_| !table.is_sealed).and_then(Split::laggard);
    let had = task.marks.summarize(task_name);
    let queue = task.queues.iter().find(|queue| queue.waiters.contains_key(&serial))?;
    let Waiter { ticket, want, timeout_ms } = &queue.waiters[&serial];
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
    reasons.extend(explain_rows(queue, &task.marks, table));
    reasons.extend(set_aside_by_others);
    reasons
        .extend(laggard.map(|(rank, replica)| format!("rank {rank} (replica {replica}) is {LEAD_MAX} batches behind")));
    let awaits_job = task.split.as_ref().is_some_and(|it| it.awaits_earlier_job(ticket.connection, sessions_away));
    reasons.extend(awaits_job.then(|| "earlier ranks are away, and keep their steps for a grace period".into()));
    reasons.extend(table.shortage.map(|it| match it.scarce {
        Scarce::Limit => "puts to it wait for its limit".into(),
        _ => "puts to it find no room".into(),
    }));
    reasons.extend(is_with_sampler.then(|| "the sampler has not answered".into()));
    reasons.extend(table.is_sealed.then(|| "it is sealed".into()));
    let reasons = reasons.join("; ");
    Some(error!(Deadline, "task {task_name:?} waited {seconds} s for {wanted} of partition {name:?}: {reasons}"))
}

fn describe_want(want: &Want) -> String {
    let take = match want {
        Want::Take(take) => take,
        Want::Fetch { fetch, .. } => return format!("{} rows", fetch.row_count),
    };
    let amount = match (take.rows_enough, take.tokens_max) {
        (Some(rows), _) => format!("at least {rows} rows"),
        (None, Some(tokens)) => format!("{tokens} tokens"),
        (None, None) => format!("{} rows", take.row_count.unwrap_or(0)),
    };
    if take.ranks() > 1 { format!("{} times {amount}", take.ranks()) } else { amount }
}

fn explain_rows(queue: &Queue, marks: &Marks, table: &Table) -> Vec<String> {
    let lacking = queue.rule.fields.iter().flat_map(|name| {
        let counts = |field: &Field| [field.ready.len(), field.lost_cells(), field.unfinished.len()];
        let [ready, lost, unfinished] = table.fields.get(name).map(counts).unwrap_or_default();
        let lacking = table.rows.len() as u64 - ready - lost - unfinished;
        let reasons = [
            (lacking > 0).then(|| format!("{lacking} lack field {name:?}")),
            (unfinished > 0).then(|| format!("{unfinished} have field {name:?} unfinished")),
            (lost > 0).then(|| format!("{lost} have lost field {name:?} to a storage failure (see `list_lost`)")),
        ];
        reasons.into_iter().flatten()
    });
    let mut reasons: Vec<_> = lacking.take(NAMES_SHOWN_MAX).collect();
    let Some(selection) = &queue.selection else { return reasons };

    let passed_over = queue.ready.len() - selection.passed_rows();
    if passed_over > 0 {
        reasons.push(match (queue.rule.filter.is_empty(), queue.rule.group_size) {
            (true, _) => format!("{passed_over} have no group"),
            (false, None) => format!("the filter passed over {passed_over}"),
            (false, Some(_)) => format!("the filter passed over {passed_over}, counting those with no group"),
        });
    }
    if let Some(size) = queue.rule.group_size {
        let unready = marks.unmarked(&table.ids - &queue.ready);
        reasons.extend(describe_groups(&selection.incomplete_groups(&unready, NAMES_SHOWN_MAX, table), size));
    }
    reasons
}

fn describe_groups(
    IncompleteGroups { some, count, is_lower_bound }: &IncompleteGroups<'_>,
    size: u64,
) -> Option<String> {
    let some = Vec::from_iter(some.iter().map(|(label, ready)| format!("{} has {ready} of {size}", show_group(label))));
    let bound = if *is_lower_bound { "at least " } else { "" };
    let groups = if *count == 1 { "group is" } else { "groups are" };
    (*count > 0).then(|| format!("{bound}{count} {groups} incomplete ({})", some.join(", ")))
}
