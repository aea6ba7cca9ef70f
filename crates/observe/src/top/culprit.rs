//! What can hold a job up.

use serde::Serialize;

/// `--json` shows these names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Culprit<'a> {
    Task {
        partition: &'a str,
        task: &'a str,
    },
    /// Whatever writes the field, which is no known task.
    Field {
        partition: &'a str,
        field: &'a str,
    },
    /// Whatever adds rows, which is no known task.
    Producer {
        partition: &'a str,
    },
    LostCells {
        partition: &'a str,
    },
    /// The rows are there, and the task's own terms pass over them.
    Selection {
        partition: &'a str,
        task: &'a str,
    },
    /// Puts wait for the partition's limit, and no task is on its way to making room.
    Limit {
        partition: &'a str,
    },
    SilentUnit {
        unit: u32,
    },
    /// That of a unit's data folder, which is slow or fails.
    Disk {
        unit: u32,
    },
    FullStore,
}

impl Culprit<'_> {
    pub fn title(self) -> String {
        match self {
            Self::Task { partition, task } | Self::Selection { partition, task } => {
                format!("task {task:?} of {partition:?}")
            }
            Self::Field { partition, field } => format!("the writer of field {field:?} of {partition:?}"),
            Self::Producer { partition } => format!("the producer of {partition:?}"),
            Self::LostCells { partition } => format!("lost cells in {partition:?}"),
            Self::Limit { partition } => format!("whoever should clear the rows of {partition:?}"),
            Self::SilentUnit { unit } => format!("storage unit {unit}"),
            Self::Disk { unit } => format!("the disk of storage unit {unit}"),
            Self::FullStore => "the store is full".into(),
        }
    }
}
