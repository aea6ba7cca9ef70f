use headrace_protocol::messages;

use super::Batch;

/// How many of its newest marks a task keeps, unless the caller says otherwise.
pub const MARKS_KEPT: u64 = 2;

/// A name for what a task has acknowledged so far, to [rewind](super::Partition::rewind) it to.
#[derive(Clone)]
#[must_use]
pub struct Mark(pub(super) messages::Mark);

impl Mark {
    /// The name of an existing mark moves that.
    pub fn new(task: &str, name: &str) -> Self {
        Self(messages::Mark { task: task.into(), name: name.into(), keep: MARKS_KEPT, ..Default::default() })
    }

    /// How many of its newest marks the task keeps. The default is 2.
    pub fn keep(self, keep: u64) -> Self {
        Self(messages::Mark { keep, ..self.0 })
    }

    /// Counts a batch as done that has yet to be acknowledged, and with ranks, the others' shares of it too.
    pub fn after(mut self, batch: &Batch) -> Self {
        self.0.finished.push(batch.lease_id());
        self
    }
}
