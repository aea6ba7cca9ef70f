//! Batches that were split among data-parallel ranks, and wait for their processes.
//!
//! The first process to ask has a round cut for all ranks. Each process then gets its rank's shares in order, and a
//! share is done when all replicas of the rank have acknowledged it. So no process has to count steps.

mod journaling;

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::RowId;
use headrace_protocol::messages::Seat;

use super::leases::Holder;
use super::round::{Round, Share};

/// No more rounds are cut while a process has not begun this many.
pub const LEAD_MAX: usize = 16;

/// A take's rows, budget of tokens and group size.
pub type Size = [Option<u64>; 3];

#[derive(Default)]
pub struct Split {
    /// Of the last take.
    pub size: Size,
    ranks: u64,
    replicas: u64,
    /// Sorted.
    pub fields: Vec<String>,
    /// By number, so oldest first.
    rounds: BTreeMap<u64, Round>,
    /// By rank and then replica: no round before this one is open to the process.
    next_rounds: Vec<u64>,
    /// Likewise, the connection and the loop that last asked.
    askers: Vec<(u64, u64)>,
    /// The live connections that have claimed a share since there last were none, and whether each has since reached
    /// the end of the stream.
    claimants: BTreeMap<u64, bool>,
}

fn index_of(seat: Seat) -> usize {
    (seat.rank * seat.replicas + seat.replica) as usize
}

impl Split {
    pub fn new(Seat { ranks, replicas, .. }: Seat, size: Size, fields: &[String]) -> Self {
        let seats = (ranks * replicas) as usize;
        let (next_rounds, askers) = (vec![0; seats], vec![(0, 0); seats]);
        Self { size, ranks, replicas, fields: fields.to_vec(), next_rounds, askers, ..Self::default() }
    }

    pub fn fits(&self, seat: Seat, fields: &[String]) -> bool {
        (self.ranks, self.replicas, &self.fields[..]) == (seat.ranks, seat.replicas, fields)
    }

    pub fn describe(&self) -> String {
        format!("{} ranks of {} replicas, with fields {:?}", self.ranks, self.replicas, self.fields)
    }

    pub fn is_empty(&self) -> bool {
        self.rounds.is_empty()
    }

    pub fn is_settled(&self) -> bool {
        self.rounds.values().rev().flat_map(Round::unsettled_shares).next().is_none()
    }

    /// Whether shares are kept for a job whose processes have all gone.
    pub fn is_abandoned(&self) -> bool {
        !self.is_empty() && self.claimants.is_empty()
    }

    pub fn has_claimants(&self) -> bool {
        !self.claimants.is_empty()
    }

    pub fn is_held(&self) -> bool {
        self.rounds.values().any(Round::is_held)
    }

    pub fn is_held_by_another(&self, seat: Seat, holder: Holder) -> bool {
        self.rounds.values().filter_map(|round| round.holder(seat)).any(|other| other != holder)
    }

    /// See [`Round::may_recur_for`].
    pub fn may_recur_for(&self, seat: Seat, connection: u64) -> bool {
        self.rounds.values().any(|round| round.may_recur_for(seat, connection, self.askers.iter().map(|asker| asker.0)))
    }

    /// The rank and the replica of a process that is too far behind for another round to be cut.
    pub fn laggard(&self) -> Option<(usize, usize)> {
        self.rounds.values().nth_back(LEAD_MAX - 1)?.laggard()
    }

    /// Whether a process has to wait, or it might get its shares in another order than its replicas.
    pub fn is_undecided_for(&self, seat: Seat, connection: u64) -> bool {
        seat.replicas > 1 && self.rounds.values().take(LEAD_MAX).any(|round| round.is_undecided_for(seat, connection))
    }

    pub fn has_claimant(&self, connection: u64) -> bool {
        self.claimants.contains_key(&connection)
    }

    /// Whether a new process has to wait for the fate of others that are `away`, which decides where its steps begin.
    pub fn awaits_earlier_job(&self, connection: u64, away: &BTreeSet<u64>) -> bool {
        !self.is_empty() && !self.has_claimant(connection) && away.iter().any(|&session| self.has_claimant(session))
    }

    /// To be called with the connection and the loop of each take.
    pub fn note_asker(&mut self, seat: Seat, asker: (u64, u64)) {
        if std::mem::replace(&mut self.askers[index_of(seat)], asker) != asker {
            self.rounds.values_mut().for_each(|round| round.note_restart(seat));
            self.next_rounds[index_of(seat)] = 0;
        }
    }

    pub fn add_round(&mut self, number: u64, rows_by_rank: Vec<Vec<RowId>>, uses: u64) {
        if self.is_empty() {
            self.claimants.clear();
        }
        self.rounds.insert(number, Round::new(rows_by_rank, self.replicas as usize, uses));
    }

    /// See [`Round::sequel`].
    pub fn sequel_to(&self, number: u64) -> Option<Round> {
        self.rounds.get(&number)?.sequel()
    }

