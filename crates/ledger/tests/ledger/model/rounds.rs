//! The shares of split batches, and which processes have to make a step again.

use std::collections::BTreeMap;

use headrace_protocol::messages::Seat;
use headrace_protocol::{RowId, Ticket};

use super::World;
use super::state::{Claim, Fate};
use crate::support::{Name, Wish};

const LEAD_MAX: usize = 16;

pub struct Share {
    /// Of the take that had it cut.
    pub wish: Wish,
    pub round: u64,
    pub rank: u64,
    pub rows: Vec<RowId>,
    pub replicas: Vec<Replica>,
    pub is_settled: bool,
    pub was_refused: bool,
    pub has_seen_end: bool,
    /// The rows that a replica has released one by one, and whether that was a failure.
    pub returned: BTreeMap<RowId, bool>,
}

#[derive(Clone, Copy, Default)]
pub struct Replica {
    pub progress: Progress,
    pub last_take: Option<Ticket>,
    pub has_restarted: bool,
    pub has_ended: bool,
    failures: u64,
    pub is_through: bool,
    awaits_retry: bool,
    is_outdated: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Progress {
    #[default]
    Open,
    Held(Ticket),
    /// By a connection, unless that has gone.
    Done(Option<u64>),
}

impl Replica {
    pub fn is_done(&self) -> bool {
        matches!(self.progress, Progress::Done(_))
    }
}

impl Share {
    pub fn new(wish: &Wish, round: u64, rank: u64, rows: Vec<RowId>) -> Self {
        let (replicas, returned) = (vec![Replica::default(); wish.seat.unwrap().replicas as usize], BTreeMap::new());
        Self {
            wish: wish.clone(),
            round,
            rank,
            rows,
            replicas,
            is_settled: false,
            was_refused: false,
            has_seen_end: false,
            returned,
        }
    }

    pub fn any(&self, test: impl Fn(Progress) -> bool) -> bool {
        self.replicas.iter().any(|replica| test(replica.progress))
    }

    pub fn was_seen(&self) -> bool {
        self.any(|progress| progress != Progress::Open)
    }

    /// `None` if it is for another task or rank.
    pub fn progress_of(&self, wish: &Wish) -> Option<Progress> {
        let Seat { rank, replica, .. } = wish.seat?;
        (self.wish.topic() == wish.topic() && self.rank == rank).then(|| self.replicas[replica as usize].progress)
    }

    fn attempts(&self) -> u64 {
        self.replicas.iter().map(|replica| replica.failures).max().unwrap()
    }
}

impl World {
    pub fn share_held_by(&self, ticket: Ticket) -> Option<usize> {
        self.shares.iter().position(|share| share.any(|progress| progress == Progress::Held(ticket)))
    }

    pub fn has_laggard(&self, topic: (Name, Name)) -> bool {
        let rounds: Vec<_> = self.shares_of(topic).filter(|share| share.rank == 0).map(|share| share.round).collect();
        let is_behind = |&round| self.shares.iter().any(|it| it.round == round && it.any(|it| it == Progress::Open));
        rounds.iter().rev().nth(LEAD_MAX - 1).is_some_and(is_behind)
    }

    /// Whether an earlier process of the claim's seat has begun a step that its replicas are not all through with.
    pub fn is_undecided(&self, Claim { ticket, wish, .. }: &Claim) -> bool {
        let Some(seat) = wish.seat.filter(|seat| seat.replicas > 1) else { return false };
        self.shares_of(wish.topic()).filter(|share| share.rank == seat.rank).take(LEAD_MAX).any(|share| {
            let own = share.replicas[seat.replica as usize];
            let is_anothers = match own.progress {
                Progress::Open => false,
                Progress::Held(other) => other.connection != ticket.connection,
                Progress::Done(other) => other != Some(ticket.connection),
            };
            is_anothers && !(own.has_ended && own.is_done()) && !share.replicas.iter().all(Replica::is_done)
        })
    }

    /// Whether an earlier process of the claim's seat has made a step that a replaced one is still in.
    pub fn may_recur(&self, Claim { ticket, wish, .. }: &Claim) -> bool {
        let is_inherited = |share: &&Share| matches!(share.progress_of(wish), Some(Progress::Done(by)) if by != Some(ticket.connection));
        let has_replaced_holder = |share: &Share| {
            (0..).zip(&share.replicas).any(|(replica, it)| {
                let last = self.askers.get(&(wish.topic(), share.rank, replica)).map(|asker| asker.0);
                matches!(it.progress, Progress::Held(holder) if Some(holder.connection) != last)
            })
        };
        let mut inherited = self.shares.iter().filter(is_inherited);
        inherited.any(|own| self.shares.iter().filter(|it| it.round == own.round).any(has_replaced_holder))
    }

    /// Changes what is known of the wish's process in the rounds that it has begun.
    pub fn change_begun_turns(&mut self, wish: &Wish, change: impl Fn(&mut Replica)) {
        let shares = self.shares.iter_mut().filter(|it| it.progress_of(wish).is_some_and(|it| it != Progress::Open));
        shares.for_each(|share| change(&mut share.replicas[wish.seat.unwrap().replica as usize]));
        self.realign();
    }

