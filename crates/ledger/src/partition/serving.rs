//! Decides which of a task's waiters is served next, and with what.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use headrace_protocol::messages::{SamplerKind, Take, Taken};
use headrace_protocol::{Result, RowId, Ticket, error};
use smallvec::{SmallVec, smallvec};

use crate::consume::{Draft, Lease, Outlook, Queue, Stalled, Task, Want, check_can_fit};
use crate::open_requests::Claim;
use crate::rows::{Picked, Table, list_rows};
use crate::sampling::Samples;
use crate::shared::Shared;

/// What a take's answer depends on, beside its task.
#[derive(Clone, Copy)]
struct Situation<'a> {
    table: &'a Table,
    stalled: &'a Stalled,
    is_its_turn: bool,
    /// Whether a consumer holds a batch of a sealed partition, and is neither waiting nor at the end.
    is_anyone_at_work: bool,
    /// These two are worked out once for all waiters. The outlook is their queue's.
    has_laggard: &'a OnceCell<bool>,
    outlook: &'a OnceCell<Outlook>,
}

impl Task {
    /// Answers the oldest waiter that can be answered, and returns whether anything has changed.
    ///
    /// Takes with the same rule get new rows strictly in turn, so a large one is not starved by small ones.
    pub fn serve_one(&mut self, table: &Table, stalled: &Stalled, samples: &mut Samples, shared: &mut Shared) -> bool {
        if self.take_over_abandoned_shares(table) {
            return true;
        }
        // A share, or the end of the stream, need not wait its turn.
        let may_overtake = table.is_sealed || self.split.as_ref().is_some_and(|split| !split.is_empty());
        let first = |(index, queue): (_, &Queue)| Some(Reverse((*queue.waiters.keys().next()?, index, true)));
        let mut candidates: BinaryHeap<_> = self.queues.iter().enumerate().filter_map(first).collect();
        let is_anyone_at_work = table.is_sealed && !candidates.is_empty() && self.is_anyone_at_work();
        let (has_laggard, outlooks): (_, SmallVec<[_; 8]>) =
            (&OnceCell::new(), smallvec![OnceCell::new(); self.queues.len()]);

        while let Some(Reverse((serial, index, is_first))) = candidates.pop() {
            let mut waiter = self.queues[index].waiters.remove(&serial).expect("it was just listed");
            let ticket = waiter.ticket;
            let ready_before = self.queues[index].ready.len();
            let is_served = match &mut waiter.want {
                Want::Take(take) => {
                    let (is_its_turn, outlook) = (is_first, &outlooks[index]);
                    let situation = Situation { table, stalled, is_its_turn, is_anyone_at_work, has_laggard, outlook };
                    let outcome = self.try_take(index, ticket, take, situation, shared).transpose();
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
                let sliced = if let Want::Take(take) = &waiter.want { &take.sliced_fields[..] } else { &[] };
                queue.read_ahead(
                    ready_before.saturating_sub(queue.ready.len()) as usize,
                    sliced,
                    shared.agenda.step_rows(),
                    table,
                    &mut shared.units,
                );
                return true;
            }
            // Only a user's sampler knows how many rows it needs.
            let is_hosted =
                self.queues[index].rule.is_for_fetches && shared.settings.sampler.kind() == SamplerKind::Hosted;
            if is_first
                && !is_hosted
                && !self.queues[index].is_paused()
                && let Err(refusal) = check_can_fit(&waiter.want, &self.queues[index], table)
            {
                shared.open_requests.answer(ticket, refusal);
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
        ticket: Ticket,
        take: &Take,
        situation: Situation<'_>,
        shared: &mut Shared,
    ) -> Result<Option<Lease>> {
        let Situation { table, stalled, is_its_turn, has_laggard, outlook, .. } = situation;
        if let Some((seat, split)) = take.seat.zip(self.split.as_ref())
            && (split.is_undecided_for(seat, ticket.connection)
                || split.awaits_earlier_job(ticket.connection, &shared.suspended))
        {
            return Ok(None);
        }
        if let Some(lease) = self.claim_share(ticket, take, table, shared)? {
            return Ok(Some(lease));
        }
        // Shares for a rank that is absent would fill the store. A sealed partition does not grow.
        let find_laggard = || self.split.as_ref().is_some_and(|split| split.laggard().is_some());
        if take.seat.is_some() && !table.is_sealed && *has_laggard.get_or_init(find_laggard) {
            return Ok(None);
        }
        let step_reads = shared.agenda.step_reads;
        let outlook =
            |queue: &mut Queue| *outlook.get_or_init(|| queue.outlook(step_reads, &self.marks, table, stalled));
        let queue = &mut self.queues[index];
        let rows_max = queue.selection.as_ref().map_or_else(|| queue.ready.len(), |selection| selection.rows_max());
        let is_hopeless = !is_its_turn || rows_max < take.rows_min();
        if is_hopeless && outlook(queue) == Outlook::MoreRows {
            return Ok(None);
        }
        let draft = draft(queue, take, shared.agenda.step_rows(), table)?;
        if queue.is_paused() {
            return Ok(None);
        }
        match if draft.is_full { None } else { Some(outlook(queue)) } {
            Some(Outlook::NoMoreRows) if draft.is_empty() => {
                return self.try_end(index, ticket, take, situation).map(|()| None);
            }
            Some(Outlook::MoreRows) => return Ok(None),
            _ if draft.is_empty() || !is_its_turn => return Ok(None),
            _ => {}
        }
        let replicas = take.seat.map_or(1, |seat| seat.replicas);
        if !shared.journal_room.admit_take(ticket, draft.row_count(take) * replicas) {
            return Ok(None);
        }

        let drawn = if self.bookmarks.is_empty() { Vec::new() } else { draft.rows() };
        let shares = draft.into_shares(take, table)?;
        self.marks.note_turns(&drawn);
        let rows = shares.concat();
        queue.selection.iter_mut().for_each(|selection| selection.note_delivery(&rows, &self.marks.leased));
        self.hold(&rows);
        let Some(split) = self.split.as_mut().filter(|_| take.seat.is_some()) else {
            let lease = Lease::new(ticket, take, rows, None);
            let held = self.holders.entry(lease.holder).or_default();
            held.requests.insert(ticket.request);
            held.has_reached_end = false;
            return Ok(Some(lease));
        };
        split.add_round(shared.serial(), shares, take.terms.uses.unwrap_or(1));
        self.claim_share(ticket, take, table, shared)
    }

    fn claim_share(&mut self, ticket: Ticket, take: &Take, table: &Table, shared: &Shared) -> Result<Option<Lease>> {
        let Some((seat, split)) = take.seat.zip(self.split.as_mut()) else { return Ok(None) };
        let claimed = split.claim(seat, (ticket.connection, take.consumer), shared.leases.next_number());
        let Some((round, share, was_seen)) = claimed else { return Ok(None) };
        let ready_sets = table.ready_sets(&take.fields).unwrap_or_default();
        let is_intact = |&row: &RowId| {
            (share.is_settled || self.marks.leased.contains(row)) && ready_sets.iter().all(|set| set.contains(row))
        };
        let (intact, gone): (Vec<_>, Vec<_>) = share.rows.iter().copied().partition(is_intact);
        // Replicas must never work on different rows without knowing.
        share.was_refused = was_seen && (share.was_refused || !gone.is_empty());
        if was_seen && !gone.is_empty() {
            split.refuse(seat, round, ticket.connection).into_iter().for_each(|rows| self.let_go(&rows, table));
            return Err(error!(
                NotFound,
                "rows that another replica of rank {} got have been cleared or lost", seat.rank
            ));
        }
        share.rows.clone_from(&intact);
        self.let_go(&gone, table);
        Ok(Some(Lease::new(ticket, take, intact, Some((seat, round)))))
    }

    /// For a take that finds no rows left. A stream does not end while another consumer could still fail, and leave
    /// rows to it.
    fn try_end(&mut self, index: usize, ticket: Ticket, take: &Take, situation: Situation<'_>) -> Result<()> {
        if take.prefetch.is_some() {
            return Err(error!(Drained, "there is nothing left to prefetch"));
        }
        let may_get_rows_back = match (take.seat, &self.split) {
            (Some(seat), Some(split)) => {
                // All processes have to make the same number of steps, so none ends before the last use is known.
                split.is_held_by_another(seat, (ticket.connection, take.consumer))
                    || split.may_recur_for(seat, ticket.connection)
                    || (take.terms.uses > Some(1) && seat.ranks * seat.replicas > 1 && !split.is_settled())
            }
            (_, split) => {
                let is_kept_for_others = self.holders.is_empty() || split.as_ref().is_some_and(|it| !it.is_settled());
                !self.marks.leased.is_empty() && (situation.is_anyone_at_work || is_kept_for_others)
            }
        };
        if may_get_rows_back {
            return Ok(());
        }
        if let Some((seat, split)) = take.seat.zip(self.split.as_mut()) {
            split.note_end(seat, ticket.connection);
        }
        let holder = (ticket.connection, take.consumer);
        self.holders.entry(holder).and_modify(|held| held.has_reached_end = true);
        let (end, without_group) =
            self.queues[index].explain_end(take, &self.marks, situation.table, situation.stalled);
        self.without_group = without_group;
        Err(end)
    }

    fn is_anyone_at_work(&self) -> bool {
        let waiters = self.queues.iter().flat_map(|queue| queue.waiters.values());
        let waiting: BTreeSet<_> = waiters
            .filter_map(|waiter| match &waiter.want {
                Want::Take(take) if take.prefetch.is_none() => Some((waiter.ticket.connection, take.consumer)),
                _ => None,
            })
            .collect();
        self.holders.iter().any(|(holder, held)| !held.has_reached_end && !waiting.contains(holder))
    }
}

fn draft(queue: &mut Queue, take: &Take, step_rows: usize, table: &Table) -> Result<Draft> {
    match &mut queue.selection {
        Some(selection) => Draft::new(take, selection.row_groups(step_rows, table), table),
        None => Draft::new(take, queue.ready.iter().map(|row| smallvec![row]), table),
    }
}

fn deliver(ticket: Ticket, take: &Take, outcome: Result<Lease>, table: &Table, shared: &mut Shared) {
    let lease = match outcome {
        Ok(lease) => lease,
        Err(refusal) => return shared.open_requests.answer(ticket, refusal),
    };
    let columns = Picked::new(table, &lease.rows).locate_all(&take.fields, &shared.units);
    let (rows, columns) = (list_rows(table, &lease.rows, &shared.history), columns.expect("ready cells are not lost"));
    let lease = shared.leases.grant(lease);
    shared.open_requests.answer(ticket, Taken { rows, columns, lease });
    shared.open_requests.open(ticket, Claim::Lease(lease.number), take.terms.lease_ms);
}
