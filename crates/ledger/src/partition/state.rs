//! Keeps a partition's table, tasks and feed in step.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::messages::journal::PartitionHead;
use headrace_protocol::messages::{Fields, Lifetime, SavedField};
use headrace_protocol::{RowId, Ticket};
use roaring::RoaringTreemap;

use super::door::Door;
use crate::authors::Authors;
use crate::consume::Task;
use crate::rows::{Census, Feed, Filter, Table};
use crate::sampling::Samples;
use crate::shared::Shared;
use crate::shortlists::Standing;

/// Every put updates every queue, so those that nobody has asked for lately are dropped, and rebuilt on demand.
const IDLE_QUEUES_MAX: usize = 64;
/// A put that waits for room says so more often than this.
const BLOCKED_MS: u64 = 3000;
/// What a partition takes of the controller's budget, beside its table.
pub const PARTITION_BYTES: u64 = 2048;

pub enum Observer {
    /// Has been told of the feed up to `position`.
    Follower {
        feed: String,
        position: u64,
        filter: Filter,
    },
    Watcher {
        seen: Option<u64>,
    },
}

#[derive(Default)]
pub struct Partition {
    pub name: String,
    /// If not, it is here only because somebody waits for it.
    pub exists: bool,
    pub table: Table,
    pub tasks: BTreeMap<String, Task>,
    pub samples: Samples,
    pub lifetime: Lifetime,
    /// When the next row's time to live ends.
    pub next_expiry_ms: Option<u64>,
    /// Stored rows that a clear has named, and that go as expired ones do. No task holds any.
    pub doomed: RoaringTreemap,
    /// It has expired or doomed rows left, which only steps remove. Its takes and its door wait for that.
    pub is_expiring: bool,
    /// Kept from the first time that somebody asks for changes.
    pub feed: Option<Feed>,
    pub observers: BTreeMap<Ticket, Observer>,
    /// Changes with the rows, and with what tasks have had of them.
    pub version: u64,
    pub door: Door,
    /// When a write to its existing rows last found no room in the units, unless one has succeeded since.
    pub blocked_ms: Option<u64>,
    pub census: Census,
    pub authors: Authors,
    /// What the controller's budget counts for it.
    pub(super) charged: u64,
    /// How it is on the shortlists.
    pub listed: Standing,
    /// The serial number of its creation.
    pub birth: u64,
    /// Leases with lower numbers are on an earlier partition of its name.
    pub first_lease: u64,
    pub(super) written: Written,
}

/// What the journal last heard of a partition.
#[derive(Default)]
pub(super) struct Written {
    pub head: Option<PartitionHead>,
    pub fields: Vec<SavedField>,
    pub tasks: BTreeSet<String>,
    pub feed_position: u64,
}

impl Partition {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn bring_into_being(&mut self, shared: &mut Shared) {
        let start = shared.history.next_row;
        shared.history.next_row += shared.settings.reserved_rows;
        (self.exists, self.table.reserved, self.version) = (true, start..shared.history.next_row, shared.serial());
        (self.birth, self.first_lease) = (self.version, shared.leases.next_number());
    }

    pub fn is_unused(&self) -> bool {
        !self.exists
            && self.feed.is_none()
            && self.observers.is_empty()
            && self.door.is_unused()
            && !self.tasks.values().any(Task::has_waiters)
    }

    pub fn created_rows(&self) -> u64 {
        self.table.rows.len() as u64 + self.census.removed_rows
    }

    pub fn has_blocked_writes(&self, now_ms: u64) -> bool {
        self.listed.blocked_until_ms.is_some_and(|until_ms| now_ms <= until_ms)
    }

    pub(super) fn standing(&self) -> Standing {
        Standing {
            expiry_ms: self.next_expiry_ms,
            blocked_until_ms: self.blocked_ms.map(|blocked_ms| blocked_ms + BLOCKED_MS),
            has_claimants: self.tasks.values().any(|task| task.split.as_ref().is_some_and(|it| it.has_claimants())),
            has_tethers: self.table.holdings.has_tethers(),
        }
    }

