//! Clears rows that nobody has to ask about: once some tasks are done with them, or after a time.

use headrace_protocol::RowId;

use super::Partition;
use crate::shared::Shared;

impl Partition {
    pub fn clear_all_finished(&mut self, shared: &mut Shared) {
        let first = self.lifetime.tasks.first().and_then(|task| self.tasks.get(task));
        let candidates: Vec<_> = first.into_iter().flat_map(|task| &task.marks.acknowledged).collect();
        self.clear_finished(&candidates, shared);
    }

    /// Clears those of the rows that all of the lifetime's tasks have acknowledged, unless a rewind could want them.
    pub fn clear_finished(&mut self, rows: &[RowId], shared: &mut Shared) {
        let marks = self.lifetime.tasks.iter().map(|task| Some(&self.tasks.get(task)?.marks.acknowledged));
        let Some(marks) = marks.collect::<Option<Vec<_>>>().filter(|marks| !marks.is_empty()) else { return };
        let mut finished: Vec<_> =
            rows.iter().copied().filter(|&row| marks.iter().all(|set| set.contains(row))).collect();
        for task in self.tasks.values().filter(|task| !task.bookmarks.is_empty()) {
            finished.retain(|&row| !task.may_want_back(row));
        }
        self.remove_rows(&finished, shared);
    }

    /// A row that a task holds is spared until its lease ends, so that the consumer can still write to it.
    pub fn clear_expired(&mut self, shared: &mut Shared) {
        self.next_expiry_ms = None;
        let Some(time_to_live) = self.lifetime.time_to_live_ms else { return };
        let mut expired = Vec::new();
        // Ids ascend with age.
        for (id, row) in self.table.rows.iter() {
            let expiry = row.created_ms().saturating_add(time_to_live).saturating_add(1);
            if expiry > shared.open_requests.now_ms {
                self.next_expiry_ms = Some(expiry);
                break;
            }
            if !self.tasks.values().any(|task| task.marks.leased.contains(id)) {
                expired.push(id);
            }
        }
        self.remove_rows(&expired, shared);
    }
}
