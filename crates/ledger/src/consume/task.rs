//! Keeps one task's marks, queues and split in step.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::messages::Seat;
use headrace_protocol::messages::journal::TaskHead;
use headrace_protocol::{Result, RowId, error};
use roaring::RoaringTreemap;

use super::bookmarks::Bookmarks;
use super::leases::Holder;
use super::marks::Marks;
use super::queue::{Queue, Waiter, Want};
use super::rule::Rule;
use super::selection::Selection;
use super::split::{Size, Split};
use super::tally::Tally;
use crate::agenda::Scrap;
use crate::rows::Table;

/// A bound on staleness makes a new rule at each step, and the old ones are not asked for again.
const IDLE_QUEUES_MAX: usize = 4;

/// The batches that one consumer holds, apart from shares.
#[derive(Default)]
pub struct Held {
    pub requests: BTreeSet<u64>,
    pub has_reached_end: bool,
}

#[derive(Default)]
pub struct Task {
    pub marks: Marks,
    pub queues: Vec<Queue>,
    pub split: Option<Split>,
    pub holders: BTreeMap<Holder, Held>,
    /// The rows that its stream has ended without, for want of a whole group. Later stages need not wait for them.
    pub without_group: RoaringTreemap,
    pub tally: Tally,
    pub bookmarks: Bookmarks,
    /// For its partition to have freed.
    pub scrap: Vec<Scrap>,
    /// What the journal last heard of it, with its count of deliveries.
    pub(super) written: Option<(TaskHead, u64)>,
}

impl Task {
    pub fn has_waiters(&self) -> bool {
        self.queues.iter().any(|queue| !queue.waiters.is_empty())
    }

    pub fn is_paused(&self) -> bool {
        self.queues.iter().any(Queue::is_paused)
    }

    pub fn resume(&mut self, may_go_on: bool, step_rows: usize, table: &Table) {
        let selections = self.queues.iter_mut().flat_map(|queue| &mut queue.selection);
        selections.for_each(|selection| selection.resume(may_go_on, step_rows, &self.marks, table));
    }

    /// Looks at the rows that the waiter's timeout has to tell of. Returns whether that is done.
    pub fn survey(&mut self, serial: u64, step_rows: usize, table: &Table) -> bool {
        let selection = self.queue_of(serial).and_then(|queue| queue.selection.as_mut());
        selection.is_none_or(|selection| selection.survey(step_rows, table))
    }

    pub fn is_unused(&self) -> bool {
        self.marks.is_empty()
            && self.queues.is_empty()
            && self.holders.is_empty()
            && self.bookmarks.is_empty()
            && self.split.as_ref().is_none_or(Split::is_empty)
    }

    /// Returns whether that took a new queue.
    pub fn enqueue(&mut self, rule: Rule, serial: u64, waiter: Waiter, table: &Table) -> bool {
        let (index, is_new) = self.queue_for(rule, table);
        self.queues[index].waiters.insert(serial, waiter);
        self.queues[index].last_serial = serial;
        self.without_group.clear();
        is_new
    }

    /// Its index, and whether it is new.
    pub(super) fn queue_for(&mut self, rule: Rule, table: &Table) -> (usize, bool) {
        let known = self.queues.iter().position(|queue| queue.rule == rule);
        if known.is_none() {
            let mut idle: Vec<_> = self.idle_queue_serials().collect();
            idle.sort_unstable();
            idle.iter().rev().nth(IDLE_QUEUES_MAX).into_iter().for_each(|&serial| self.drop_idle_queues(serial));
            self.queues.push(Queue::new(rule, &self.marks, table));
        }
        (known.unwrap_or(self.queues.len() - 1), known.is_none())
    }

    /// The fields that it last asked for.
    pub fn inputs(&self) -> Option<&[String]> {
        self.queues.iter().max_by_key(|queue| queue.last_serial).map(|queue| &queue.rule.fields[..])
    }

    /// The rows that it is not going to write to.
    pub fn given_up(&self) -> RoaringTreemap {
        &self.marks.set_aside | &self.without_group
    }

    pub fn queue_of(&mut self, serial: u64) -> Option<&mut Queue> {
        self.queues.iter_mut().find(|queue| queue.waiters.contains_key(&serial))
    }

    pub fn dequeue(&mut self, serial: u64) -> Option<Waiter> {
        self.queue_of(serial)?.waiters.remove(&serial)
    }

    pub fn idle_queue_serials(&self) -> impl Iterator<Item = u64> {
        self.queues.iter().filter(|queue| queue.waiters.is_empty()).map(|queue| queue.last_serial)
    }

