//! When a stream ends, and how many rows it is left without.

use headrace_protocol::ErrorKind;
use headrace_protocol::messages::Taken;

use super::rounds::Progress;
use super::state::{Claim, Row, Stage};
use super::{FIELDS, TASKS, World};
use crate::support::{Name, Wish};

impl World {
    /// Whether rows may still come, or one that lacks a field is worth waiting for.
    pub fn awaits_rows(&self, wish: &Wish, is_given_up: impl Fn(&Row) -> bool) -> bool {
        let is_wanted = |row: &&Row| row.is_open_to(wish.task) && wish.rule.passes(&row.tag) && !is_given_up(row);
        let wanted = || self.rows_of(wish.partition).filter(is_wanted);
        let can_be_whole = |row: &Row| {
            let members = wanted().filter(|other| row.group.is_some() && other.group == row.group);
            wish.rule.group_size.is_none_or(|size| members.count() as u64 >= size)
        };
        !self.store.sealed.contains(wish.partition)
            || wanted().any(|row| self.is_unready(row, wish) && can_be_whole(row))
    }

    pub fn is_doubtful(&self, row: &Row, wish: &Wish) -> bool {
        self.is_unready(row, wish) && TASKS.iter().any(|task| row.mark(task).is_given_up())
    }

    pub fn is_stranded(&self, row: &Row, fields: &[Name]) -> bool {
        fields.iter().any(|field| self.lacks_for_good(row, field, FIELDS.len()))
    }

    /// Returns whether the take has to be told that the stream has ended, and checks that it was.
    pub fn try_end(&mut self, claim @ Claim { ticket, wish, .. }: &Claim) -> bool {
        if !wish.is_prefetch && self.may_get_rows_back(claim) {
            return false;
        }
        let end = self.bench.reply::<Taken>(*ticket).expect("the stream did not end").unwrap_err();
        let is_left = |row: &&Row| match self.is_held(row, wish.task) {
            true => row.mark(wish.task).uses + 1 < wish.terms.uses.unwrap_or(1),
            false => !row.mark(wish.task).is_done,
        };
        let left_over = if wish.is_prefetch { 0 } else { self.rows_of(wish.partition).filter(is_left).count() as u64 };
        let lacks_groups =
            wish.rule.group_size.is_some() && self.rows_of(wish.partition).all(|row| row.group.is_none());
        if !(lacks_groups && left_over > 0 && end.kind() == ErrorKind::InvalidInput) {
            assert_eq!((end.kind(), end.rows_left_over()), (ErrorKind::Drained, left_over), "{end}");
        }
        self.claims.retain(|claim| claim.ticket != *ticket);
        if !wish.is_prefetch {
            self.note_end(claim, true);
            let is_loose = |row: &&Row| {
                let is_lacking = !self.has_fields(row, &wish.rule.fields) && self.is_stranded(row, &wish.rule.fields);
                let is_open = row.is_open_to(wish.task) && !self.is_held(row, wish.task);
                is_open && !is_lacking && wish.rule.passes(&row.tag) && row.group.is_some()
            };
            let loose: Vec<_> = self.rows_of(wish.partition).filter(is_loose).map(|row| row.id).collect();
            let rows = self.store.rows.iter_mut().filter(|row| row.partition == wish.partition);
            rows.for_each(|row| row.marks.entry(wish.task).or_default().is_without_group = loose.contains(&row.id));
        }
        if !wish.is_prefetch && wish.seat.is_some() {
            self.claimants.entry((wish.partition, wish.task, ticket.connection)).and_modify(|it| *it = true);
            self.shares.iter_mut().filter(|it| it.wish.topic() == wish.topic()).for_each(|it| it.has_seen_end = true);
            self.change_begun_turns(wish, |replica| replica.has_ended = true);
        }
        true
    }

    /// Of the claim's consumer, on all of its leases.
    pub fn note_end(&mut self, Claim { ticket, wish, .. }: &Claim, has_seen_end: bool) {
        let consumer = |connection, wish: &Wish| (connection, wish.consumer, wish.topic());
        let own = self
            .claims
            .iter_mut()
            .filter(|it| consumer(it.ticket.connection, &it.wish) == consumer(ticket.connection, wish));
        own.for_each(|claim| claim.has_seen_end = has_seen_end);
    }

    fn is_unready(&self, row: &Row, wish: &Wish) -> bool {
        !self.has_fields(row, &wish.rule.fields) && !self.is_held(row, wish.task)
    }

    fn lacks_for_good(&self, row: &Row, field: Name, depth: usize) -> bool {
        let writers =
            TASKS.iter().filter_map(|&task| Some((task, self.store.writers.get(&(row.partition, field, task))?)));
        let cannot_write = |(task, inputs): (Name, &Vec<Name>)| {
            row.mark(task).is_given_up() || inputs.iter().any(|input| self.lacks_for_good(row, input, depth - 1))
        };
        depth > 0
            && !self.has_fields(row, &[field])
            && writers.clone().count() > 0
            && writers.into_iter().all(cannot_write)
    }

    fn may_get_rows_back(&self, asking @ Claim { wish, .. }: &Claim) -> bool {
        let consumer = |claim: &Claim| (claim.ticket.connection, claim.wish.consumer);
        let has_unsettled_shares = self.shares_of(wish.topic()).any(|share| !share.is_settled);
        let leases = self
            .claims
            .iter()
            .filter(|it| it.wish.topic() == wish.topic() && matches!(it.stage, Stage::Leased(_)) && !it.is_void);
        if wish.seat.is_some() {
            let is_for_this_seat = |lease: &&Claim| {
                self.shares.iter().any(|it| it.progress_of(wish) == Some(Progress::Held(lease.ticket)))
            };
            return leases.filter(is_for_this_seat).any(|lease| consumer(lease) != consumer(asking))
                || self.may_recur(asking)
                || (wish.terms.uses > Some(1) && has_unsettled_shares);
        }
        let is_waiting = |lease: &Claim| {
            self.waiters(wish.topic()).any(|it| !it.is_fetch && !it.wish.is_prefetch && consumer(it) == consumer(lease))
        };
        self.rows_of(wish.partition).any(|row| self.is_held(row, wish.task))
            && (has_unsettled_shares
                || leases.filter(|it| it.wish.seat.is_none()).any(|it| !it.has_seen_end && !is_waiting(it)))
    }
}
