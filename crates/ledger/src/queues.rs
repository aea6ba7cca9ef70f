//! One partition's tasks: what each has had, what is ready for it, and who is waiting.

use std::collections::BTreeMap;

use headrace_protocol::messages::{Take, TaskSummary};
use headrace_protocol::{RowId, Ticket};
use roaring::RoaringTreemap;

use crate::table::Table;

/// Every put updates every queue, so those that nobody has asked for lately are dropped, and rebuilt on demand.
const IDLE_QUEUES_MAX: usize = 64;

#[derive(Default)]
pub struct Queues {
    /// Only tasks that have had a row which is still stored.
    tasks: BTreeMap<String, Marks>,
    queues: BTreeMap<QueueKey, Queue>,
}

#[derive(Default)]
struct Marks {
    leased: RoaringTreemap,
    acknowledged: RoaringTreemap,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    pub task: String,
    /// Sorted.
    fields: Vec<String>,
}

/// The rows that have some fields and are new to a task. It is told of each change, and never rescans the table.
struct Queue {
    ready: RoaringTreemap,
    /// By serial number, so oldest first.
    waiters: BTreeMap<u64, Waiter>,
    last_serial: u64,
}

pub struct Waiter {
    pub ticket: Ticket,
    pub take: Take,
}

impl QueueKey {
    pub fn of(take: &Take) -> Self {
        let mut fields = take.fields.clone();
        fields.sort_unstable();
        Self { task: take.task.clone(), fields }
    }

    /// The ready set of each field, or `None` if one of them has never been written.
    fn ready_sets<'a>(&self, table: &'a Table) -> Option<Vec<&'a RoaringTreemap>> {
        self.fields.iter().map(|name| table.fields.get(name).map(|field| &field.ready)).collect()
    }

    fn ready_rows(&self, table: &Table, marks: Option<&Marks>) -> RoaringTreemap {
        let mut ready = match self.ready_sets(table).as_deref() {
            None => RoaringTreemap::new(),
            Some([]) => table.rows.keys().collect(),
            Some([first, others @ ..]) => others.iter().fold((*first).clone(), |ready, &other| ready & other),
        };
        if let Some(marks) = marks {
            ready -= &marks.leased;
            ready -= &marks.acknowledged;
        }
        ready
    }
}

impl Marks {
    fn has(&self, row: RowId) -> bool {
        self.leased.contains(row) || self.acknowledged.contains(row)
    }

    fn is_empty(&self) -> bool {
        self.leased.is_empty() && self.acknowledged.is_empty()
    }
}

impl Queues {
    pub fn has_waiters(&self) -> bool {
        self.queues.values().any(|queue| !queue.waiters.is_empty())
    }

    pub fn enqueue(&mut self, key: &QueueKey, serial: u64, waiter: Waiter, table: &Table) {
        if !self.queues.contains_key(key) {
            self.drop_idle_queues();
            let ready = key.ready_rows(table, self.tasks.get(&key.task));
            self.queues.insert(key.clone(), Queue { ready, waiters: BTreeMap::new(), last_serial: serial });
        }
        let queue = self.queues.get_mut(key).expect("it was found or created");
        queue.waiters.insert(serial, waiter);
        queue.last_serial = serial;
    }

    pub fn dequeue(&mut self, key: &QueueKey, serial: u64) -> Option<Waiter> {
        self.queues.get_mut(key)?.waiters.remove(&serial)
    }

    /// Leases rows to the oldest waiter for whom there are enough.
    pub fn serve_next(&mut self) -> Option<(Waiter, Vec<RowId>)> {
        let candidates = self.queues.values_mut().filter_map(|queue| {
            let ready = if queue.waiters.is_empty() { 0 } else { queue.ready.len() };
            let mut waiters = queue.waiters.iter().take_while(|_| ready > 0);
            let (&serial, _) = waiters.find(|(_, waiter)| waiter.take.row_count <= ready)?;
            Some((serial, queue))
        });
        let (serial, queue) = candidates.min_by_key(|(serial, _)| *serial)?;
        let waiter = queue.waiters.remove(&serial)?;
        let rows: Vec<_> = queue.ready.iter().take(waiter.take.row_count as usize).collect();

        let task = &waiter.take.task;
        self.tasks.entry(task.clone()).or_default().leased.extend(&rows);
        for (_, queue) in self.queues.iter_mut().filter(|(key, _)| key.task == *task) {
            rows.iter().for_each(|&row| _ = queue.ready.remove(row));
        }
        Some((waiter, rows))
    }