    pub fn drop_idle_queues(&mut self, newest_dropped: u64) {
        let dropped =
            self.queues.extract_if(.., |queue| queue.waiters.is_empty() && queue.last_serial <= newest_dropped);
        self.scrap.extend(dropped.filter_map(|queue| queue.selection).map(Selection::into_scrap));
    }

    /// A job that restarts with other ranks, or another size of batch, gets the rows that were kept for the old one.
    pub fn admit(&mut self, seat: Seat, size: Size, fields: &[String], table: &Table) -> Result<()> {
        let is_awaited = self.has_seated_waiters();
        let is_resized = self.split.as_mut().is_some_and(|split| std::mem::replace(&mut split.size, size) != size);
        match &self.split {
            Some(split) if split.fits(seat, fields) && !(is_resized && split.is_abandoned() && !is_awaited) => {
                return Ok(());
            }
            Some(split) if split.is_held() || is_awaited => {
                return Err(error!(InvalidInput, "the task is being split among {}", split.describe()));
            }
            _ => {}
        }
        self.dissolve_split(table);
        self.split = Some(Split::new(seat, size, fields));
        Ok(())
    }

    /// So does a job that restarts with no ranks. Returns whether there were such rows.
    pub fn take_over_abandoned_shares(&mut self, table: &Table) -> bool {
        let is_due =
            self.split.as_ref().is_some_and(Split::is_abandoned) && self.has_waiters() && !self.has_seated_waiters();
        if is_due {
            self.dissolve_split(table);
        }
        is_due
    }

    /// Ends the hold on rows, with no success and no failure.
    pub fn let_go(&mut self, rows: &[RowId], table: &Table) {
        self.marks.unlease(rows);
        self.reconsider(rows, false, table);
    }

    pub fn reconsider(&mut self, rows: &[RowId], were_labelled: bool, table: &Table) {
        self.queues.iter_mut().for_each(|queue| queue.reconsider(rows, were_labelled, &self.marks, table));
    }

    /// Keeps ready rows from all other consumers of the task.
    pub fn hold(&mut self, rows: &[RowId]) {
        self.marks.lease(rows);
        self.marks.deliveries = self.marks.deliveries.saturating_add(1);
        self.withdraw(rows);
    }

    pub fn consume(&mut self, rows: &[RowId]) {
        let before = self.marks.acknowledged.len();
        rows.iter().for_each(|&row| self.marks.consume(row));
        self.tally.note_fetched(self.marks.acknowledged.len() - before);
        self.withdraw(rows);
    }

    pub fn unconsume(&mut self, rows: &[RowId], table: &Table) {
        let marked: Vec<_> = rows.iter().copied().filter(|&row| self.marks.unconsume(row)).collect();
        self.reconsider(&marked, false, table);
    }

    pub fn forget(&mut self, rows: &[RowId]) {
        rows.iter().for_each(|&row| self.marks.forget(row));
        self.withdraw(rows);
    }

    /// Keeps only the waiters.
    pub fn start_over(&mut self, table: &Table) {
        self.scrap.push(std::mem::take(&mut self.marks).into_scrap());
        (self.holders, self.tally.consumed_rows, self.tally.redelivered_rows) = Default::default();
        (self.without_group, self.bookmarks, self.written) = Default::default();
        self.split.iter_mut().for_each(|split| _ = split.drain());
        self.rebuild_queues(table);
    }

    pub fn rebuild_queues(&mut self, table: &Table) {
        self.scrap.extend(self.queues.iter_mut().filter_map(|queue| queue.selection.take()).map(Selection::into_scrap));
        self.queues.iter_mut().for_each(|queue| queue.rebuild(&self.marks, table));
    }

    /// Returns whether that may have put rows on offer.
    pub fn lose_consumer(&mut self, connection: u64) -> bool {
        self.split.as_mut().is_some_and(|split| split.lose_consumer(connection))
    }

    fn has_seated_waiters(&self) -> bool {
        let mut waiters = self.queues.iter().flat_map(|queue| queue.waiters.values());
        waiters.any(|waiter| matches!(&waiter.want, Want::Take(take) if take.seat.is_some()))
    }

    fn dissolve_split(&mut self, table: &Table) {
        let rows = self.split.take().map(|mut split| split.drain()).unwrap_or_default();
        self.let_go(&rows, table);
    }

    fn withdraw(&mut self, rows: &[RowId]) {
        self.queues.iter_mut().for_each(|queue| rows.iter().for_each(|&row| queue.remove(row)));
    }
}
