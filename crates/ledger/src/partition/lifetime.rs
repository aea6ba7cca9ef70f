//! Removes rows that nobody has to ask about: once some tasks are done with them, after a time, or after a long clear.

use headrace_protocol::RowId;
use roaring::RoaringTreemap;

use super::Partition;
use crate::consume::Task;
use crate::rows::{Row, Table};
use crate::sets::take_first;
use crate::shared::Shared;

/// Set arithmetic on about this many ids takes as long as a look at one row.
const IDS_PER_ROW_READ: u64 = 1024;

impl Partition {
    /// Many are left to steps. It has to be settled.
    pub fn clear_all_finished(&mut self, shared: &mut Shared) {
        let rows = self.needless_among(|| self.table.ids.clone());
        match rows.len() > shared.agenda.step_rows() as u64 {
            true => self.doom(rows, shared),
            false => self.remove_rows(&Vec::from_iter(rows), shared),
        }
    }

    pub fn clear_finished(&mut self, rows: impl IntoIterator<Item = RowId>, shared: &mut Shared) {
        let rows = self.needless_among(|| rows.into_iter().collect());
        self.remove_rows(&Vec::from_iter(rows), shared);
    }

    /// One that has marks, if the oldest row that it has acknowledged is kept only for those.
    pub fn sparing_task(&self) -> Option<&str> {
        let spares = |task: &Task| {
            !task.wanted_back(&self.finished_among(|| task.marks.acknowledged.min().into_iter().collect())).is_empty()
        };
        self.tasks.iter().find(|(_, task)| spares(task)).map(|(name, _)| name.as_str())
    }

    /// Those that are finished, and that no rewind could want.
    fn needless_among(&self, rows: impl FnOnce() -> RoaringTreemap) -> RoaringTreemap {
        let mut rows = self.finished_among(rows);
        self.tasks.values().for_each(|task| rows -= task.wanted_back(&rows));
        rows
    }

    /// Those that all of the lifetime's tasks have acknowledged. None, if it has no tasks.
    fn finished_among(&self, rows: impl FnOnce() -> RoaringTreemap) -> RoaringTreemap {
        let marks = self.lifetime.tasks.iter().map(|task| Some(&self.tasks.get(task)?.marks.acknowledged));
        let marks = marks.collect::<Option<Vec<_>>>().filter(|marks| !marks.is_empty());
        marks.map(|marks| marks.into_iter().fold(rows(), |rows, acknowledged| rows & acknowledged)).unwrap_or_default()
    }

    /// Clears stored rows at once, and leaves it to steps to remove those that no task holds. It has to be settled.
    pub fn doom(&mut self, rows: RoaringTreemap, shared: &mut Shared) {
        let unheld = self.unheld_among(rows.clone());
        self.remove_rows(&Vec::from_iter(rows - &unheld), shared);
        self.table.changes.iter_mut().for_each(|changes| changes.doomed |= &unheld);
        self.doomed |= unheld;
    }

    /// Removes up to `count` doomed or expired rows, unless it [is expiring](Self::is_expiring) already.
    pub fn clear_expired(&mut self, mut count: usize, shared: &mut Shared) {
        self.next_expiry_ms = None;
        if !self.doomed.is_empty() && !self.is_expiring {
            let rows = take_first(&mut self.doomed, count);
            self.remove_rows(&rows, shared);
            (count, self.is_expiring) = (count - rows.len(), !self.doomed.is_empty());
        }
        if self.lifetime.time_to_live_ms.is_none() {
            return;
        }
        let mut expired = Vec::new();
        // Ids ascend with age.
        let unheld = self.unheld_if_many_are_spared(shared.open_requests.now_ms);
        for id in unheld.as_ref().unwrap_or(&self.table.ids) {
            let Some(expiry) = self.expiry_of(&self.table.rows[&id]).filter(|_| !self.is_expiring) else { break };
            if expiry > shared.open_requests.now_ms {
                self.next_expiry_ms = Some(expiry);
                break;
            }
            if !self.is_spared(id) {
                self.is_expiring = expired.len() == count;
                expired.extend((!self.is_expiring).then_some(id));
            }
        }
        self.remove_rows(&expired, shared);
    }

    pub fn finish_expiring(&mut self, shared: &mut Shared) {
        if std::mem::take(&mut self.is_expiring) {
            self.clear_expired(usize::MAX, shared);
        }
    }

    /// Removes those of the rows that are doomed or have expired, ahead of their turn.
    pub fn clear_expired_among(&mut self, mut rows: Vec<RowId>, shared: &mut Shared) {
        let is_due = |id| self.expiry_of(&self.table.rows[&id]).is_some_and(|it| it <= shared.open_requests.now_ms);
        rows.retain(|&id| self.doomed.contains(id) || is_due(id) && !self.is_spared(id));
        rows.sort_unstable();
        rows.dedup();
        self.remove_rows(&rows, shared);
    }

    /// The rows that no task holds, if to work those out is quicker than to pass over the others.
    fn unheld_if_many_are_spared(&self, now_ms: u64) -> Option<RoaringTreemap> {
        let Table { rows, ids, .. } = &self.table;
        let is_due = |id: &RowId| self.expiry_of(&rows[id]).is_some_and(|expiry| expiry <= now_ms);
        ids.min().filter(is_due)?;
        ids.select(ids.len() / IDS_PER_ROW_READ).filter(|id| is_due(id) && self.is_spared(*id))?;
        Some(self.unheld_among(ids.clone()))
    }

    fn unheld_among(&self, rows: RoaringTreemap) -> RoaringTreemap {
        self.tasks.values().fold(rows, |unheld, task| unheld - &task.marks.leased)
    }

    fn expiry_of(&self, row: &Row) -> Option<u64> {
        Some(row.created_ms().saturating_add(self.lifetime.time_to_live_ms?).saturating_add(1))
    }

    /// A row that a task holds is spared until its lease ends, so that the consumer can still write to it.
    fn is_spared(&self, row: RowId) -> bool {
        self.tasks.values().any(|task| task.marks.leased.contains(row))
    }
}
