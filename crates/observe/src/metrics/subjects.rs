//! What the metrics are about. All have TransferQueue's labels, so that its metrics and ours can be joined.

use headrace_protocol::UnitId;
use headrace_protocol::messages::{PartitionStatistics, TaskStatistics, Usage};

use super::exposition::{Labels, label};
use crate::snapshot::Snapshot;

pub fn partitions(snapshot: &Snapshot) -> impl Iterator<Item = (Labels, &PartitionStatistics)> {
    snapshot.controller.partitions.iter().filter(|it| it.exists).map(|it| (label("partition_id", &it.name), it))
}

pub fn tasks(partition: &PartitionStatistics) -> impl Iterator<Item = (Labels, &TaskStatistics)> {
    partition.tasks.iter().map(|(name, task)| (task_labels(partition, name), task))
}

pub fn task_labels(partition: &PartitionStatistics, task: &str) -> Labels {
    label("partition_id", &partition.name).and("task_name", task)
}

/// Of the units that have answered.
pub fn usages(snapshot: &Snapshot) -> impl Iterator<Item = (Labels, &Usage)> {
    snapshot.usages().map(|(unit, usage)| (unit_label(unit.id), usage))
}

pub fn unit_label(unit: UnitId) -> Labels {
    label("storage_unit_id", unit)
}
