//! A checkpoint is cut, closed and loaded in separate steps, with the run going on in between.

use headrace_protocol::{ErrorKind, Ticket};

use super::rounds::{Progress, Share};
use super::state::{Claim, Row, Stage, Store, located_bytes};
use super::{PARTITIONS, World};
use crate::support::{Saved, Wish, kind};

pub struct Checkpoint {
    open_cut: Option<Ticket>,
    saved: Saved,
    store: Store,
}

impl Checkpoint {
    pub fn rows_of_open_cut(&self) -> Option<&[Row]> {
        self.open_cut.map(|_| &self.store.rows[..])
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

    fn cut(&mut self) {
        let in_hand = self.random_claim().filter(|claim| self.dice.percent(60) && claim.stage != Stage::Waiting);
        let outcome = kind(self.bench.save(in_hand.as_ref().map(|claim| claim.ticket).as_slice()));
        if self.store.rows.iter().flat_map(|row| row.cells.values().flatten()).any(|byte| byte.0 != self.bench.unit) {
            return assert_eq!(outcome.err(), Some(ErrorKind::Unavailable));
        }
        let (ticket, saved) = outcome.unwrap();
        for page in &saved.pages {
            for (field, cells) in located_bytes(&page.columns) {
                assert!(page.chunk.rows.ids.iter().map(|&id| &self.row(id).unwrap().cells[&field]).eq(&cells));
            }
        }
        let running = self.store.clone();
        in_hand.iter().for_each(|claim| self.count_as_finished(claim));
        let store = std::mem::replace(&mut self.store, running);
        self.checkpoint = Some(Checkpoint { open_cut: Some(ticket), saved, store });
    }

    fn count_as_finished(&mut self, Claim { ticket, wish, stage, .. }: &Claim) {
        match stage {
            Stage::Leased(rows) if wish.seat.is_none() => self.succeed(rows, wish),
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
                let rows: Vec<_> = had.flat_map(|share| share.rows.clone()).collect();
                let terms = own.map_or(wish.terms, |own| own.wish.terms);
                self.succeed(&rows, &Wish { terms, ..wish.clone() });
            }
            _ => {}
        }
    }

    fn load(&mut self, Checkpoint { saved, store, .. }: Checkpoint) {
        let (stages, commit) = self.bench.begin_load(saved);
        self.store = store;
        self.store.rows.iter_mut().for_each(|row| row.created_ms = self.bench.now_ms);
        self.store
            .rows
            .iter_mut()
            .flat_map(|row| row.marks.values_mut())
            .for_each(|mark| mark.is_without_group = false);
        for stage in stages {
            let cells = self.occupy(&stage.chunk.columns, &stage.stripes);
            self.lay_out(&stage.chunk.rows.ids, cells);
            self.bench.ask(stage).unwrap();
        }
        self.bench.ask(commit).unwrap();
        self.shares.clear();
        for claim in &mut self.claims {
            if let Stage::Leased(rows) | Stage::Ended(rows, _) = claim.stage.clone() {
                (claim.stage, claim.deadline_ms) = (Stage::Ended(rows, Err(ErrorKind::NotFound)), None);
            }
        }
        for partition in PARTITIONS {
            self.clear_finished(partition, &self.rows_of(partition).map(|row| row.id).collect::<Vec<_>>());
        }
        self.followers.iter_mut().zip(PARTITIONS).for_each(|(follower, partition)| follower.note_removal(partition));
    }
}
