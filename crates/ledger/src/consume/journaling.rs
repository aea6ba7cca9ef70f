//! A task in the journal.

use headrace_protocol::Result;
use headrace_protocol::messages::journal::{MarkEntries, TaskEntry, TaskHead};

use super::leases::Lease;
use super::marks::Marks;
use super::split::Split;
use super::task::Task;
use crate::rows::Table;
use crate::sets::{self, malformed};

impl Task {
    pub fn restate(&mut self, table: &Table) {
        self.written = None;
        self.bookmarks.all.iter_mut().for_each(|(_, marks)| marks.keep_only(table));
    }

    /// What has changed since the last call.
    pub fn take_entry(&mut self, name: &str) -> Option<TaskEntry> {
        let ended = self.holders.iter().filter(|(_, held)| held.has_reached_end);
        let head = TaskHead {
            without_group: sets::encode(&self.without_group),
            ended_holders: ended.flat_map(|(&holder, _)| <[u64; 2]>::from(holder)).collect(),
            split: self.split.as_ref().map(Split::head),
        };
        let (is_whole, deliveries) = (self.written.is_none(), self.marks.deliveries);
        let (head_before, deliveries_before) = self.written.replace((head.clone(), deliveries)).unzip();
        let head = (head_before.as_ref() != Some(&head)).then_some(head);
        let rows = self.marks.take_changed().filter(|_| !is_whole);
        let rounds = self.split.as_mut().map(|split| split.take_changed_rounds(is_whole)).unwrap_or_default();
        let marks = (std::mem::take(&mut self.bookmarks.have_changed) || is_whole).then(|| {
            let progress = self.bookmarks.all.iter().map(|(_, marks)| marks.progress(None)).collect();
            MarkEntries { names: self.bookmarks.names(), progress }
        });
        let has_progressed = rows.as_ref().is_none_or(|it| !it.is_empty()) || deliveries_before != Some(deliveries);
        (has_progressed || head.is_some() || marks.is_some() || !rounds.is_empty()).then(|| {
            let (progress, rows) = (self.marks.progress(rows.as_ref()), rows.as_ref().map(sets::encode));
            TaskEntry { name: name.into(), is_whole, head, rows, progress, marks, rounds }
        })
    }

    pub fn replay(&mut self, entry: TaskEntry) -> Result<()> {
        if entry.is_whole {
            *self = Self::default();
        }
        if let Some(TaskHead { without_group, ended_holders, split }) = entry.head {
            self.without_group = sets::decode(&without_group)?;
            self.holders.clear();
            for &holder in ended_holders.as_chunks().0 {
                self.holders.entry(<(u64, u64)>::from(holder)).or_default().has_reached_end = true;
            }
            match split {
                Some(head) => self.split.get_or_insert_default().replay_head(head)?,
                None => self.split = None,
            }
        }
        for (number, round) in entry.rounds {
            self.split.as_mut().ok_or_else(|| malformed("a round"))?.replay_round(number, round)?;
        }
        if let Some(MarkEntries { names, progress }) = entry.marks {
            let bookmarks = names.into_iter().zip(progress).map(|(name, progress)| {
                let mut marks = Marks::default();
                marks.replay(None, progress).map(|()| (name, marks))
            });
            self.bookmarks.all = bookmarks.collect::<Result<_>>()?;
        }
        self.marks.replay(entry.rows.as_ref(), entry.progress)
    }

    /// To be called with each of its open leases, once all entries have been replayed.
    pub fn regain(&mut self, number: u64, lease: &Lease) -> Result<()> {
        let agrees = |split: &Split, seat, round| split.agrees_with(seat, round, lease.holder, number);
        match lease.share {
            Some((seat, round)) if self.split.as_ref().is_none_or(|split| agrees(split, seat, round)) => {}
            Some(_) => return Err(malformed("a lease on a share")),
            None => _ = self.holders.entry(lease.holder).or_default().requests.insert(lease.ticket.request),
        }
        Ok(())
    }

    pub fn finish_recovery(&mut self, table: &Table) {
        self.marks.keep_only(table);
        // A few bytes can name billions of rows, which a checkpoint would list one by one.
        self.bookmarks.all.iter_mut().for_each(|(_, marks)| marks.keep_only(table));
        self.holders.retain(|_, held| !held.requests.is_empty());
        self.take_entry("");
    }
}
