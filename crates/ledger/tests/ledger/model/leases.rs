//! The steps of consumers: they ask for rows, succeed, fail, give up, crash and run out of time.

use std::collections::BTreeMap;

use headrace_ledger::STEP_READS;
use headrace_protocol::messages::{Fetch, Seat};
use headrace_protocol::{ErrorKind, RowId, Ticket};

use super::limits::HOLD_MS;
use super::rounds::{Progress, Share};
use super::state::{Claim, Fate, Stage};
use super::{FIELDS, TASKS, TIDY, World};
use crate::support::{Name, Rule, Wish, kind, strings};

const CONNECTIONS: u64 = 4;

impl World {
    pub fn take(&mut self, partition: Name) {
        let (task, rule) = (self.dice.pick(&TASKS), self.dice.pick(&self.rules));
        let mut wish = Wish::random(&mut self.dice, partition, task, rule);
        // Where the ledger is free to choose rows, the model could not know their tokens, or other ranks' shares.
        let are_groups_known = partition == TIDY || wish.rule.group_size.is_none();
        if !are_groups_known {
            (wish.rows, wish.tokens_max) = (wish.rows.or(wish.rule.group_size), None);
            wish.rows_enough = wish.rows_enough.min(wish.rows);
        }
        if are_groups_known && wish.rule.order.seed.is_none() && self.dice.percent(if task == "t" { 85 } else { 5 }) {
            let usual = self.jobs[usize::from(partition == TIDY)];
            let (ranks, replicas) = if self.dice.percent(95) { usual } else { (3, 1) };
            wish.seat =
                Some(Seat { rank: self.dice.below(ranks), ranks, replica: self.dice.below(replicas), replicas });
        }
        (wish.consumer, wish.stream, wish.is_prefetch) =
            (self.dice.below(2), self.dice.below(8) / 7, self.dice.percent(15));
        let ticket = self.bench.send(self.dice.one_to(CONNECTIONS), wish.take());
        if wish.stream != 0 && !wish.is_prefetch {
            let own = self
                .claims
                .iter()
                .filter(|it| it.ticket.connection == ticket.connection && it.wish.topic() == wish.topic());
            for claim in Vec::from_iter(own.filter(|it| it.wish.is_prefetch && it.wish.stream == wish.stream).cloned())
            {
                match claim.stage {
                    Stage::Waiting => self.expect_refusal(claim.ticket, ErrorKind::Drained),
                    _ => self.end(claim.ticket, false, ErrorKind::NotFound),
                }
            }
        }
        if !self.admit(&wish) {
            return self.expect_refusal(ticket, ErrorKind::InvalidInput);
        }
        if let Some(Seat { rank, replica, .. }) = wish.seat {
            let asker = (ticket.connection, wish.stream);
            if self.askers.insert((wish.topic(), rank, replica), asker) != Some(asker) {
                self.change_begun_turns(&wish, |replica| replica.has_restarted = replica.is_done());
            }
        }
        let is_impatient = wish.timeout_ms == 0;
        self.wait(ticket, wish, false);
        if is_impatient && self.claims.iter().any(|claim| claim.ticket == ticket && claim.stage == Stage::Waiting) {
            self.expect_refusal(ticket, ErrorKind::Deadline);
        }
    }

    pub fn fetch(&mut self, partition: Name) {
        let (task, row_count) = (self.dice.pick(&TASKS), self.dice.one_to(3));
        let mut rule = Rule { fields: self.dice.some(&FIELDS, 1, 2), ..Rule::default() };
        rule.fields.sort_unstable();
        let wish = Wish {
            rows: Some(row_count),
            rows_enough: None,
            tokens_max: None,
            ..Wish::random(&mut self.dice, partition, task, rule)
        };
        let fetch = Fetch {
            partition: partition.into(),
            task: task.into(),
            fields: strings(&wish.rule.fields),
            row_count,
            timeout_ms: Some(wish.timeout_ms),
            ..Fetch::default()
        };
        let ticket = self.bench.send(self.dice.one_to(CONNECTIONS), fetch);
        self.wait(ticket, wish, true);
    }

    pub fn acknowledge(&mut self) {
        let Some(claim @ Claim { ticket, .. }) = self.random_claim() else { return };
        match claim.stage {
            Stage::Waiting => {}
            Stage::Leased(_) => {
                assert_eq!([(); 2].map(|()| self.bench.acknowledge(ticket)), [Ok(()), Ok(())]);
                self.finish(&claim);
            }
            Stage::Ended(_, outcome) => assert_eq!(kind(self.bench.acknowledge(ticket)), outcome),
        }
    }

