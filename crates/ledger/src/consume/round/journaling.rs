//! A round in the journal.

use headrace_protocol::Result;
use headrace_protocol::messages::Seat;
use headrace_protocol::messages::journal::{RoundEntry, ShareEntry, TurnEntry};

use super::{Progress, Round, Share, Turn};
use crate::sets::malformed;

impl Turn {
    fn describe(&self) -> TurnEntry {
        let &Self { lease, failures, is_through, awaits_retry, is_outdated, has_restarted, has_ended, .. } = self;
        let (progress, (session, consumer)) = match self.progress {
            Progress::Open => (0, (0, 0)),
            Progress::Held(holder) => (1, holder),
            Progress::Done { connection } => (2, (connection, 0)),
            Progress::Orphaned => (3, (0, 0)),
        };
        TurnEntry {
            progress,
            session,
            consumer,
            lease,
            failures,
            is_through,
            awaits_retry,
            is_outdated,
            has_restarted,
            has_ended,
        }
    }

    fn replay(entry: TurnEntry) -> Result<Self> {
        let TurnEntry { lease, failures, is_through, awaits_retry, is_outdated, has_restarted, has_ended, .. } = entry;
        let progress = match entry.progress {
            _ if failures > u64::MAX / 2 => return Err(malformed("a turn")),
            0 => Progress::Open,
            1 => Progress::Held((entry.session, entry.consumer)),
            2 => Progress::Done { connection: entry.session },
            3 => Progress::Orphaned,
            _ => return Err(malformed("a turn")),
        };
        Ok(Self { progress, lease, failures, is_through, awaits_retry, is_outdated, has_restarted, has_ended })
    }
}

impl Round {
    /// `None` if it has not changed since the last call, and is not asked for `anyway`.
    pub fn take_change(&mut self, anyway: bool) -> Option<RoundEntry> {
        (!std::mem::replace(&mut self.is_written, true) || anyway).then(|| {
            let shares = self.shares.iter().map(|share| ShareEntry {
                rows: share.rows.clone(),
                is_settled: share.is_settled,
                was_refused: share.was_refused,
                returned: share.returned.clone(),
                turns: share.turns.iter().map(Turn::describe).collect(),
            });
            RoundEntry {
                uses: self.uses,
                is_disturbed: self.is_disturbed,
                has_seen_end: self.has_seen_end,
                shares: shares.collect(),
            }
        })
    }

    pub fn replay(RoundEntry { uses, is_disturbed, shares, has_seen_end }: RoundEntry) -> Result<Self> {
        let shares = shares.into_iter().map(|ShareEntry { rows, is_settled, was_refused, returned, turns }| {
            Ok(Share {
                rows,
                is_settled,
                was_refused,
                returned,
                turns: turns.into_iter().map(Turn::replay).collect::<Result<_>>()?,
            })
        });
        let shares = shares.collect::<Result<_>>()?;
        let mut round = Self { uses, shares, unfinished: 0, is_disturbed, has_seen_end, is_written: true };
        round.unfinished = round.turns().filter(|turn| !turn.is_done()).count();
        Ok(round)
    }

    pub fn lease_of(&self, seat: Seat) -> u64 {
        self.turn(seat).lease
    }

    pub fn has_shape(&self, ranks: u64, replicas: u64) -> bool {
        self.shares.len() as u64 == ranks && self.shares.iter().all(|share| share.turns.len() as u64 == replicas)
    }
}
