//! One batch that was split among ranks, and how far each process has got with it.
//!
//! Processes that wait for each other make their steps together. So one that restarts makes a step again that another
//! has yet to make: with no rows if its share is done, and otherwise with the same rows. One that carries on does not.

mod journaling;

use std::collections::BTreeMap;

use headrace_protocol::RowId;
use headrace_protocol::messages::Seat;

use super::leases::Holder;

pub struct Round {
    /// How often its rows are to be used.
    pub uses: u64,
    /// By rank.
    shares: Vec<Share>,
    /// How many turns are not done.
    unfinished: usize,
    /// Whether a process has failed or left. If not, no turn is repeated, and none has to be looked at.
    is_disturbed: bool,
    /// A process has been told since that the stream has ended, and may never ask again.
    has_seen_end: bool,
    /// Whether the journal has it as it is.
    is_written: bool,
}

pub struct Share {
    pub rows: Vec<RowId>,
    /// All replicas have been through it, so the task no longer holds its rows for them.
    pub is_settled: bool,
    /// A replica was refused it, since it could not have the rows that the others had.
    pub was_refused: bool,
    /// The rows that a replica has released before it finished, and whether that was a failure.
    pub returned: BTreeMap<RowId, bool>,
    /// By replica.
    turns: Vec<Turn>,
}

#[derive(Clone, Copy, Default)]
struct Turn {
    progress: Progress,
    /// The number of its last lease.
    lease: u64,
    failures: u64,
    /// It was done, and no failure has called for it again.
    is_through: bool,
    /// It has failed, and has not begun again.
    awaits_retry: bool,
    /// It began before another turn failed, and did not last until that one's retry.
    is_outdated: bool,
    /// Its process has since been succeeded by another, or has begun a new loop.
    has_restarted: bool,
    /// Its process has since reached the end of the stream, and so did not need the others.
    has_ended: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Progress {
    #[default]
    Open,
    Held(Holder),
    Done {
        connection: u64,
    },
    /// Done, by a process that has since gone.
    Orphaned,
}

impl Turn {
    fn is_done(&self) -> bool {
        matches!(self.progress, Progress::Done { .. } | Progress::Orphaned)
    }

    fn is_open(&self) -> bool {
        self.progress == Progress::Open
    }
}

impl Share {
    /// Whether any replica has it, or has had it.
    pub fn was_seen(&self) -> bool {
        !self.turns.iter().all(Turn::is_open)
    }

    /// The numbers of the leases that its replicas hold.
    pub fn leases(&self) -> impl Iterator<Item = u64> {
        self.turns.iter().filter(|turn| matches!(turn.progress, Progress::Held(_))).map(|turn| turn.lease)
    }

    fn attempts(&self) -> u64 {
        self.turns.iter().map(|turn| turn.failures).max().unwrap_or(0)
    }

    /// Rows that are done come again only to a replica whose peers have just had them.
    fn forget_settled_rows(&mut self) {
        if self.is_settled && (self.turns.iter().all(Turn::is_done) || !self.was_seen()) {
            self.rows = Vec::new();
        }
    }
}

impl Round {
    pub fn new(rows_by_rank: Vec<Vec<RowId>>, replicas: usize, uses: u64) -> Self {
        let unfinished = rows_by_rank.len() * replicas;
        let share = |rows| Share {
            rows,
            is_settled: false,
            was_refused: false,
            returned: BTreeMap::new(),
            turns: vec![Turn::default(); replicas],
        };
        Self {
            uses,
            shares: rows_by_rank.into_iter().map(share).collect(),
            unfinished,
            is_disturbed: false,
            has_seen_end: false,
            is_written: false,
        }
    }

    /// One more round with no rows yet, if a process has been told since this one that the stream has ended.
    pub fn sequel(&self) -> Option<Self> {
        self.has_seen_end.then(|| {
            let mut sequel = Self::new(vec![Vec::new(); self.shares.len()], self.shares[0].turns.len(), self.uses);
            sequel.turns_mut().zip(self.turns()).for_each(|(next, turn)| next.has_ended = turn.has_ended);
            Self { has_seen_end: true, ..sequel }
        })
    }