    /// For rows that were released one by one, each with whether that was a failure. If they are from a share and a
    /// process has reached the end since, they stay with their rank, in a round of their own.
    pub fn take_back(&mut self, mut rows: Vec<(RowId, bool)>, wish: &Wish, share: Option<usize>) {
        self.fail(&Vec::from_iter(rows.iter().filter(|it| it.1).map(|it| it.0)), wish);
        rows.retain(|&(id, _)| self.row(id).is_some_and(|row| row.is_open_to(wish.task)));
        let Some((round, rank)) = share.map(|index| (self.shares[index].round, self.shares[index].rank)) else {
            return;
        };
        if !rows.is_empty() && self.shares.iter().any(|it| it.round == round && it.has_seen_end) {
            let next = self.bench.fresh_number();
            let sequel = self.shares.iter().filter(|it| it.round == round).map(|it| {
                let rows = rows.iter().filter(|_| it.rank == rank).map(|row| row.0).collect();
                let replicas = it.replicas.iter().map(|it| Replica { has_ended: it.has_ended, ..Replica::default() });
                Share { replicas: replicas.collect(), has_seen_end: true, ..Share::new(&it.wish, next, it.rank, rows) }
            });
            self.shares.extend(Vec::from_iter(sequel));
        }
    }

    pub fn begin_share(&mut self, index: usize, wish: &Wish, ticket: Ticket) {
        let (round, replica) = (self.shares[index].round, self.replica_of(index, wish));
        (replica.progress, replica.last_take, replica.has_ended) = (Progress::Held(ticket), Some(ticket), false);
        if std::mem::take(&mut replica.awaits_retry) && !self.turns_of(round).any(|it| it.awaits_retry) {
            self.turns_of(round).filter(|it| !it.is_done()).for_each(|it| it.is_outdated = false);
        }
    }

    pub fn finish_share(&mut self, index: usize, wish: &Wish, connection: u64) {
        let replica = self.replica_of(index, wish);
        (replica.progress, replica.is_through) = (Progress::Done(Some(connection)), true);
        let share = &mut self.shares[index];
        if !share.is_settled && share.replicas.iter().all(|it| it.is_through) {
            let were_all_outdated = share.replicas.iter().all(|it| it.is_outdated);
            share.replicas.iter_mut().for_each(|it| it.is_outdated = were_all_outdated);
            share.is_settled = true;
            let returned = share.rows.iter().filter_map(|&id| Some((id, *share.returned.get(&id)?))).collect();
            let kept = share.rows.iter().filter(|id| !share.was_refused && !share.returned.contains_key(id));
            let kept: Vec<_> = kept.copied().collect();
            self.succeed(&kept, wish);
            self.take_back(returned, wish, Some(index));
        }
        self.realign();
    }

    pub fn give_back_share(&mut self, index: usize, wish: &Wish, has_failed: bool) {
        let (round, attempts) = (self.shares[index].round, self.shares[index].attempts());
        let replica = self.replica_of(index, wish);
        (replica.progress, replica.is_outdated) = (Progress::Open, false);
        if has_failed {
            (replica.failures, replica.is_through, replica.awaits_retry) = (replica.failures + 1, false, true);
            self.turns_of(round).for_each(|it| it.is_outdated = it.progress != Progress::Open);
        }
        if self.shares[index].attempts() > attempts && !self.shares[index].is_settled {
            let rows = self.shares[index].rows.clone();
            self.fail(&rows, wish);
            let (kept, set_aside): (Vec<_>, Vec<_>) =
                rows.iter().partition(|&&id| self.row(id).is_none_or(|row| row.is_open_to(wish.task)));
            let share = &mut self.shares[index];
            share.rows = kept;
            let peers = self.claims.iter_mut().filter(|claim| share.any(|it| it == Progress::Held(claim.ticket)));
            peers
                .for_each(|claim| set_aside.iter().for_each(|&id| _ = claim.fates.entry(id).or_insert(Fate::SetAside)));
        }
        self.realign();
    }

    pub fn realign(&mut self) {
        self.forget_settled_rows();
        for round in self.shares.iter().map(|share| share.round).collect::<Vec<_>>() {
            for it in self.turns_of(round).filter(|it| it.is_outdated && it.is_done()) {
                if it.has_restarted || it.progress == Progress::Done(None) {
                    *it = Replica { last_take: it.last_take, failures: it.failures, ..Replica::default() };
                }
            }
            let is_awaited = self.turns_of(round).any(|it| it.progress == Progress::Open);
            let orphans =
                self.turns_of(round).filter(|it| is_awaited && it.progress == Progress::Done(None) && !it.has_ended);
            orphans.for_each(|it| (it.progress, it.has_restarted) = (Progress::Open, false));

            let is_past =
                |it: &mut Replica| it.is_through && matches!(it.progress, Progress::Open | Progress::Done(None));
            if self.turns_of(round).all(|it| it.is_done()) || self.turns_of(round).all(is_past) {
                self.shares.retain(|share| share.round != round);
            }
        }
        self.forget_settled_rows();
    }

    fn forget_settled_rows(&mut self) {
        let is_even = |share: &Share| !share.was_seen() || share.replicas.iter().all(Replica::is_done);
        self.shares.iter_mut().filter(|share| share.is_settled && is_even(share)).for_each(|share| share.rows.clear());
    }

    fn replica_of(&mut self, index: usize, wish: &Wish) -> &mut Replica {
        &mut self.shares[index].replicas[wish.seat.unwrap().replica as usize]
    }

    fn turns_of(&mut self, round: u64) -> impl Iterator<Item = &mut Replica> {
        self.shares.iter_mut().filter(move |share| share.round == round).flat_map(|share| &mut share.replicas)
    }
}
