//! Finds the stage that holds the others up.
//!
//! A task that mostly waits lacks either a field or new rows. The controller knows whose consumer last supplied those.
//! If that task mostly waits too, the search goes on from it, unless it has had the rows and not passed them on. What
//! most of the waiting tasks lead to is the bottleneck, but a producer is that only if every task keeps up with it.
//! While puts wait for a partition's limit, the search begins at the task that keeps its rows from being cleared.

use std::collections::BTreeMap;

use headrace_protocol::messages::{Consumer, PartitionStatistics};

use super::culprit::Culprit;
use super::storage;
use super::table::{duration, figure};
use super::window::{Stage, Window, keeper_of, stages_of};
use crate::output::describe_limit;

/// A task that waits for more of the window than this is held up.
const WAIT_SHARE_MAX: f64 = 0.5;
/// A longer chain of tasks that wait for each other is a circle.
const CHAIN_LENGTH_MAX: usize = 32;
/// A task that has been silent for this long is more likely stuck than slow.
const LONG_SILENCE_MS: u64 = 5000;
const LIMIT_REMEDY: &str = "Clear rows, give them a lifetime, or raise the limit.";

pub struct Bottleneck<'a> {
    pub culprit: Culprit<'a>,
    /// Users' names are quoted and escaped in it.
    pub reason: String,
    pub holds_up: Vec<Stage<'a>>,
}