    pub fn share(&mut self, seat: Seat) -> &mut Share {
        self.is_written = false;
        &mut self.shares[seat.rank as usize]
    }

    /// Those whose rows the task holds.
    pub fn unsettled_shares(&self) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(|share| !share.is_settled)
    }

    pub fn is_open_to(&self, seat: Seat) -> bool {
        self.turn(seat).is_open()
    }

    /// The rank and the replica of a process that has yet to begin it.
    pub fn laggard(&self) -> Option<(usize, usize)> {
        let mut shares = self.shares.iter().enumerate();
        shares.find_map(|(rank, share)| Some((rank, share.turns.iter().position(Turn::is_open)?)))
    }

    pub fn holder(&self, seat: Seat) -> Option<Holder> {
        if let Progress::Held(holder) = self.turn(seat).progress { Some(holder) } else { None }
    }

    pub fn is_held(&self) -> bool {
        self.shares.iter().any(|share| share.leases().next().is_some())
    }

    pub fn leases_finished_by(&self, connection: u64) -> impl Iterator<Item = u64> {
        let done = self.turns().filter(move |turn| turn.progress == Progress::Done { connection });
        done.map(|turn| turn.lease).filter(|&lease| lease != 0)
    }

    pub fn has_lease(&self, number: u64) -> bool {
        self.turns().any(|turn| turn.lease == number)
    }

    /// Whether a new process cannot know yet if it has to make this step: an earlier one has begun it, and that one or
    /// another replica is not through. They may be dead, and not yet missed.
    pub fn is_undecided_for(&self, seat: Seat, connection: u64) -> bool {
        let turn = self.turn(seat);
        let is_anothers = match turn.progress {
            Progress::Open => false,
            Progress::Held((other, _)) | Progress::Done { connection: other } => other != connection,
            Progress::Orphaned => true,
        };
        is_anothers
            && !(turn.has_ended && turn.is_done())
            && !self.shares[seat.rank as usize].turns.iter().all(Turn::is_done)
    }

    /// Whether a new process would have to make this step again, if one fails that has been replaced and not yet missed.
    /// `successors` has the last connection of each seat.
    pub fn may_recur_for(&self, seat: Seat, connection: u64, successors: impl Iterator<Item = u64>) -> bool {
        let own = self.turn(seat);
        let is_replaced = |(turn, last): (&Turn, u64)| matches!(turn.progress, Progress::Held((it, _)) if it != last);
        own.is_done() && own.progress != Progress::Done { connection } && self.turns().zip(successors).any(is_replaced)
    }

    /// The unsettled shares that a replica has done, or holds by a lease for which `is_in_hand` holds. That gets the
    /// rank, the replica and the lease.
    pub fn shares_worked_on(&self, is_in_hand: impl Fn(usize, usize, u64) -> bool) -> impl Iterator<Item = &Share> {
        let shares = self.shares.iter().enumerate().filter(|(_, share)| !share.is_settled && !share.was_refused);
        let worked_on = shares.filter(move |(rank, share)| {
            let mut turns = share.turns.iter().enumerate();
            turns.any(|(replica, turn)| turn.is_done() || (!turn.is_open() && is_in_hand(*rank, replica, turn.lease)))
        });
        worked_on.map(|(_, share)| share)
    }

    pub fn is_held_by(&self, rank: usize, replica: usize) -> bool {
        matches!(self.shares[rank].turns[replica].progress, Progress::Held(_))
    }

    pub fn is_disturbed(&self) -> bool {
        self.is_disturbed
    }

    /// Whether all have made this step, and nobody is left for whom another would have to make it again.
    pub fn is_over(&self) -> bool {
        let is_past = |turn: &Turn| turn.is_through && matches!(turn.progress, Progress::Open | Progress::Orphaned);
        self.unfinished == 0 || (self.is_disturbed && self.turns().all(is_past))
    }

