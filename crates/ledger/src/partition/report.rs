//! What a partition tells those who watch it.

use std::cmp::Reverse;

use headrace_protocol::messages::{FieldStatistics, PartitionStatistics, PartitionSummary, TaskStatistics};

use super::Partition;
use crate::consume::{Queue, Task};
use crate::rows::Table;

impl Partition {
    pub fn summarize(&self) -> PartitionSummary {
        let fields = self.table.fields.iter().filter(|(_, field)| !field.ready.is_empty());
        let tasks = self.tasks.iter().filter(|(_, task)| !task.marks.is_empty());
        PartitionSummary {
            name: self.name.clone(),
            rows: self.table.rows.len() as u64,
            bytes: self.table.holdings.bytes,
            fields: fields.map(|(name, field)| (name.clone(), field.ready.len())).collect(),
            tasks: tasks.map(|(name, task)| task.marks.summarize(name)).collect(),
            is_sealed: self.table.is_sealed,
        }
    }

    pub fn statistics(&mut self, now_ms: u64) -> PartitionStatistics {
        let (created_rows, has_blocked_writes) = (self.created_rows(), self.has_blocked_writes(now_ms));
        let Partition { name, exists, table, tasks, census, authors, door, .. } = self;
        let fields = table.fields.iter().map(|(name, field)| {
            let writer = authors.of_fields.get(name).map(|author| (**author).clone());
            (name.clone(), FieldStatistics { rows: field.ready.len(), writer, unfinished_rows: field.unfinished.len() })
        });
        let rows = table.rows.len() as u64;
        PartitionStatistics {
            name: name.clone(),
            exists: *exists,
            is_sealed: table.is_sealed,
            rows,
            reserved_rows: table.reserved.end - table.reserved.start,
            bare_rows: census.bare_rows(),
            created_rows,
            bytes: table.holdings.bytes,
            lost_cells: census.lost_cells,
            fields: fields.collect(),
            tasks: tasks.iter_mut().map(|(name, task)| (name.clone(), describe_task(task, table, now_ms))).collect(),
            limit: table.limit,
            waiting_puts: door.waiting_puts(),
            has_blocked_writes,
            source: authors.of_rows.as_deref().cloned(),
        }
    }
}

fn describe_task(task: &mut Task, table: &Table, now_ms: u64) -> TaskStatistics {
    let mut tally = task.tally;
    tally.advance(now_ms);
    let waiters: usize = task.queues.iter().map(|queue| queue.waiters.len()).sum();
    // That of its oldest waiter, or else of its last request.
    let seniority = |queue: &&mut Queue| (queue.waiters.keys().next().copied().map(Reverse), queue.last_serial);
    let queue = task.queues.iter_mut().max_by_key(seniority);
    let fields = queue.as_ref().map(|queue| queue.rule.fields.clone()).unwrap_or_default();
    let [acknowledged, leased, set_aside] =
        [&task.marks.acknowledged, &task.marks.leased, &task.marks.set_aside].map(|set| set.len());
    let unmarked = (table.rows.len() as u64).saturating_sub(acknowledged + leased + set_aside);
    let (backlog, passed_over) = queue.map_or((unmarked, 0), |queue| queue.count_backlog(table));
    TaskStatistics {
        acknowledged,
        leased,
        set_aside,
        backlog,
        passed_over,
        fields,
        wanted_rows: tally.wanted_rows,
        waiting: (waiters as u64).max(tally.is_waiting().into()),
        starved_ms: tally.starved_ms,
        silent_ms: tally.silent_ms,
        total_wait_ms: tally.total_wait_ms,
        consumed_rows: tally.consumed_rows,
        redelivered_rows: tally.redelivered_rows,
    }
}