pub fn find(window: Window<'_>) -> Option<Bottleneck<'_>> {
    let waiting: Vec<_> = window.stages().filter(|&stage| is_held_up(window, stage)).collect();
    if let Some((culprit, reason)) = storage::blame(window) {
        return Some(Bottleneck { culprit, reason, holds_up: waiting });
    }
    if let Some((culprit, reason)) = blame_for_limit(window) {
        let is_other = |it: &Stage<'_>| culprit != Culprit::Task { partition: &it.partition.name, task: it.name };
        return Some(Bottleneck { culprit, reason, holds_up: waiting.into_iter().filter(is_other).collect() });
    }
    let mut suspects = BTreeMap::new();
    for stage in waiting {
        let (culprit, nearest) = trace(window, stage);
        suspects.entry(culprit).or_insert((nearest, Vec::new())).1.push(stage);
    }
    let is_producer = |culprit: &Culprit<'_>| matches!(culprit, Culprit::Producer { .. });
    let weight = |stages: &[Stage<'_>]| stages.iter().map(|&stage| window.wait_share(stage)).sum::<f64>();
    let chief = suspects.into_iter().max_by(|(a, (_, behind_a)), (b, (_, behind_b))| {
        is_producer(b).cmp(&is_producer(a)).then(weight(behind_a).total_cmp(&weight(behind_b)))
    });
    // A faster producer would only add to the backlog of a task that cannot keep up.
    if chief.as_ref().is_none_or(|(culprit, _)| is_producer(culprit))
        && let Some(stage) = find_laggard(window, chief.is_some())
    {
        let culprit = Culprit::Task { partition: &stage.partition.name, task: stage.name };
        return Some(Bottleneck { culprit, reason: explain_task(window, stage), holds_up: Vec::new() });
    }
    let (culprit, (nearest, holds_up)) = chief?;
    Some(Bottleneck { culprit, reason: explain(window, culprit, nearest), holds_up })
}

/// A limit only passes on the pace of the stages behind it.
fn blame_for_limit(window: Window<'_>) -> Option<(Culprit<'_>, String)> {
    let full = || window.now.controller.partitions.iter().filter(|it| it.waiting_puts > 0);
    let is_at_limit = |&(stage, _): &(Stage<'_>, u64)| {
        let mut producers = full().filter_map(|it| it.source.as_ref());
        producers.any(|it| it.partition == stage.partition.name && it.task == stage.name)
    };
    let keepers = full().map(|stored| (stored, keeper_of(stored).filter(|&(_, rows)| rows > 0)));
    let (stored, keeper) = keepers.min_by_key(|(_, keeper)| keeper.as_ref().is_some_and(is_at_limit))?;
    let (culprit, cause) = match keeper {
        Some((stage, _)) if is_held_up(window, stage) => {
            let (culprit, nearest) = trace(window, stage);
            (culprit, explain(window, culprit, nearest))
        }
        Some((stage, _)) => (Culprit::Task { partition: &stored.name, task: stage.name }, explain_task(window, stage)),
        None => (Culprit::Limit { partition: &stored.name }, LIMIT_REMEDY.into()),
    };
    let (name, puts, limit) = (&stored.name, stored.waiting_puts, describe_limit(stored.limit));
    let keeper = storage::why_rows_stay(stored);
    Some((
        culprit,
        format!("Puts wait for a limit: {puts}. Partition {name:?} may have {limit}, and {keeper}. {cause}"),
    ))
}

/// A task that falls behind although none waits for it, as the last one can. A producer that is kept from running
/// ahead hides the growth of its backlog, so while others wait for rows, it is enough that it is busy and has one.
/// So it is if it has held its rows for long.
fn find_laggard(window: Window<'_>, are_rows_awaited: bool) -> Option<Stage<'_>> {
    let is_behind = |&stage: &Stage<'_>| {
        let (batch, is_busy) =
            (stage.task.wanted_rows.max(1), stage.task.leased > 0 || window.consumption_rate(stage) > 0.0);
        let is_stuck = stage.task.leased > 0 && stage.task.silent_ms >= LONG_SILENCE_MS;
        let is_suspect = is_stuck || (are_rows_awaited && is_busy);
        window.backlog_growth(stage) > batch || (is_suspect && stage.task.backlog >= batch)
    };
    window.stages().filter(|&stage| !is_held_up(window, stage)).filter(is_behind).max_by_key(|stage| stage.task.backlog)
}

fn is_held_up(window: Window<'_>, stage: Stage<'_>) -> bool {
    window.wait_share(stage) > WAIT_SHARE_MAX
}

/// The culprit, and the waiting task that depends on it directly.
fn trace<'a>(window: Window<'a>, mut stage: Stage<'a>) -> (Culprit<'a>, Stage<'a>) {
    // In a circle of waits, it is new rows that would get it going again.
    let mut producer = None;
    for _ in 0..CHAIN_LENGTH_MAX {
        let (lack, supplier) = lack_of(window, stage);
        let Some(Consumer { partition, task }) = supplier else { return (lack, stage) };
        if matches!(lack, Culprit::Producer { .. }) && producer.as_ref().is_none_or(|&(first, _)| lack < first) {
            producer = Some((lack, stage));
        }
        match window.stage(partition, task) {
            Some(next) if is_held_up(window, next) && owed_rows(window, stage, next) == 0 => stage = next,
            _ => return (Culprit::Task { partition, task }, stage),
        }
    }
    producer.unwrap_or((lack_of(window, stage).0, stage))
}

/// The rows that a straggler among the supplier's consumers keeps from the waiter, while the others wait for more.
fn owed_rows(window: Window<'_>, waiter: Stage<'_>, supplier: Stage<'_>) -> u64 {
    let (stored, task) = (waiter.partition, supplier.task);
    if std::ptr::eq(waiter.task, task) || !is_held_up(window, supplier) || !window.is_at_standstill(supplier) {
        return 0;
    }
    match lack_of(window, waiter).0 {
        // A fetch counts as acknowledged before its field is written.
        Culprit::Field { field, .. } if supplier.partition.name == stored.name => {
            let written = stored.fields.get(field).map_or(0, |it| it.rows);
            let owed = (task.acknowledged + task.leased + task.set_aside).saturating_sub(written);
            if waiter.task.backlog + owed >= waiter.task.wanted_rows { owed } else { 0 }
        }
        Culprit::Field { .. } | Culprit::Producer { .. } => task.leased,
        _ => 0,
    }
}

/// What a waiting task lacks, and the task that supplies it, if one does.
fn lack_of<'a>(window: Window<'a>, stage: Stage<'a>) -> (Culprit<'a>, Option<&'a Consumer>) {
    let Stage { partition: stored, name: task, task: counts } = stage;
    let partition = stored.name.as_str();
    let rows_with = |field: &&String| stored.fields.get(*field).map_or(0, |field| field.rows);
    let scarcest = counts.fields.iter().min_by_key(rows_with).filter(|field| rows_with(field) < stored.rows);
    let has_enough = counts.waiting > 0 && counts.backlog + counts.passed_over >= counts.wanted_rows.max(1);
    match scarcest {
        Some(_) if stored.lost_cells > 0 => (Culprit::LostCells { partition }, None),
        Some(field) => {
            (Culprit::Field { partition, field }, stored.fields.get(field).and_then(|it| it.writer.as_ref()))
        }
        None if has_enough && window.creation_rate(stored) == 0.0 => (Culprit::Selection { partition, task }, None),
        None if stored.is_sealed => (Culprit::Task { partition, task }, None),
        None if stored.waiting_puts > 0 => (Culprit::Limit { partition }, None),
        None => (Culprit::Producer { partition }, stored.source.as_ref()),
    }
}

