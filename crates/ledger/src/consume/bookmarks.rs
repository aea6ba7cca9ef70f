//! The places that a task can be rewound to. The manual calls them marks.

use headrace_protocol::{Result, error, quote_some};
use roaring::RoaringTreemap;

use super::leases::Leases;
use super::marks::Marks;
use super::task::Task;
use crate::rows::Table;

#[derive(Default)]
pub struct Bookmarks {
    /// Oldest first.
    pub(super) all: Vec<(String, Marks)>,
    /// Since the journal last heard of them.
    pub(super) have_changed: bool,
}

impl Bookmarks {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn names(&self) -> Vec<String> {
        self.all.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        self.all.iter().position(|(known, _)| known == name).ok_or_else(|| {
            let known = if self.is_empty() { "none".into() } else { quote_some(&self.names()) };
            error!(NotFound, "there is no mark {name:?}; the task has {known}")
        })
    }
}

impl Task {
    /// `place` is the task's partition and name, and `finished` is as for a [save](Self::save).
    pub fn add_bookmark(&mut self, place: [&str; 2], name: String, keep: usize, finished: &[u64], leases: &Leases) {
        if self.bookmarks.is_empty() {
            let held = leases.of_task(place).flat_map(|(_, lease)| lease.rows.iter().copied());
            self.marks.note_turns(&Vec::from_iter(held.filter(|&row| self.marks.leased.contains(row))));
        }
        let outcomes = self.marks_after(self.marks.outcomes(), place, finished, leases).outcomes();
        let all = &mut self.bookmarks.all;
        let forgotten = all.first().map(|(_, oldest)| oldest.acknowledged.clone()).unwrap_or_default();
        all.retain(|(known, _)| *known != name);
        all.push((name, outcomes));
        all.drain(..all.len().saturating_sub(keep));
        self.marks.forget_turns(&(&all[0].1.acknowledged - forgotten));
        self.bookmarks.have_changed = true;
    }

    /// To the bookmark at that position, or else to the start. Its leases must have ended. Returns how many rows it is
    /// offered again.
    pub fn rewind(&mut self, position: Option<usize>, table: &Table) -> u64 {
        self.bookmarks.all.truncate(position.map_or(0, |position| position + 1));
        let count = match self.bookmarks.all.last() {
            Some((_, earlier)) => self.marks.go_back_to(earlier, table),
            None => {
                let mut old = std::mem::take(&mut self.marks);
                let count = old.go_back_to(&Marks::default(), table);
                self.scrap.push(old.into_scrap());
                count
            }
        };
        (self.holders, self.without_group, self.bookmarks.have_changed) =
            (Default::default(), RoaringTreemap::new(), true);
        self.split.iter_mut().for_each(|split| _ = split.drain());
        self.rebuild_queues(table);
        count
    }

    /// Those of the rows that a rewind could offer again.
    pub fn wanted_back(&self, rows: &RoaringTreemap) -> RoaringTreemap {
        let brought_back = self.bookmarks.all.iter().map(|(_, earlier)| self.marks.brought_back(earlier, rows));
        brought_back.reduce(|all, more| all | more).unwrap_or_default()
    }
}