    /// Ends an open lease, in success for the rows that it still holds.
    pub fn finish(&mut self, claim @ Claim { ticket, wish, stage, fates, .. }: &Claim) {
        let Stage::Leased(rows) = stage else { panic!("{claim:?} is not open") };
        self.close(*ticket, Ok(()));
        if wish.seat.is_none() {
            self.succeed(&Vec::from_iter(claim.held_rows()), wish);
        } else if let Some(index) = self.share_held_by(*ticket) {
            for (&id, &fate) in fates {
                if let Fate::Released { has_failed } = fate {
                    *self.shares[index].returned.entry(id).or_default() |= has_failed;
                }
            }
            self.finish_share(index, wish, ticket.connection);
        }
        self.clear_finished(wish.partition, rows);
    }

    pub fn release(&mut self) {
        let (Some(claim), has_failed) = (self.random_claim(), self.dice.percent(70)) else { return };
        self.bench.release(claim.ticket, has_failed);
        self.end(claim.ticket, has_failed, ErrorKind::NotFound);
    }

    pub fn disconnect(&mut self) {
        let connection = self.dice.one_to(CONNECTIONS);
        self.bench.disconnect(connection);
        self.roles.remove(&connection);
        while let Some(claim) =
            self.claims.iter().find(|it| it.ticket.connection == connection && !matches!(it.stage, Stage::Ended(..)))
        {
            self.end(claim.ticket, true, ErrorKind::Unavailable);
        }
        let was_cut_short = |share: &&mut Share| {
            self.claimants.get(&(share.wish.partition, share.wish.task, connection)) == Some(&false)
        };
        let interrupted = self.shares.iter_mut().filter(was_cut_short).flat_map(|share| &mut share.replicas);
        interrupted.for_each(|replica| replica.has_ended = false);
        self.claimants.retain(|claimant, _| claimant.2 != connection);
        let replicas = self.shares.iter_mut().flat_map(|share| &mut share.replicas);
        let done = replicas.filter(|replica| replica.progress == Progress::Done(Some(connection)));
        done.for_each(|replica| replica.progress = Progress::Done(None));
        self.realign();
    }

    pub fn pass_time(&mut self) {
        let time_ms = if self.dice.percent(3) { HOLD_MS } else { self.dice.one_to(25) };
        // A timeout that takes steps is overtaken by the next, which the model does not foresee.
        let deadlines =
            self.claims.iter().filter_map(|it| it.deadline_ms).chain(self.applicants.iter().map(|it| it.deadline_ms));
        if deadlines.filter(|&deadline_ms| deadline_ms < self.bench.now_ms + time_ms).count() > 1 {
            self.bench.ledger.set_step(STEP_READS);
        }
        self.bench.pass_time(time_ms);
        self.bench.ledger.set_step(self.step_reads);
        loop {
            let claims = self.claims.iter().filter_map(|it| Some((it.deadline_ms?, it.ticket)));
            let next = claims.chain(self.applicants.iter().map(|it| (it.deadline_ms, it.ticket))).min();
            let Some((_, ticket)) = next.filter(|&(deadline_ms, _)| deadline_ms < self.bench.now_ms) else { return };
            match self.applicants.iter().find(|it| it.ticket == ticket) {
                Some(applicant) => self.time_out_applicant(applicant.clone()),
                None => self.time_out(ticket),
            }
        }
    }

    fn time_out(&mut self, ticket: Ticket) {
        let Claim { wish, stage, .. } = self.claims.iter().find(|it| it.ticket == ticket).unwrap().clone();
        match stage {
            Stage::Waiting => self.expect_refusal(ticket, ErrorKind::Deadline),
            _ => self.end(ticket, true, ErrorKind::Deadline),
        }
        self.settle(wish.partition);
    }

    pub fn list_set_aside(&mut self, partition: Name) {
        let (task, retry) = (self.dice.pick(&TASKS), self.dice.percent(70));
        let ids: Vec<_> = self.rows_of(partition).filter(|row| row.mark(task).is_set_aside).map(|row| row.id).collect();
        assert_eq!(self.bench.list_set_aside(partition, task, retry), ids);
        self.change_marks(&ids, task, |mark| mark.is_set_aside = !retry);
    }