    pub fn begin(&mut self, seat: Seat, holder: Holder, lease: u64) {
        let turn = self.turn_mut(seat);
        (turn.progress, turn.lease, turn.has_ended) = (Progress::Held(holder), lease, false);
        // Those who still hold their shares may have been waiting for this retry.
        if std::mem::take(&mut turn.awaits_retry) && !self.turns().any(|turn| turn.awaits_retry) {
            self.turns_mut().filter(|turn| !turn.is_done()).for_each(|turn| turn.is_outdated = false);
        }
    }

    pub fn forget_lease(&mut self, seat: Seat) {
        self.turn_mut(seat).lease = 0;
    }

    /// Returns the share's rows if it is settled by this.
    pub fn finish(&mut self, seat: Seat, connection: u64) -> Option<Vec<RowId>> {
        let turn = self.turn_mut(seat);
        (turn.progress, turn.is_through) = (Progress::Done { connection }, true);
        self.unfinished -= 1;
        let share = self.share(seat);
        let is_settled = !share.is_settled && share.turns.iter().all(|turn| turn.is_through);
        if is_settled && !share.turns.iter().all(|turn| turn.is_outdated) {
            share.turns.iter_mut().for_each(|turn| turn.is_outdated = false);
        }
        share.is_settled |= is_settled;
        let rows = is_settled.then(|| share.rows.clone());
        share.forget_settled_rows();
        self.realign();
        rows
    }

    /// Returns whether this is an attempt on the share's rows that has failed: replicas that fail together count once.
    pub fn give_back(&mut self, seat: Seat, has_failed: bool) -> bool {
        let attempts = self.share(seat).attempts();
        let turn = self.turn_mut(seat);
        (turn.progress, turn.is_outdated) = (Progress::Open, false);
        if has_failed {
            (turn.failures, turn.is_through, turn.awaits_retry) = (turn.failures + 1, false, true);
            self.turns_mut().for_each(|turn| turn.is_outdated = !turn.is_open());
            self.is_disturbed = true;
        }
        self.realign();
        let share = self.share(seat);
        !share.is_settled && share.attempts() > attempts
    }

    pub fn note_restart(&mut self, seat: Seat) {
        let turn = self.turn_mut(seat);
        turn.has_restarted = turn.is_done();
        if turn.is_outdated {
            self.realign();
        }
    }

    pub fn note_end(&mut self, seat: Seat) {
        self.has_seen_end = true;
        let turn = self.turn_mut(seat);
        turn.has_ended = !turn.is_open();
    }

    /// If it was cut short, the whole job may restart, with those that had reached the end.
    pub fn lose_consumer(&mut self, connection: u64, was_cut_short: bool) {
        self.turns_mut().for_each(|turn| turn.has_ended &= !was_cut_short);
        let done = self.turns_mut().filter(|turn| turn.progress == Progress::Done { connection });
        self.is_disturbed |= done.map(|turn| turn.progress = Progress::Orphaned).count() > 0;
        self.realign();
    }

    fn realign(&mut self) {
        if !self.is_disturbed {
            return;
        }
        // After a failure.
        for turn in self.turns_mut().filter(|turn| turn.is_outdated && turn.is_done()) {
            if turn.has_restarted || turn.progress == Progress::Orphaned {
                *turn = Turn { lease: turn.lease, failures: turn.failures, ..Turn::default() };
            }
        }
        // After a process has left: its successor starts where the others do.
        if self.turns().any(Turn::is_open) {
            for turn in self.turns_mut().filter(|turn| turn.progress == Progress::Orphaned && !turn.has_ended) {
                (turn.progress, turn.has_restarted) = (Progress::Open, false);
            }
        }
        self.shares.iter_mut().for_each(Share::forget_settled_rows);
        self.unfinished = self.turns().filter(|turn| !turn.is_done()).count();
    }

    fn turn(&self, seat: Seat) -> &Turn {
        &self.shares[seat.rank as usize].turns[seat.replica as usize]
    }

    fn turn_mut(&mut self, seat: Seat) -> &mut Turn {
        &mut self.share(seat).turns[seat.replica as usize]
    }

    fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.shares.iter().flat_map(|share| &share.turns)
    }

    fn turns_mut(&mut self) -> impl Iterator<Item = &mut Turn> {
        self.is_written = false;
        self.shares.iter_mut().flat_map(|share| &mut share.turns)
    }
}
