//! A checkpoint is cut, closed and loaded in separate steps, with the run going on in between.

use headrace_protocol::{ErrorKind, Ticket};

use super::state::{Row, Stage, Store, located_bytes};
use super::{PARTITIONS, World};
use crate::support::{Saved, kind};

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
        let outcome = kind(self.bench.save());
        if self.store.rows.iter().flat_map(|row| row.cells.values().flatten()).any(|byte| byte.0 != self.bench.unit) {
            return assert_eq!(outcome.err(), Some(ErrorKind::Unavailable));
        }
        let (ticket, saved) = outcome.unwrap();
        for page in &saved.pages {
            for (field, cells) in located_bytes(&page.columns) {
                assert!(page.chunk.rows.ids.iter().map(|&id| &self.row(id).unwrap().cells[&field]).eq(&cells));
            }
        }
        self.checkpoint = Some(Checkpoint { open_cut: Some(ticket), saved, store: self.store.clone() });
    }

    fn load(&mut self, Checkpoint { saved, store, .. }: Checkpoint) {
        let (stages, commit) = self.bench.begin_load(saved);
        self.store = store;
        self.store.rows.iter_mut().for_each(|row| row.created_ms = self.bench.now_ms);
        for stage in stages {
            let cells = self.occupy(&stage.chunk.columns, &stage.stripes);
            self.lay_out(&stage.chunk.rows.ids, cells);
            self.bench.ask(stage).unwrap();
        }
        self.bench.ask(commit).unwrap();
        self.shares.clear();
        for claim in self.claims.iter_mut().filter(|claim| matches!(claim.stage, Stage::Leased(_))) {
            (claim.stage, claim.deadline_ms) = (Stage::Revoked(ErrorKind::NotFound), None);
        }
        self.followers.iter_mut().zip(PARTITIONS).for_each(|(follower, partition)| follower.note_removal(partition));
    }
}