    /// To be called before rows are changed or removed.
    pub fn preserve<'a>(&self, rows: impl Iterator<Item = &'a RowId> + Clone, shared: &mut Shared) {
        shared.snapshots.preserve(self.birth, rows, &self.table, &shared.units);
    }

    /// To be called with rows that were written.
    pub fn note_written(&mut self, rows: &[RowId], were_labelled: bool, shared: &mut Shared) {
        self.feed.iter_mut().for_each(|feed| feed.note_written(rows, &self.table));
        self.census.note_written(rows, &self.table, &shared.units);
        shared.agenda.written_rows += rows.len();
        self.reconsider(rows, were_labelled, shared);
    }

    /// To be called with fields that a task has written to rows that it holds.
    pub fn note_writer<'a>(&mut self, task: &str, fields: impl Iterator<Item = &'a String>) {
        let Some(inputs) = self.tasks.get(task).and_then(Task::inputs) else { return };
        for field in fields {
            let writers = &mut self.table.fields[field].writers;
            if writers.get(task).is_none_or(|known| known.names != inputs) {
                writers.insert(task.into(), Fields { names: inputs.to_vec() });
            }
        }
    }

    /// To be called with rows whose readiness may have changed, or with `were_labelled` their tags or groups.
    pub fn reconsider(&mut self, rows: &[RowId], were_labelled: bool, shared: &mut Shared) {
        self.tasks.values_mut().for_each(|task| task.reconsider(rows, were_labelled, &self.table));
        shared.sieves.values_mut().filter(|it| it.partition == self.name).for_each(|it| it.examine(rows, &self.table));
        self.version = shared.serial();
    }

    pub fn remove_rows(&mut self, rows: &[RowId], shared: &mut Shared) {
        if rows.is_empty() {
            return;
        }
        self.preserve(rows.iter(), shared);
        self.feed.iter_mut().for_each(|feed| feed.note_cleared(rows, &self.table));
        let count = self.table.remove(rows, &mut shared.units);
        shared.row_count -= count;
        if !self.doomed.is_empty() {
            rows.iter().for_each(|&row| _ = self.doomed.remove(row));
        }
        self.census.note_removed(rows, count);
        self.tasks.values_mut().for_each(|task| task.forget(rows));
        self.tasks.retain(|_, task| !task.is_unused());
        self.samples.sweep(&self.table);
        self.version = shared.serial();
    }

    pub fn remove_cells(&mut self, rows: &[RowId], fields: &[String], shared: &mut Shared) {
        self.preserve(rows.iter(), shared);
        let changed = self.table.remove_cells(rows, fields, &mut shared.units);
        self.note_written(&changed, false, shared);
    }

    /// Ends its existence. Those who wait stay: their rows may yet come, in a new partition of the same name.
    pub fn wipe(&mut self, shared: &mut Shared) {
        let (tasks, observers) = (std::mem::take(&mut self.tasks), std::mem::take(&mut self.observers));
        let (door, charged, listed) = (std::mem::take(&mut self.door), self.charged, self.listed);
        let fresh = Self { tasks, observers, door, version: shared.serial(), charged, listed, ..Self::new(&self.name) };
        let old = std::mem::replace(self, fresh);
        shared.row_count -= old.table.rows.len() as u64;
        shared.abandon(old.birth, old.table);
        old.feed.into_iter().for_each(|feed| shared.agenda.free(feed.into_scrap()));
        self.tasks.values_mut().for_each(|task| task.start_over(&self.table));
        self.free_scrap(shared);
        self.tasks.retain(|_, task| task.has_waiters());
    }

    pub(super) fn free_scrap(&mut self, shared: &mut Shared) {
        self.tasks.values_mut().flat_map(|task| task.scrap.drain(..)).for_each(|scrap| shared.agenda.free(scrap));
    }

    pub fn drop_idle_queues(&mut self, shared: &mut Shared) {
        let mut serials: Vec<_> = self.tasks.values().flat_map(Task::idle_queue_serials).collect();
        if let Some(excess) = serials.len().checked_sub(IDLE_QUEUES_MAX + 1) {
            let (_, &mut newest_dropped, _) = serials.select_nth_unstable(excess);
            self.tasks.values_mut().for_each(|task| task.drop_idle_queues(newest_dropped));
            self.free_scrap(shared);
            self.tasks.retain(|_, task| !task.is_unused());
        }
    }
}