fn explain(window: Window<'_>, culprit: Culprit<'_>, nearest: Stage<'_>) -> String {
    let Stage { partition: stored, name, task } = nearest;
    let need = format!("Task {name:?} needs {} rows and has {}.", task.wanted_rows, task.backlog);
    match culprit {
        Culprit::Task { partition, task } => {
            let pace = match window.stage(partition, task).map(|stage| (stage, owed_rows(window, nearest, stage))) {
                Some((stage, 0)) => explain_task(window, stage),
                Some((stage, owed)) => format!(
                    "It has had {owed} rows and not passed them on: it holds {} and has set {} aside. {need}",
                    stage.task.leased, stage.task.set_aside
                ),
                None => format!("It supplies what task {name:?} waits for, and has not asked for more rows."),
            };
            match lack_of(window, nearest).0 {
                Culprit::Field { field, .. } if stored.fields.get(field).is_some_and(|it| it.unfinished_rows > 0) => {
                    format!("{pace} {}", explain_field(stored, field))
                }
                _ => pace,
            }
        }
        Culprit::Field { field, .. } => {
            let holder =
                stages_of(stored).filter(|it| it.name != name && it.task.leased > 0).max_by_key(|it| it.task.leased);
            let hint = holder.map(|it| format!(" Task {:?} holds {} rows.", it.name, it.task.leased));
            format!("{} {need}{}", explain_field(stored, field), hint.unwrap_or_default())
        }
        Culprit::Producer { .. } if !stored.exists => format!("Nothing has been put in that partition. {need}"),
        Culprit::Producer { .. } => match window.creation_rate(stored) {
            0.0 => format!("It has added no rows in {}. {need}", duration(window.seconds())),
            rate => format!("It adds {} rows/s, and the tasks could take more.", figure(rate)),
        },
        Culprit::Limit { .. } => format!("{need} {LIMIT_REMEDY}"),
        Culprit::LostCells { .. } => {
            format!(
                "{} cells were lost with their storage unit; write them again or clear their rows.",
                stored.lost_cells
            )
        }
        Culprit::Selection { .. } => {
            format!(
                "{} rows have its fields, but its filter, groups or sampler make no batch of them.",
                task.backlog + task.passed_over
            )
        }
        Culprit::SilentUnit { .. } | Culprit::Disk { .. } | Culprit::FullStore => {
            unreachable!("no task's wait leads to storage")
        }
    }
}

fn explain_field(stored: &PartitionStatistics, field: &str) -> String {
    let (ready, unfinished) = stored.fields.get(field).map_or((0, 0), |it| (it.rows, it.unfinished_rows));
    let (rows, missing) = (stored.rows, stored.rows - ready - unfinished);
    match unfinished {
        0 => format!("{missing} of {rows} rows lack that field."),
        _ => format!("Field {field:?} is unfinished in {unfinished} of {rows} rows, and missing in {missing}."),
    }
}

fn explain_task(window: Window<'_>, stage: Stage<'_>) -> String {
    let (task, rate) = (stage.task, window.consumption_rate(stage));
    let silence = duration(task.silent_ms as f64 / 1000.0);
    let pace = match task.leased {
        _ if task.silent_ms < LONG_SILENCE_MS && rate > 0.0 => {
            format!(
                "It finishes {} rows/s and waits {:.0}% of the time",
                figure(rate),
                100.0 * window.wait_share(stage)
            )
        }
        0 => format!("It has not asked for rows in {silence}"),
        held => format!("It has held {held} rows for {silence}"),
    };
    let set_aside = if task.set_aside > 0 { format!(" It has set {} aside.", task.set_aside) } else { String::new() };
    format!("{pace}; {} more are ready for it.{set_aside}", task.backlog)
}
