//! Rates, from two snapshots.

use headrace_protocol::UnitId;
use headrace_protocol::messages::{OperationStatistics, PartitionStatistics, TaskStatistics, Usage};
use serde::Serialize;

use crate::snapshot::Snapshot;

const PERSIST: &str = "PERSIST";

#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub before: &'a Snapshot,
    pub now: &'a Snapshot,
}

/// A task of a partition.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub partition: &'a PartitionStatistics,
    pub name: &'a str,
    pub task: &'a TaskStatistics,
}

/// `--json` shows these names.
#[derive(Serialize)]
pub struct OperationRates {
    pub succeeded_per_second: f64,
    pub failed_per_second: f64,
    pub rows_per_second: f64,
    pub mean_seconds: f64,
}

impl<'a> Window<'a> {
    pub fn seconds(self) -> f64 {
        self.now.controller.uptime_ms.saturating_sub(self.before.controller.uptime_ms) as f64 / 1000.0
    }

    pub fn stages(self) -> impl Iterator<Item = Stage<'a>> {
        self.now.controller.partitions.iter().flat_map(stages_of)
    }

    pub fn stage(self, partition: &str, task: &str) -> Option<Stage<'a>> {
        let partition = self.now.partition(partition)?;
        partition.tasks.get_key_value(task).map(|(name, task)| Stage { partition, name, task })
    }

    pub fn creation_rate(self, partition: &PartitionStatistics) -> f64 {
        self.rate(self.before.partition(&partition.name), partition, |it| it.created_rows)
    }

    pub fn consumption_rate(self, stage: Stage<'_>) -> f64 {
        self.rate(self.earlier(stage), stage.task, |it| it.consumed_rows)
    }

    /// 0 if it has shrunk, or the task is new.
    pub fn backlog_growth(self, stage: Stage<'_>) -> u64 {
        self.earlier(stage).map_or(0, |before| stage.task.backlog.saturating_sub(before.backlog))
    }

    /// Whether it has neither taken nor finished a row in the window.
    pub fn is_at_standstill(self, stage: Stage<'_>) -> bool {
        let progress = |task: &TaskStatistics| (task.consumed_rows, task.leased);
        self.seconds() > 0.0 && self.earlier(stage).map(progress) == Some(progress(stage.task))
    }

    /// For how much of the window some consumer of the task was waiting for rows.
    pub fn wait_share(self, stage: Stage<'_>) -> f64 {
        if self.seconds() == 0.0 {
            return stage.task.waiting.min(1) as f64;
        }
        (self.rate(self.earlier(stage), stage.task, |it| it.total_wait_ms) / 1000.0).min(1.0)
    }

    /// Bytes each second that clients have written to the unit, and read from it.
    pub fn traffic(self, unit: UnitId, now: &'a Usage) -> [f64; 2] {
        let before = self.earlier_usage(unit, now);
        let written = self.rate(before, now, |it| it.shared_written + it.tcp_written);
        [written, self.rate(before, now, |it| it.shared_read + it.tcp_read)]
    }

    pub fn has_failed_writes(self, unit: UnitId, now: &'a Usage) -> bool {
        self.rate(self.earlier_usage(unit, now), now, |it| it.disk_failures) > 0.0
    }

    /// Of those that have ended within the window: the controller's, and the waits for a data folder at all units.
    pub fn operations(self) -> impl Iterator<Item = (&'a str, OperationRates)> {
        let before = &self.before.controller.operations;
        let own =
            self.now.controller.operations.iter().map(move |(name, now)| (&name[..], vec![(before.get(name), now)]));
        let persists = self.now.usages().filter_map(|(unit, now)| {
            let before = self.earlier_usage(unit.id, now).and_then(|it| it.operations.get(PERSIST));
            Some((before, now.operations.get(PERSIST)?))
        });
        own.chain([(PERSIST, persists.collect())]).filter_map(move |(name, counts)| {
            let rate = |read: fn(&OperationStatistics) -> u64| {
                counts.iter().map(|&(before, now)| self.rate(before, now, read)).sum::<f64>()
            };
            let ended = Some(rate(|it| it.ended)).filter(|&ended| ended > 0.0)?;
            let rates = OperationRates {
                succeeded_per_second: ended - rate(|it| it.failed),
                failed_per_second: rate(|it| it.failed),
                rows_per_second: rate(|it| it.rows),
                mean_seconds: rate(|it| it.total_micros as u64) / 1e6 / ended,
            };
            Some((name, rates))
        })
    }

    /// What a unit has done before a silence is not known, and must not all fall into this window.
    fn earlier_usage(self, unit: UnitId, now: &'a Usage) -> Option<&'a Usage> {
        let index = self.before.units.binary_search_by_key(&unit, |it| it.id).ok()?;
        Some(self.before.units[index].usage.as_ref().map_or(now, |(usage, _)| usage))
    }

    fn earlier(self, stage: Stage<'_>) -> Option<&'a TaskStatistics> {
        self.before.partition(&stage.partition.name)?.tasks.get(stage.name)
    }

    /// A counter that has fallen has started afresh, as when its partition was removed.
    fn rate<T>(self, before: Option<&T>, now: &T, read: impl Fn(&T) -> u64) -> f64 {
        let growth = read(now).checked_sub(before.map_or(0, &read)).unwrap_or(read(now));
        if self.seconds() == 0.0 { 0.0 } else { growth as f64 / self.seconds() }
    }
}

/// The task that has the most rows yet to finish, and how many. Of equals, one that does not wait for another.
pub fn keeper_of(partition: &PartitionStatistics) -> Option<(Stage<'_>, u64)> {
    let stages = stages_of(partition).map(|stage| (stage, partition.rows.saturating_sub(stage.task.acknowledged)));
    stages.max_by_key(|&(stage, rows)| (rows, stage.task.waiting == 0))
}

pub fn stages_of(partition: &PartitionStatistics) -> impl Iterator<Item = Stage<'_>> {
    partition.tasks.iter().map(move |(name, task)| Stage { partition, name, task })
}
