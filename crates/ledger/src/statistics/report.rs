use std::cmp::Reverse;

use headrace_protocol::messages::{FieldStatistics, PartitionStatistics, Statistics, TaskStatistics};

use crate::Ledger;
use crate::consume::Task;
use crate::partition::Partition;
use crate::rows::Table;

impl Ledger {
    /// Leaves out what only a server knows: its memory, its clients and the times of their requests.
    pub fn statistics(&mut self) -> Statistics {
        let (now_ms, rows_max) = (self.shared.open_requests.now_ms, self.shared.settings.rows_max);
        let shown = self.partitions.values_mut().filter(|it| it.exists || it.tasks.values().any(Task::has_waiters));
        let mut statistics = Statistics {
            uptime_ms: now_ms,
            partitions: shown.map(|partition| describe_partition(partition, now_ms)).collect(),
            rows_max: (rows_max < u64::MAX).then_some(rows_max),
            used: self.shared.budget.used,
            capacity: self.shared.budget.capacity,
            waiting_writers: self.shared.budget.waiters.len() as u64,
            ..Statistics::default()
        };
        for (unit, rows) in self.partitions.values().flat_map(|partition| partition.census.rows_by_unit()) {
            *statistics.rows_by_unit.entry(unit).or_default() += rows;
        }
        statistics
    }
}

fn describe_partition(partition: &mut Partition, now_ms: u64) -> PartitionStatistics {
    let created_rows = partition.created_rows();
    let Partition { name, exists, table, tasks, census, authors, .. } = partition;
    let fields = table.fields.iter().map(|(name, field)| {
        let writer = authors.of_fields.get(name).map(|author| (**author).clone());
        (name.clone(), FieldStatistics { rows: field.ready.len(), writer })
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
        bytes: table.bytes,
        lost_cells: census.lost_cells,
        fields: fields.collect(),
        tasks: tasks.iter_mut().map(|(name, task)| (name.clone(), describe_task(task, table, now_ms))).collect(),
        source: authors.of_rows.as_deref().cloned(),
    }
}

fn describe_task(task: &mut Task, table: &Table, now_ms: u64) -> TaskStatistics {
    let mut tally = task.tally;
    tally.advance(now_ms);
    let waiters: usize = task.queues.iter().map(|queue| queue.waiters.len()).sum();
    // That of its oldest waiter, or else of its last request.
    let queue = task
        .queues
        .iter_mut()
        .max_by_key(|queue| (queue.waiters.keys().next().copied().map(Reverse), queue.last_serial));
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
