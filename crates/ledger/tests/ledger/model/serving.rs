//! Works out which waiters have to be answered, and holds the ledger's replies against that.

use std::collections::BTreeSet;

use headrace_protocol::messages::{Described, Taken};
use headrace_protocol::{ErrorKind, RowId, Ticket};

use super::batching::Draft;
use super::rounds::{Progress, Share};
use super::space::{located_bytes, stored_bytes};
use super::state::{Claim, Mark, Stage};
use super::{TASKS, World};
use crate::support::{Name, Wish, decode_tag, kind};

impl World {
    pub fn settle(&mut self, partition: Name) {
        loop {
            self.clear_expired(partition);
            self.open_door(partition);
            if !TASKS.map(|task| self.serve_one((partition, task))).contains(&true) {
                return;
            }
        }
    }

    /// Checks that the request has failed in this way, and forgets it.
    pub fn expect_refusal(&mut self, ticket: Ticket, expected: ErrorKind) {
        let reply = self.bench.reply::<Taken>(ticket).map(kind);
        assert_eq!(reply, Some(Err(expected)), "{ticket:?} among {:?}", self.claims);
        self.claims.retain(|claim| claim.ticket != ticket);
    }

    /// Whether a process of a split job is still there.
    pub fn has_job(&self, topic: (Name, Name)) -> bool {
        self.claimants.keys().any(|&(partition, task, _)| (partition, task) == topic)
            || self.waiters(topic).any(|claim| claim.wish.seat.is_some())
    }

    fn serve_one(&mut self, topic: (Name, Name)) -> bool {
        let waiters: Vec<_> = self.waiters(topic).cloned().collect();
        if !self.has_job(topic) && !waiters.is_empty() && self.shares_of(topic).next().is_some() {
            self.shares.retain(|share| share.wish.topic() != topic);
            return true;
        }
        waiters.iter().enumerate().any(|(place, claim)| {
            let is_its_turn =
                !waiters[..place].iter().any(|it| (it.is_fetch, &it.wish.rule) == (claim.is_fetch, &claim.wish.rule));
            let is_served = match claim.is_fetch {
                true => self.try_fetch(claim),
                false => !self.is_undecided(claim) && (self.try_share(claim) || self.try_take(claim, is_its_turn)),
            };
            let is_refused = !is_served && is_its_turn && self.is_crowded_out(claim);
            is_refused.then(|| self.expect_refusal(claim.ticket, ErrorKind::StoreFull));
            is_served || is_refused
        })
    }

    fn try_fetch(&mut self, Claim { ticket, wish, .. }: &Claim) -> bool {
        let Draft { shares, is_full, .. } = self.draft_in_order_of_arrival(wish);
        if is_full {
            let described: Described = self.bench.reply(*ticket).expect("a fetch was left waiting").unwrap();
            assert_eq!(described.rows.ids, shares[0]);
            self.change_marks(&shares[0], wish.task, |mark| {
                *mark = Mark { is_done: true, is_without_group: mark.is_without_group, ..Mark::default() }
            });
            self.claims.retain(|claim| claim.ticket != *ticket);
        }
        is_full
    }

    fn try_take(&mut self, claim @ Claim { wish, .. }: &Claim, is_its_turn: bool) -> bool {
        let Draft { shares, drawn, is_full, is_determined } = self.draft(wish);
        let is_held_up =
            wish.seat.is_some() && !self.store.sealed.contains(wish.partition) && self.has_laggard(wish.topic());
        if is_held_up || (!is_full && self.awaits_rows(wish, |row| self.is_doubtful(row, wish))) {
            return false;
        }
        if shares.iter().all(Vec::is_empty) {
            return !self.awaits_rows(wish, |row| self.is_stranded(row, &wish.rule.fields)) && self.try_end(claim);
        }
        if !is_its_turn {
            return false;
        }
        if wish.seat.is_none() {
            let eligible: BTreeSet<_> = self.eligible(wish).iter().map(|row| row.id).collect();
            let ids = self.expect_delivery(claim, is_determined.then_some(&shares[0]));
            assert_eq!(eligible.intersection(&ids.iter().copied().collect()).count(), ids.len(), "not eligible");
            assert!(ids.len() == shares[0].len() || (wish.tokens_max.is_some() && !ids.is_empty()), "wrong size");
            wish.check_batch(&self.groups_and_tokens(wish, &ids));
            self.note_end(claim, false);
            self.note_drawn(&ids, wish.topic());
            return true;
        }
        self.note_drawn(&drawn, wish.topic());
        if self.shares_of(wish.topic()).next().is_none() {
            self.claimants.retain(|&(partition, task, _), _| (partition, task) != wish.topic());
        }
        let round = self.bench.fresh_number();
        for (rank, rows) in (0..).zip(shares) {
            wish.check_batch(&self.groups_and_tokens(wish, &rows));
            self.shares.push(Share::new(wish, round, rank, rows));
        }
        self.try_share(claim)
    }

    fn try_share(&mut self, claim @ Claim { ticket, wish, .. }: &Claim) -> bool {
        let open = self.shares.iter().position(|share| share.progress_of(wish) == Some(Progress::Open));
        let Some((index, seat)) = open.zip(wish.seat) else { return false };
        self.claimants.insert((wish.partition, wish.task, ticket.connection), false);
        let is_intact = |&id: &RowId| self.row(id).is_some_and(|row| self.has_fields(row, &wish.rule.fields));
        let intact: Vec<_> = self.shares[index].rows.iter().copied().filter(is_intact).collect();
        let share = &mut self.shares[index];
        let is_refused = intact != share.rows && share.was_seen();
        share.was_refused = is_refused || (share.was_refused && share.was_seen());
        self.begin_share(index, wish, *ticket);
        if is_refused {
            self.shares[index].replicas[seat.replica as usize].last_take = None;
            // If it is the last to come, all rows are just offered again.
            let share = &mut self.shares[index];
            if (0..).zip(&share.replicas).all(|(replica, it)| it.is_through || replica == seat.replica) {
                share.returned.clear();
            }
            self.finish_share(index, wish, ticket.connection);
            self.expect_refusal(*ticket, ErrorKind::NotFound);
        } else {
            self.shares[index].rows.clone_from(&intact);
            self.expect_delivery(claim, Some(&intact));
        }
        true
    }

    fn expect_delivery(&mut self, Claim { ticket, wish, .. }: &Claim, expected: Option<&Vec<RowId>>) -> Vec<RowId> {
        let Some(Ok(Taken { rows: listed, columns, .. })) = self.bench.reply(*ticket) else {
            panic!("{wish:?} was not served with {expected:?}");
        };
        assert!(expected.is_none_or(|ids| *ids == listed.ids), "{wish:?} got {:?}, not {expected:?}", listed.ids);
        let rows: Vec<_> = listed.ids.iter().map(|&id| self.row(id).unwrap()).collect();
        assert_eq!(located_bytes(&columns), stored_bytes(&rows, &wish.rule.fields));
        assert!(listed.tags.iter().unwrap().map(decode_tag).eq(rows.iter().map(|row| row.tag.clone())));

        let claim = self.claims.iter_mut().find(|claim| claim.ticket == *ticket).unwrap();
        claim.deadline_ms = wish.terms.lease_ms.map(|time| self.bench.now_ms + time);
        claim.stage = Stage::Leased(listed.ids.clone());
        listed.ids
    }

    fn groups_and_tokens(&self, wish: &Wish, ids: &[RowId]) -> Vec<(Option<i64>, u64)> {
        ids.iter().map(|&id| self.row(id).unwrap()).map(|row| (row.group, row.tokens(wish))).collect()
    }
}