    pub fn acknowledge(&mut self, task: &str, rows: &[RowId]) {
        if let Some(Marks { leased, acknowledged }) = self.tasks.get_mut(task) {
            acknowledged.extend(rows.iter().filter(|&&row| leased.remove(row)));
        }
    }

    /// Ends a lease so that its rows are offered again.
    pub fn give_back(&mut self, task: &str, mut rows: Vec<RowId>, table: &Table) {
        let Some(marks) = self.tasks.get_mut(task) else { return };
        rows.retain(|&row| marks.leased.remove(row));
        if marks.is_empty() {
            self.tasks.remove(task);
        }
        self.reconsider(&rows, table);
    }

    /// To be called with stored rows whose readiness may have changed.
    pub fn reconsider(&mut self, rows: &[RowId], table: &Table) {
        for (key, queue) in &mut self.queues {
            let Some(ready_sets) = key.ready_sets(table) else { continue };
            let marks = self.tasks.get(&key.task);
            for &row in rows {
                if ready_sets.iter().all(|ready| ready.contains(row)) && !marks.is_some_and(|marks| marks.has(row)) {
                    queue.ready.insert(row);
                } else {
                    queue.ready.remove(row);
                }
            }
        }
    }

    pub fn forget(&mut self, rows: &[RowId]) {
        let marks = self.tasks.values_mut().flat_map(|marks| [&mut marks.leased, &mut marks.acknowledged]);
        for set in marks.chain(self.queues.values_mut().map(|queue| &mut queue.ready)) {
            rows.iter().for_each(|&row| _ = set.remove(row));
        }
        self.tasks.retain(|_, marks| !marks.is_empty());
    }

    /// Keeps only the waiters: their rows may yet come, in a new partition of the same name.
    pub fn forget_all(&mut self) {
        self.tasks.clear();
        self.queues.values_mut().for_each(|queue| queue.ready.clear());
    }

    /// Why a waiter has not been served.
    pub fn explain(&self, key: &QueueKey, table: &Table) -> String {
        let stored = table.rows.len() as u64;
        let ready = self.queues.get(key).map_or(0, |queue| queue.ready.len());
        let mut reasons = vec![format!("{ready} of its {stored} rows are ready")];
        if let Some(Marks { leased, acknowledged }) = self.tasks.get(&key.task) {
            reasons.push(format!("the task has acknowledged {} and holds {}", acknowledged.len(), leased.len()));
        }
        let lacking = key.fields.iter().filter_map(|name| {
            let lacking = stored - table.fields.get(name).map_or(0, |field| field.ready.len());
            (lacking > 0).then(|| format!("{lacking} lack field {name:?}"))
        });
        reasons.extend(lacking.take(16));
        reasons.join("; ")
    }

    pub fn summarize(&self) -> Vec<TaskSummary> {
        let summaries = self.tasks.iter().map(|(name, marks)| TaskSummary {
            name: name.clone(),
            acknowledged: marks.acknowledged.len(),
            leased: marks.leased.len(),
        });
        summaries.collect()
    }

    fn drop_idle_queues(&mut self) {
        let idle = self.queues.values().filter(|queue| queue.waiters.is_empty());
        let mut serials: Vec<_> = idle.map(|queue| queue.last_serial).collect();
        if let Some(excess) = serials.len().checked_sub(IDLE_QUEUES_MAX) {
            let (_, &mut newest_dropped, _) = serials.select_nth_unstable(excess);
            self.queues.retain(|_, queue| !queue.waiters.is_empty() || queue.last_serial > newest_dropped);
        }
    }
}
