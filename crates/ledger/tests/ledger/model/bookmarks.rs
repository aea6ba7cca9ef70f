//! Marks that a task sets, and rewinds to them.

use std::collections::BTreeMap;

use headrace_protocol::messages::{self, Rewind};
use headrace_protocol::{ErrorKind, RowId};

use super::state::{Mark, Row, Stage};
use super::{TASKS, World};
use crate::support::{Name, kind};

const NAMES: [Name; 3] = ["early", "middle", "late"];

impl World {
    pub fn mark(&mut self, partition: Name) {
        let (task, name, keep) = (self.dice.pick(&TASKS), self.dice.pick(&NAMES), self.dice.one_to(3));
        let topic = (partition, task);
        let in_hand = self.random_claim().filter(|claim| claim.stage != Stage::Waiting && claim.wish.topic() == topic);
        let finished = Vec::from_iter(in_hand.iter().map(|claim| self.bench.leases[&claim.ticket]));
        let request =
            messages::Mark { partition: partition.into(), task: task.into(), name: name.into(), keep, finished };
        self.bench.ask(request).unwrap();

        if self.store.bookmarks.entry(topic).or_default().is_empty() {
            let leases = self.claims.iter().filter(|claim| claim.wish.topic() == topic).filter_map(|claim| {
                let Stage::Leased(rows) = &claim.stage else { return None };
                Some((self.bench.leases[&claim.ticket].number, rows.clone()))
            });
            let mut held: Vec<_> = BTreeMap::from_iter(leases).into_values().flatten().collect();
            held.retain(|&id| self.row(id).is_some_and(|row| self.is_held(row, task)));
            self.give_turns(&held, task);
        }
        let marks = self.store_after(in_hand.as_ref()).rows.iter().map(|row| (row.id, row.mark(task))).collect();
        let all = self.store.bookmarks.get_mut(&topic).unwrap();
        all.retain(|(known, _)| *known != name);
        all.push((name, marks));
        all.drain(..all.len().saturating_sub(keep as usize));
        let done: Vec<_> = all[0].1.iter().filter(|(_, mark)| mark.is_done).map(|(&id, _)| id).collect();
        self.change_marks(&done, task, |mark| mark.turn = 0);
        self.clear_finished(partition, &self.ids_of(partition));
    }

    pub fn rewind(&mut self, partition: Name) {
        let task = self.dice.pick(&TASKS);
        let (topic, mut all) =
            ((partition, task), self.store.bookmarks.get(&(partition, task)).cloned().unwrap_or_default());
        let names: Vec<_> = all.iter().map(|(name, _)| *name).chain([NAMES[0]]).collect();
        let name = self.dice.maybe(85, |dice| dice.pick(&names));
        let told =
            kind(self.bench.ask(Rewind { partition: partition.into(), task: task.into(), mark: name.map(Into::into) }));
        match name.map(|name| all.iter().position(|(known, _)| *known == name)) {
            Some(None) => return assert_eq!(told, Err(ErrorKind::NotFound)),
            position => all.truncate(position.flatten().map_or(0, |position| position + 1)),
        }

        let mut count = 0;
        for id in self.ids_of(partition) {
            let then = all.last().and_then(|(_, marks)| marks.get(&id)).copied().unwrap_or_default();
            let (now, is_held) = self.row(id).map(|row| (row.mark(task), self.is_held(row, task))).unwrap();
            let comes_again = then.is_open() && (is_held || !now.is_open() || (now.uses > 0 && now.uses != then.uses));
            let is_rewound = comes_again || (then.is_open() && now.is_rewound);
            let next =
                name.map_or(Mark::default(), |_| Mark { turn: now.turn, is_rewound, is_without_group: false, ..then });
            self.change_marks(&[id], task, |mark| *mark = next);
            count += u64::from(comes_again);
        }
        assert_eq!(told.map(|told| told.rows), Ok(count));
        self.store.bookmarks.insert(topic, all);
        self.shares.retain(|share| share.wish.topic() != topic);
        for claim in Vec::from_iter(self.claims.iter().filter(|claim| claim.wish.topic() == topic).cloned()) {
            match claim.stage {
                Stage::Waiting => self.expect_refusal(claim.ticket, ErrorKind::Unavailable),
                _ => _ = self.close(claim.ticket, Err(ErrorKind::NotFound)),
            }
        }
        self.clear_finished(partition, &self.ids_of(partition));
    }

    /// To be called with rows in the order in which they are drawn.
    pub fn note_drawn(&mut self, ids: &[RowId], topic: (Name, Name)) {
        if self.store.bookmarks.get(&topic).is_some_and(|all| !all.is_empty()) {
            self.give_turns(ids, topic.1);
        }
    }

    /// Whether a rewind could offer it again.
    pub fn is_spared(&self, row: &Row) -> bool {
        TASKS.into_iter().any(|task| {
            let (now, all) = (row.mark(task), self.store.bookmarks.get(&(row.partition, task)));
            all.into_iter().flatten().any(|(_, marks)| marks.get(&row.id).is_none_or(|then| then.is_open()))
                && (!now.is_open() || now.uses > 0 || now.is_rewound || self.is_held(row, task))
        })
    }

    fn give_turns(&mut self, ids: &[RowId], task: Name) {
        for &id in ids {
            let turn = self.bench.fresh_number();
            self.change_marks(&[id], task, |mark| mark.turn = if mark.turn == 0 { turn } else { mark.turn });
        }
    }
}
