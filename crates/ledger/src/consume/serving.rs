//! Decides which of a task's waiters is served next, and with what.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use headrace_protocol::messages::{Seat, Take, Taken, Terms};
use headrace_protocol::{Result, RowId, Ticket, error};
use smallvec::smallvec;

use super::batching::Draft;
use super::queue::{Queue, Want};
use super::task::Task;
use crate::desk::Claim;
use crate::rows::{Picked, Table, list_rows};
use crate::sampling::Samples;
use crate::shared::Shared;

pub struct Lease {
    pub partition: String,
    pub task: String,
    pub rows: Vec<RowId>,
    /// The holder's seat and the share's round, if the batch was split.
    pub share: Option<(Seat, u64)>,
    pub terms: Terms,
}

impl Lease {
    fn new(take: &Take, rows: Vec<RowId>, share: Option<(Seat, u64)>) -> Self {
        Self { partition: take.partition.clone(), task: take.task.clone(), rows, share, terms: take.terms }
    }
}

impl Task {
    /// Answers the oldest waiter that can be answered, and returns whether anything has changed.
    ///
    /// Takes with the same rule get new rows strictly in turn, so a large one is not starved by small ones.
    pub fn serve_one(&mut self, table: &Table, samples: &mut Samples, shared: &mut Shared) -> bool {
        if self.take_over_abandoned_shares(table) {
            return true;
        }
        // A share, or the end of the stream, need not wait its turn.
        let may_overtake = table.is_sealed || self.split.as_ref().is_some_and(|split| !split.is_empty());
        let first = |(index, queue): (_, &Queue)| Some(Reverse((*queue.waiters.keys().next()?, index, true)));
        let mut candidates: BinaryHeap<_> = self.queues.iter().enumerate().filter_map(first).collect();

        while let Some(Reverse((serial, index, is_first))) = candidates.pop() {
            let mut waiter = self.queues[index].waiters.remove(&serial).expect("it was just listed");
            let ticket = waiter.ticket;
            let ready_before = self.queues[index].ready.len();
            let is_served = match &mut waiter.want {
                Want::Take(take) => {
                    let outcome = self.try_take(index, take, is_first, ticket.connection, table, shared).transpose();
                    if let Some(Ok(lease)) = &outcome {
                        self.tally.redelivered_rows += self.marks.count_failed(&lease.rows);
                    }
                    outcome.map(|outcome| deliver(ticket, take, outcome, table, shared)).is_some()
                }
                want => self.try_fetch(index, ticket, want, table, samples, shared),
            };
            if is_served {
                self.tally.note_served();
                let queue = &mut self.queues[index];
                queue.read_ahead(ready_before.saturating_sub(queue.ready.len()) as usize, table, &mut shared.units);
                return true;
            }
            let Queue { waiters, rule, .. } = &mut self.queues[index];
            let next = waiters.range(serial..).next().filter(|_| may_overtake || rule.is_for_fetches);
            candidates.extend(next.map(|(&serial, _)| Reverse((serial, index, false))));
            waiters.insert(serial, waiter);
        }
        false
    }

    /// `None` if it has to wait.
    fn try_take(
        &mut self,
        index: usize,
        take: &Take,
        is_its_turn: bool,
        connection: u64,
        table: &Table,
        shared: &mut Shared,
    ) -> Result<Option<Lease>> {
        if let Some(lease) = self.claim_share(take, connection, table)? {
            return Ok(Some(lease));
        }
        let queue = &mut self.queues[index];
        let rows_max = queue.selection.as_ref().map_or_else(|| queue.ready.len(), |selection| selection.rows_max());
        let is_hopeless = !is_its_turn || rows_max < take.rows_min();
        if is_hopeless && !queue.is_final(&self.marks, table) {
            return Ok(None);
        }
        let draft = draft(queue, take, table)?;
        if !draft.is_full && !queue.is_final(&self.marks, table) {
            return Ok(None);
        }
        if draft.is_empty() {
            let (task, partition) = (&take.task, &take.partition);
            let drained =
                || error!(Drained, "partition {partition:?} is sealed, and task {task:?} has had all of its rows");
            return if self.may_get_rows_back(take) { Ok(None) } else { Err(drained()) };
        }
        if !is_its_turn {
            return Ok(None);
        }

        let shares = draft.into_shares(take, table)?;
        let rows = shares.concat();
        queue.selection.iter_mut().for_each(|selection| selection.note_delivery(&rows));
        self.hold(&rows);
        match self.split.as_mut().filter(|_| take.seat.is_some()) {
            Some(split) => split.add_round(shared.serial(), shares),
            None => return Ok(Some(Lease::new(take, rows, None))),
        }
        self.claim_share(take, connection, table)
    }

    fn claim_share(&mut self, take: &Take, connection: u64, table: &Table) -> Result<Option<Lease>> {
        let Some((seat, split)) = take.seat.zip(self.split.as_mut()) else { return Ok(None) };
        let Some((share, was_seen)) = split.claim(seat, connection) else { return Ok(None) };
        let ready_sets = table.ready_sets(&take.fields).unwrap_or_default();
        let is_intact =
            |&row: &RowId| self.marks.leased.contains(row) && ready_sets.iter().all(|set| set.contains(row));
        let (intact, gone): (Vec<_>, Vec<_>) = share.rows.iter().copied().partition(is_intact);
        let lease = Lease::new(take, intact.clone(), Some((seat, share.round)));
        if gone.is_empty() {
            return Ok(Some(lease));
        }
        // Replicas must never work on different rows without knowing.
        if was_seen {
            let round = share.round;
            split.skip(seat, round).into_iter().for_each(|share| self.let_go(&share.rows, table));
            return Err(error!(
                NotFound,
                "rows that another replica of rank {} got have been cleared or lost", seat.rank
            ));
        }
        share.rows = intact;
        self.let_go(&gone, table);
        Ok(Some(lease))
    }

    /// A stream does not end while another consumer could still fail, and leave rows to it.
    fn may_get_rows_back(&self, take: &Take) -> bool {
        match take.seat.zip(self.split.as_ref()) {
            Some((seat, split)) => split.is_held_by(seat) || (take.terms.uses > Some(1) && !split.is_empty()),
            None => !self.marks.leased.is_empty(),
        }
    }
}

fn draft(queue: &mut Queue, take: &Take, table: &Table) -> Result<Draft> {
    match &mut queue.selection {
        Some(selection) => Draft::new(take, selection.parcels(table), table),
        None => Draft::new(take, queue.ready.iter().map(|row| smallvec![row]), table),
    }
}

fn deliver(ticket: Ticket, take: &Take, outcome: Result<Lease>, table: &Table, shared: &mut Shared) {
    let lease = match outcome {
        Ok(lease) => lease,
        Err(refusal) => return shared.desk.answer(ticket, refusal),
    };
    let columns = Picked::new(table, &lease.rows).locate_all(&take.fields, &shared.units);
    let taken =
        Taken { rows: list_rows(table, &lease.rows, shared), columns: columns.expect("ready cells are not lost") };
    shared.desk.answer(ticket, taken);
    shared.desk.open(ticket, Claim::Lease(lease), take.terms.lease_ms);
}
