//! What follows from a change: rows whose lifetime is over are cleared, and those who wait are served.

use headrace_protocol::RowId;

use super::door::Circumstances;
use super::{PARTITION_BYTES, Partition};
use crate::consume::{Lease, Stalled, State, Task};
use crate::shared::Shared;

impl Partition {
    pub fn acknowledge(&mut self, lease: &Lease, shared: &mut Shared) {
        let Some(task) = self.tasks.get_mut(&lease.task) else { return };
        self.version = shared.serial();
        task.acknowledge(lease, self.version, &self.table);
        task.tally.note_acknowledged(shared.open_requests.now_ms);
        self.clear_finished(lease.rows.iter().copied(), shared);
    }

    /// For rows that have just left a lease, which is still open.
    pub fn end_part(&mut self, lease: u64, rows: &[RowId], outcome: State, shared: &mut Shared) {
        self.version = shared.serial();
        let Some(lease) = shared.leases.get(lease) else { return };
        let Some(task) = self.tasks.get_mut(&lease.task) else { return };
        task.end_part(lease, rows, outcome, self.version, &self.table);
        if outcome == State::Acknowledged {
            task.tally.note_acknowledged(shared.open_requests.now_ms);
            self.clear_finished(rows.iter().copied(), shared);
        }
    }

    pub fn give_back(&mut self, lease: &Lease, has_failed: bool, shared: &mut Shared) {
        if let Some(task) = self.tasks.get_mut(&lease.task) {
            task.give_back(lease, has_failed, &self.table, &mut shared.leases);
        }
        self.version = shared.serial();
    }

    /// Lets what was paused go on, and clears up to `count` expired rows. It has to be settled after that.
    pub fn resume(&mut self, count: usize, shared: &mut Shared) {
        self.is_expiring = false;
        self.clear_expired(count, shared);
        self.tasks.values_mut().for_each(|task| task.resume(!self.is_expiring, count, &self.table));
    }

    pub fn settle(&mut self, shared: &mut Shared) {
        // Serving can let go of rows that only a lease has spared.
        loop {
            self.clear_expired(shared.agenda.step_rows(), shared);
            if self.is_expiring {
                break;
            }
            let (created_rows, removed_rows) = (self.created_rows(), self.census.removed_rows);
            let now = Circumstances { birth: self.birth, created_rows, removed_rows, limit: self.table.limit };
            self.door.admit(&self.name, now, &mut self.table, shared);
            let stalled = Stalled::of(&self.table, &self.tasks);
            let served =
                self.tasks.values_mut().map(|task| task.serve_one(&self.table, &stalled, &mut self.samples, shared));
            if !served.fold(false, |any, is_served| any | is_served) {
                break;
            }
            self.version = shared.serial();
        }
        for task in self.tasks.values_mut() {
            task.tally.note_waiters(task.has_waiters(), shared.open_requests.now_ms);
        }
        self.notify_observers(shared);
        self.free_scrap(shared);
        if self.is_expiring || self.tasks.values().any(Task::is_paused) {
            shared.agenda.hold_up(&self.name, None);
        }
        shared.touch(&self.name);
        let standing = self.standing();
        shared.shortlists.update(&self.name, &mut self.listed, standing);
        let footprint = if self.exists { PARTITION_BYTES + self.table.footprint } else { 0 };
        shared.budget.used = shared.budget.used + footprint - std::mem::replace(&mut self.charged, footprint);
    }
}