    fn wait(&mut self, ticket: Ticket, wish: Wish, is_fetch: bool) {
        let (partition, deadline_ms) = (wish.partition, Some(self.bench.now_ms + wish.timeout_ms));
        self.change_marks(&self.ids_of(partition), wish.task, |mark| mark.is_without_group = false);
        self.roles.insert(ticket.connection, wish.topic());
        self.inputs.insert(wish.topic(), wish.rule.fields.clone());
        self.claims.push(Claim {
            ticket,
            wish,
            is_fetch,
            deadline_ms,
            stage: Stage::Waiting,
            fates: BTreeMap::new(),
            is_void: false,
            has_seen_end: false,
        });
        self.settle(partition);
    }

    /// A job of another shape is refused while the present one is at work, and replaces it otherwise. So does one
    /// with another size of batch, once all of the old one's processes have gone.
    fn admit(&mut self, wish: &Wish) -> bool {
        let shape = |wish: &Wish| wish.seat.map(|seat| (seat.ranks, seat.replicas, wish.rule.fields.clone()));
        let clashes = |other: &Wish| {
            other.topic() == wish.topic() && shape(wish).zip(shape(other)).is_some_and(|(new, old)| new != old)
        };
        let mut old_shares = self.shares.iter().filter(|share| clashes(&share.wish));
        let is_busy = self.waiters(wish.topic()).any(|claim| clashes(&claim.wish))
            || old_shares.any(|share| share.any(|progress| matches!(progress, Progress::Held(_))));
        self.shares.retain(|share| is_busy || !clashes(&share.wish));
        if wish.seat.is_some() {
            let size = format!("{:?}", (wish.rows, wish.tokens_max, wish.rule.group_size));
            let is_resized = self.sizes.insert(wish.topic(), size.clone()) != Some(size);
            let has_job = self.has_job(wish.topic());
            self.shares.retain(|share| has_job || !is_resized || share.wish.topic() != wish.topic());
        }
        !is_busy
    }

    /// Seldom one that waits, or has ended.
    pub fn random_claim(&mut self) -> Option<Claim> {
        let is_any = self.dice.percent(25);
        let claims: Vec<_> =
            self.claims.iter().filter(|claim| is_any || matches!(claim.stage, Stage::Leased(_))).collect();
        (!claims.is_empty()).then(|| self.dice.pick(&claims).clone())
    }

    /// Notes how a lease has ended, and forgets a wait.
    pub fn close(&mut self, ticket: Ticket, outcome: Result<(), ErrorKind>) -> Claim {
        let index = self.claims.iter().position(|it| it.ticket == ticket).unwrap();
        let claim = self.claims[index].clone();
        match &claim.stage {
            Stage::Waiting => _ = self.claims.remove(index),
            Stage::Leased(rows) => {
                self.claims[index] =
                    Claim { stage: Stage::Ended(rows.clone(), outcome), deadline_ms: None, ..claim.clone() }
            }
            Stage::Ended(..) => {}
        }
        claim
    }

    fn end(&mut self, ticket: Ticket, has_failed: bool, refusal: ErrorKind) {
        let claim @ Claim { wish, .. } = &self.close(ticket, Err(refusal));
        match (wish.seat, self.share_held_by(ticket)) {
            (None, _) if has_failed => self.fail(&Vec::from_iter(claim.held_rows()), wish),
            (_, Some(index)) => self.give_back_share(index, wish, has_failed),
            _ => {}
        }
    }

    pub fn succeed(&mut self, rows: &[RowId], wish: &Wish) {
        self.change_marks(rows, wish.task, |mark| {
            assert!(!mark.is_done && !mark.is_set_aside, "acknowledged twice");
            (mark.uses, mark.failures, mark.is_rewound) = (mark.uses + 1, 0, false);
            mark.is_done = mark.uses >= wish.terms.uses.unwrap_or(1);
        });
    }

    pub fn fail(&mut self, rows: &[RowId], wish: &Wish) {
        self.change_marks(rows, wish.task, |mark| {
            mark.is_set_aside = wish.terms.attempts_max.is_some_and(|limit| mark.failures + 1 >= limit);
            mark.failures = if mark.is_set_aside { 0 } else { mark.failures + 1 };
        });
    }
}
