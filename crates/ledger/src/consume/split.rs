//! Batches that were split among data-parallel ranks, and wait for their processes.
//!
//! The first process to ask has a round cut for all ranks. Each process then gets its rank's shares in order, and a
//! share is done when all replicas of the rank have acknowledged it. So no process has to count steps.

use std::collections::{BTreeSet, VecDeque};

use headrace_protocol::RowId;
use headrace_protocol::messages::Seat;

/// A take's rows, budget of tokens and group size.
pub type Size = [Option<u64>; 3];

pub struct Split {
    /// Of the last take.
    pub size: Size,
    replicas: u64,
    /// Sorted.
    pub fields: Vec<String>,
    /// By rank, oldest first.
    shares: Vec<VecDeque<Share>>,
    share_count: usize,
    /// The live connections that have claimed a share since there last were none.
    claimants: BTreeSet<u64>,
}

pub struct Share {
    pub round: u64,
    pub rows: Vec<RowId>,
    /// By replica.
    progress: Vec<Progress>,
    /// By replica.
    failures: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Open,
    Held,
    Done {
        connection: u64,
    },
    /// Done, by a process that has since gone.
    Orphaned,
    /// Refused to the replica, since it could not have the rows that the others had.
    Skipped,
}

impl Split {
    pub fn new(seat: Seat, size: Size, fields: &[String]) -> Self {
        let shares = (0..seat.ranks).map(|_| VecDeque::new()).collect();
        Self {
            size,
            replicas: seat.replicas,
            fields: fields.to_vec(),
            shares,
            share_count: 0,
            claimants: BTreeSet::new(),
        }
    }

    pub fn fits(&self, seat: Seat, fields: &[String]) -> bool {
        (self.shares.len() as u64, self.replicas, &self.fields[..]) == (seat.ranks, seat.replicas, fields)
    }

    pub fn describe(&self) -> String {
        format!("{} ranks of {} replicas, with fields {:?}", self.shares.len(), self.replicas, self.fields)
    }

    pub fn is_empty(&self) -> bool {
        self.share_count == 0
    }

    /// Whether shares are kept for a job whose processes have all gone.
    pub fn is_abandoned(&self) -> bool {
        !self.is_empty() && self.claimants.is_empty()
    }

    pub fn is_held(&self) -> bool {
        self.shares.iter().flatten().any(|share| share.progress.contains(&Progress::Held))
    }

    pub fn is_held_by(&self, seat: Seat) -> bool {
        self.shares[seat.rank as usize].iter().any(|share| share.progress[seat.replica as usize] == Progress::Held)
    }

    pub fn add_round(&mut self, round: u64, rows_by_rank: Vec<Vec<RowId>>) {
        if self.is_empty() {
            self.claimants.clear();
        }
        let replicas = self.replicas as usize;
        for (shares, rows) in self.shares.iter_mut().zip(rows_by_rank) {
            shares.push_back(Share {
                round,
                rows,
                progress: vec![Progress::Open; replicas],
                failures: vec![0; replicas],
            });
            self.share_count += 1;
        }
    }

    /// Hands a process the oldest share that it has not had. Also says whether another replica has had it.
    pub fn claim(&mut self, seat: Seat, connection: u64) -> Option<(&mut Share, bool)> {
        let (shares, replica) = (&mut self.shares[seat.rank as usize], seat.replica as usize);
        let share = shares.iter_mut().find(|share| share.progress[replica] == Progress::Open)?;
        let was_seen = share.progress.iter().any(|progress| *progress != Progress::Open);
        share.progress[replica] = Progress::Held;
        self.claimants.insert(connection);
        Some((share, was_seen))
    }

    /// Returns the share if all replicas are now through with it.
    pub fn acknowledge(&mut self, seat: Seat, round: u64, connection: u64) -> Option<Share> {
        self.finish(seat, round, Progress::Done { connection })
    }

    /// Lets a process go on without a share. Returns the share if all replicas are now through with it.
    pub fn skip(&mut self, seat: Seat, round: u64) -> Option<Share> {
        self.finish(seat, round, Progress::Skipped)
    }

    /// Offers a share to its process again. Returns it if this is an attempt that has failed: replicas that fail
    /// together count once.
    pub fn give_back(&mut self, seat: Seat, round: u64, has_failed: bool) -> Option<&mut Share> {
        let (shares, index) = self.find(seat, round)?;
        let (replica, attempts) = (seat.replica as usize, shares[index].attempts());
        shares[index].progress[replica] = Progress::Open;
        shares[index].failures[replica] += u64::from(has_failed);
        reopen_orphans(shares);
        Some(&mut shares[index]).filter(|share| share.attempts() > attempts)
    }

    /// Returns whether the connection had a part in the split.
    pub fn lose_consumer(&mut self, connection: u64) -> bool {
        if !self.claimants.remove(&connection) {
            return false;
        }
        for shares in self.shares.iter_mut().take_while(|_| self.replicas > 1) {
            replace_progress(shares.iter_mut(), Progress::Done { connection }, Progress::Orphaned);
            reopen_orphans(shares);
        }
        true
    }

    pub fn drain(&mut self) -> Vec<RowId> {
        self.share_count = 0;
        self.shares.iter_mut().flat_map(std::mem::take).flat_map(|share| share.rows).collect()
    }

    fn find(&mut self, seat: Seat, round: u64) -> Option<(&mut VecDeque<Share>, usize)> {
        let shares = self.shares.get_mut(seat.rank as usize)?;
        let index = shares.binary_search_by_key(&round, |share| share.round).ok()?;
        Some((shares, index))
    }

    fn finish(&mut self, seat: Seat, round: u64, outcome: Progress) -> Option<Share> {
        let (shares, index) = self.find(seat, round)?;
        shares[index].progress[seat.replica as usize] = outcome;
        if shares[index].progress.iter().any(|progress| matches!(progress, Progress::Open | Progress::Held)) {
            return None;
        }
        shares.remove(index).inspect(|_| self.share_count -= 1)
    }
}

impl Share {
    pub fn was_skipped(&self) -> bool {
        self.progress.contains(&Progress::Skipped)
    }

    fn attempts(&self) -> u64 {
        self.failures.iter().copied().max().unwrap_or(0)
    }
}

/// When a job restarts after one replica has failed, all of them have to go on from the same share.
fn reopen_orphans(shares: &mut VecDeque<Share>) {
    replace_progress(shares.iter_mut().skip_while(|share| share.attempts() == 0), Progress::Orphaned, Progress::Open);
}

fn replace_progress<'a>(shares: impl Iterator<Item = &'a mut Share>, old: Progress, new: Progress) {
    shares.flat_map(|share| &mut share.progress).filter(|progress| **progress == old).for_each(|it| *it = new);
}
