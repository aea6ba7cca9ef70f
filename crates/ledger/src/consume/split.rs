//! Batches that were split among data-parallel ranks, and wait for their processes.
//!
//! The first process to ask has a round cut for all ranks. Each process then gets its rank's shares in order, and a
//! share is done when all replicas of the rank have acknowledged it. So no process has to count steps.

use std::collections::VecDeque;

use headrace_protocol::RowId;
use headrace_protocol::messages::Seat;

pub struct Split {
    replicas: u64,
    /// Sorted.
    pub fields: Vec<String>,
    /// By rank, oldest first.
    shares: Vec<VecDeque<Share>>,
    share_count: usize,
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
}

impl Split {
    pub fn new(seat: Seat, fields: &[String]) -> Self {
        let shares = (0..seat.ranks).map(|_| VecDeque::new()).collect();
        Self { replicas: seat.replicas, fields: fields.to_vec(), shares, share_count: 0 }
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

    pub fn is_held(&self) -> bool {
        self.shares.iter().flatten().any(|share| share.progress.contains(&Progress::Held))
    }

    pub fn is_held_by(&self, seat: Seat) -> bool {
        self.shares[seat.rank as usize].iter().any(|share| share.progress[seat.replica as usize] == Progress::Held)
    }

    pub fn add_round(&mut self, round: u64, rows_by_rank: Vec<Vec<RowId>>) {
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
    pub fn claim(&mut self, seat: Seat) -> Option<(&mut Share, bool)> {
        let (shares, replica) = (&mut self.shares[seat.rank as usize], seat.replica as usize);
        let share = shares.iter_mut().find(|share| share.progress[replica] == Progress::Open)?;
        let was_seen = share.progress.iter().any(|progress| *progress != Progress::Open);
        share.progress[replica] = Progress::Held;
        Some((share, was_seen))
    }

    /// Returns the share's rows if all replicas are now done with them.
    pub fn acknowledge(&mut self, seat: Seat, round: u64, connection: u64) -> Option<Vec<RowId>> {
        let shares = self.shares.get_mut(seat.rank as usize)?;
        let index = shares.iter().position(|share| share.round == round)?;
        shares[index].progress[seat.replica as usize] = Progress::Done { connection };
        if shares[index].progress.iter().any(|progress| matches!(progress, Progress::Open | Progress::Held)) {
            return None;
        }
        self.share_count -= 1;
        shares.remove(index).map(|share| share.rows)
    }

    /// Offers a share to its process again. Returns it if this is an attempt that has failed: replicas that fail
    /// together count once.
    pub fn give_back(&mut self, seat: Seat, round: u64, has_failed: bool) -> Option<&mut Share> {
        let share = self.shares.get_mut(seat.rank as usize)?.iter_mut().find(|share| share.round == round)?;
        let (replica, attempts) = (seat.replica as usize, share.attempts());
        share.progress[replica] = Progress::Open;
        share.failures[replica] += u64::from(has_failed);
        share.reopen_orphans();
        (share.attempts() > attempts).then_some(share)
    }

    /// Returns whether a share is on offer again.
    pub fn lose_consumer(&mut self, connection: u64) -> bool {
        let shares = self.shares.iter_mut().flatten().take_while(|_| self.replicas > 1);
        shares.fold(false, |any, share| {
            let done = share.progress.iter_mut().filter(|progress| **progress == Progress::Done { connection });
            done.for_each(|progress| *progress = Progress::Orphaned);
            share.reopen_orphans() || any
        })
    }

    pub fn drain(&mut self) -> Vec<RowId> {
        self.share_count = 0;
        self.shares.iter_mut().flat_map(std::mem::take).flat_map(|share| share.rows).collect()
    }
}

impl Share {
    fn attempts(&self) -> u64 {
        self.failures.iter().copied().max().unwrap_or(0)
    }

    /// When a job restarts after one replica has failed, all of them have to start at the same share.
    fn reopen_orphans(&mut self) -> bool {
        let has_failed = self.attempts() > 0;
        let orphans = self.progress.iter_mut().filter(|progress| has_failed && **progress == Progress::Orphaned);
        orphans.map(|progress| *progress = Progress::Open).count() > 0
    }
}
