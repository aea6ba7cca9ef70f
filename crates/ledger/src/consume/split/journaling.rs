//! A split in the journal.

use std::collections::BTreeMap;

use headrace_protocol::Result;
use headrace_protocol::messages::Seat;
use headrace_protocol::messages::journal::{RoundEntry, SplitHead};

use super::{Holder, Round, Split};
use crate::sets::{self, malformed};

impl Split {
    pub fn head(&self) -> SplitHead {
        SplitHead {
            ranks: self.ranks,
            replicas: self.replicas,
            fields: self.fields.clone(),
            size: self.size.map(Option::unwrap_or_default).into(),
            rounds: sets::encode(&self.rounds.keys().collect()),
            askers: self.askers.iter().flat_map(|&asker| <[u64; 2]>::from(asker)).collect(),
            claimants: self.claimants.clone(),
        }
    }

    pub fn take_changed_rounds(&mut self, all: bool) -> BTreeMap<u64, RoundEntry> {
        self.rounds.iter_mut().filter_map(|(&number, round)| Some((number, round.take_change(all)?))).collect()
    }

    pub fn replay_head(&mut self, head: SplitHead) -> Result<()> {
        let SplitHead { ranks, replicas, fields, size, rounds, askers, claimants } = head;
        let askers: Vec<_> = askers.as_chunks().0.iter().map(|&asker| <(u64, u64)>::from(asker)).collect();
        let size = <[u64; 3]>::try_from(size).ok().filter(|_| ranks.checked_mul(replicas) == Some(askers.len() as u64));
        let size = size.ok_or_else(|| malformed("a split"))?.map(|count| (count > 0).then_some(count));
        let (numbers, mut rounds) = (sets::decode(&rounds)?, std::mem::take(&mut self.rounds));
        rounds.retain(|&number, round| numbers.contains(number) && round.has_shape(ranks, replicas));
        *self = Self { size, ranks, replicas, fields, rounds, next_rounds: vec![0; askers.len()], askers, claimants };
        Ok(())
    }

    pub fn replay_round(&mut self, number: u64, entry: RoundEntry) -> Result<()> {
        let fits = |round: &Round| number < u64::MAX && round.has_shape(self.ranks, self.replicas);
        let round = Some(Round::replay(entry)?).filter(fits);
        self.rounds.insert(number, round.ok_or_else(|| malformed("a round"))?);
        Ok(())
    }

    /// Whether a lease on that share can be. Its round may have been dropped.
    pub fn agrees_with(&self, seat: Seat, number: u64, holder: Holder, lease: u64) -> bool {
        self.rounds.get(&number).is_none_or(|round| {
            seat.rank < self.ranks
                && seat.replica < self.replicas
                && self.fits(seat, &self.fields)
                && round.holder(seat) == Some(holder)
                && round.lease_of(seat) == lease
        })
    }
}
