//! A checkpoint is cut, closed and loaded in separate steps, with the run going on in between.

use std::collections::BTreeMap;

use headrace_protocol::messages::Commit;
use headrace_protocol::{ErrorKind, Ticket};

use super::rounds::{Progress, Share};
use super::space::{bytes_at, distinct_bytes};
use super::state::{Byte, Claim, Fate, Stage, Store};
use super::{PARTITIONS, World};
use crate::support::{DRIVER, Saved, Wish, kind};

pub struct Checkpoint {
    open_cut: Option<Ticket>,
    saved: Saved,
    /// Where the bytes in its file were read from, in their order there.
    carried: Vec<Byte>,
    store: Store,
}

impl Checkpoint {
    pub fn bytes_of_open_cut(&self) -> &[Byte] {
        self.open_cut.map_or(&[], |_| &self.carried)
    }
}

impl World {
    pub fn go_on_with_checkpoint(&mut self) {
        match self.checkpoint.take() {
            None => self.cut(),
            Some(checkpoint @ Checkpoint { open_cut: Some(ticket), .. }) => {
                self.bench.release(ticket, false);
                self.checkpoint = Some(Checkpoint { open_cut: None, ..checkpoint });
            }
            Some(checkpoint) => self.load(checkpoint),
        }
    }

    /// As it would be if that batch were acknowledged.
    pub fn store_after(&mut self, in_hand: Option<&Claim>) -> Store {
        let running = self.store.clone();
        in_hand.into_iter().for_each(|claim| self.count_as_finished(claim));
        std::mem::replace(&mut self.store, running)
    }

    fn cut(&mut self) {
        let in_hand = self.random_claim().filter(|claim| self.dice.percent(60) && claim.stage != Stage::Waiting);
        let with_cells = self.dice.percent(70);
        let outcome = kind(self.bench.cut(in_hand.as_ref().map(|claim| claim.ticket).as_slice(), with_cells));
        let mut store = self.store_after(in_hand.as_ref());
        store.rows.iter_mut().filter(|_| !with_cells).for_each(|row| row.cells.clear());
        if store.rows.iter().flat_map(|row| row.cells.values()).any(|cell| self.is_lost(cell)) {
            return assert_eq!(outcome.err(), Some(ErrorKind::Unavailable));
        }
        let (ticket, saved) = outcome.unwrap();
        let carried: Vec<_> = saved.pages.iter().flat_map(|page| page.bytes.places().flat_map(bytes_at)).collect();
        let mut sorted = carried.clone();
        sorted.sort_unstable();
        assert_eq!(sorted, Vec::from_iter(distinct_bytes(&store.rows)), "each byte is saved once");
        self.checkpoint = Some(Checkpoint { open_cut: Some(ticket), saved, carried, store });
    }

    fn count_as_finished(&mut self, claim @ Claim { ticket, wish, stage, .. }: &Claim) {
        match stage {
            Stage::Leased(_) if wish.seat.is_none() => self.succeed(&Vec::from_iter(claim.held_rows()), wish),
            Stage::Leased(_) | Stage::Ended(_, Ok(())) => {
                let own = self.shares.iter().find(|it| it.replicas.iter().any(|it| it.last_take == Some(*ticket)));
                let shares = || self.shares_of(wish.topic());
                let earlier = shares().filter(|it| own.is_some_and(|own| it.round <= own.round));
                let is_in_hand = |share: &Share, replica: usize| match share.replicas[replica].progress {
                    Progress::Held(held) if held != *ticket => {
                        let mut before = shares().filter(|it| it.rank == share.rank && it.round < share.round);
                        own.is_some_and(|own| own.round == share.round)
                            && !before.any(|it| matches!(it.replicas[replica].progress, Progress::Held(_)))
                    }
                    progress => progress != Progress::Open,
                };
                let had = earlier.filter(|it| !it.is_settled && !it.was_refused);
                let had = had.filter(|it| (0..it.replicas.len()).any(|replica| is_in_hand(it, replica)));
                let kept = had.flat_map(|share| share.rows.iter().filter(|id| !share.returned.contains_key(id)));
                let replicas = self.claims.iter().filter(|it| {
                    let is_replica = it.wish.seat.is_some_and(|seat| seat.replicas > 1);
                    is_replica && it.wish.topic() == wish.topic() && matches!(it.stage, Stage::Leased(_))
                });
                let is_given_up =
                    |id| replicas.clone().any(|it| it.fates.get(id).is_some_and(|&it| it != Fate::Acknowledged));
                let rows: Vec<_> = kept.filter(|id| !is_given_up(id)).copied().collect();
                let terms = own.map_or(wish.terms, |own| own.wish.terms);
                self.succeed(&rows, &Wish { terms, ..wish.clone() });
            }
            _ => {}
        }
    }

    fn load(&mut self, Checkpoint { saved, carried, mut store, .. }: Checkpoint) {
        let (stages, commit) = self.bench.begin_load(saved);
        let (mut fresh, keep_cells) = (Vec::new(), self.dice.percent(if carried.is_empty() { 80 } else { 20 }));
        for stage in stages {
            fresh.extend(self.occupy(&stage.chunk.columns, &stage.stripes).into_iter().flatten().flatten());
            self.bench.ask(stage).unwrap();
            if self.dice.percent(2) {
                return self.bench.release(Ticket { connection: DRIVER, request: commit.load }, false);
            }
        }
        self.bench.ask(Commit { keep_cells, ..commit }).unwrap();

        assert_eq!(fresh.len(), carried.len());
        let moved = BTreeMap::from_iter(carried.into_iter().zip(fresh));
        for row in &mut store.rows {
            row.cells.values_mut().flat_map(|cell| &mut cell.bytes).for_each(|byte| *byte = moved[byte]);
            if let Some(stored) = self.row(row.id).filter(|_| keep_cells && row.cells.is_empty()) {
                row.cells.clone_from(&stored.cells);
            }
            row.created_ms = self.bench.now_ms;
            row.marks.values_mut().for_each(|mark| mark.is_without_group = false);
        }
        self.store = store;
        self.shares.clear();
        for claim in &mut self.claims {
            if let Stage::Leased(rows) | Stage::Ended(rows, _) = claim.stage.clone() {
                (claim.stage, claim.deadline_ms) = (Stage::Ended(rows, Err(ErrorKind::NotFound)), None);
            }
        }
        for partition in PARTITIONS {
            self.clear_finished(partition, &self.ids_of(partition));
        }
        self.followers.iter_mut().zip(PARTITIONS).for_each(|(follower, partition)| follower.note_removal(partition));
    }
}