    pub fn add_sequel(&mut self, number: u64, sequel: Round) {
        self.rounds.insert(number, sequel);
    }

    /// Hands a process the oldest share that it has not had, with its round. Also says whether another replica has.
    pub fn claim(&mut self, seat: Seat, holder: Holder, lease: u64) -> Option<(u64, &mut Share, bool)> {
        let next = &mut self.next_rounds[index_of(seat)];
        let (&number, round) = self.rounds.range_mut(*next..).find(|(_, round)| round.is_open_to(seat))?;
        let was_seen = round.share(seat).was_seen();
        *next = number;
        round.begin(seat, holder, lease);
        self.claimants.insert(holder.0, false);
        Some((number, round.share(seat), was_seen))
    }

    pub fn share(&mut self, seat: Seat, number: u64) -> Option<&mut Share> {
        Some(self.rounds.get_mut(&number)?.share(seat))
    }

    /// Returns the share's rows if all replicas are now through with it, and whether all of them have had it.
    pub fn finish(&mut self, seat: Seat, number: u64, connection: u64) -> Option<(Vec<RowId>, bool)> {
        let round = self.rounds.get_mut(&number)?;
        let outcome = round.finish(seat, connection).map(|rows| (rows, !round.share(seat).was_refused));
        self.review(number);
        outcome
    }

    /// Has a process go on without the share that it has just claimed. Returns the rows if they are no longer held.
    pub fn refuse(&mut self, seat: Seat, number: u64, connection: u64) -> Option<Vec<RowId>> {
        self.rounds.get_mut(&number)?.forget_lease(seat);
        self.finish(seat, number, connection).map(|(rows, _)| rows)
    }

    /// Offers a share to its process again. Returns it if this is an attempt on its rows that has failed.
    pub fn give_back(&mut self, seat: Seat, number: u64, has_failed: bool) -> Option<&mut Share> {
        let is_attempt = self.rounds.get_mut(&number)?.give_back(seat, has_failed);
        let next = &mut self.next_rounds[index_of(seat)];
        *next = number.min(*next);
        self.review(number);
        Some(self.rounds.get_mut(&number).filter(|_| is_attempt)?.share(seat))
    }

    /// The process has been told that the stream has ended.
    pub fn note_end(&mut self, seat: Seat, connection: u64) {
        self.claimants.entry(connection).and_modify(|has_ended| *has_ended = true);
        self.rounds.values_mut().for_each(|round| round.note_end(seat));
    }

    /// Returns whether the connection had a part in the split.
    pub fn lose_consumer(&mut self, connection: u64) -> bool {
        let Some(has_ended) = self.claimants.remove(&connection) else { return false };
        self.rounds.values_mut().for_each(|round| round.lose_consumer(connection, !has_ended));
        self.rounds.retain(|_, round| !round.is_over());
        self.next_rounds.fill(0);
        true
    }

    /// What processes have had up to the round of the newest of these leases: the rows, how often they are to be used,
    /// and the number of later rounds.
    pub fn progress_up_to(&self, leases: &[u64]) -> (Vec<RowId>, u64, usize) {
        let newest = self.rounds.iter().rev().find(|(_, round)| leases.iter().any(|&lease| round.has_lease(lease)));
        let Some((&last, newest)) = newest else { return (Vec::new(), 1, self.rounds.len()) };
        let earlier = || self.rounds.range(..last).map(|(_, round)| round);
        // A process that still holds an earlier share is behind, and has only prefetched this one.
        let is_in_hand =
            |rank, replica, lease| leases.contains(&lease) || !earlier().any(|round| round.is_held_by(rank, replica));
        let done = earlier().flat_map(|round| round.shares_worked_on(|_, _, lease| leases.contains(&lease)));
        let shares = done.chain(newest.shares_worked_on(is_in_hand));
        let rows = shares.flat_map(|share| share.rows.iter().filter(|row| !share.returned.contains_key(row)));
        (rows.copied().collect(), newest.uses, self.rounds.range(last + 1..).count())
    }

    /// In the rounds that are not over.
    pub fn leases_finished_by(&self, connection: u64) -> impl Iterator<Item = u64> {
        self.rounds.values().flat_map(move |round| round.leases_finished_by(connection))
    }

    /// Drops all rounds, and returns the rows that were held for them.
    pub fn drain(&mut self) -> Vec<RowId> {
        let rounds = std::mem::take(&mut self.rounds);
        rounds.values().flat_map(Round::unsettled_shares).flat_map(|share| &share.rows).copied().collect()
    }

    fn review(&mut self, number: u64) {
        let round = &self.rounds[&number];
        if round.is_over() {
            self.rounds.remove(&number);
        } else if round.is_disturbed() {
            self.next_rounds.iter_mut().for_each(|next| *next = number.min(*next));
        }
    }
}
