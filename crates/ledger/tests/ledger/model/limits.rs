//! Partitions' limits, and the puts that wait for them.

use headrace_protocol::messages::{Admitted, Limit, SetLimit};
use headrace_protocol::{ErrorKind, Ticket};

use super::World;
use super::space::distinct_bytes;
use super::state::Claim;
use super::writing::{PRODUCER, Refusal, require};
use crate::support::{Name, Write, kind};

pub const HOLD_MS: u64 = 60_000;

/// Rows and bytes.
type Demand = [u64; 2];

#[derive(Clone, Debug)]
pub struct Applicant {
    pub ticket: Ticket,
    pub write: Write,
    bytes: u64,
    pub deadline_ms: u64,
    /// The room that it holds, once it has had its turn.
    pub promised: Option<Demand>,
}

impl World {
    pub fn set_limit(&mut self, partition: Name) {
        let limit =
            Limit { rows: self.dice.maybe(50, |it| it.one_to(10)), bytes: self.dice.maybe(35, |it| it.one_to(45)) };
        self.bench.ask(SetLimit { partition: partition.into(), limit }).unwrap();
        self.store.limits.insert(partition, limit);
    }

    pub fn ask_for_turn(&mut self, partition: Name) {
        let (write, timeout_ms) = (self.random_write(partition), self.dice.pick(&[0, 40, 200, 200]));
        let ticket = self.bench.send(PRODUCER + self.dice.below(2), write.admit(timeout_ms));
        let bytes = match self.new_bytes(&write) {
            Ok(bytes) => bytes,
            Err(refusal) => return self.expect_admission(ticket, Err(refusal)),
        };
        let deadline_ms = self.bench.now_ms + timeout_ms;
        self.applicants.push(Applicant { ticket, write, bytes, deadline_ms, promised: None });
        self.settle(partition);
        if timeout_ms == 0 && self.applicants.iter().any(|it| it.ticket == ticket && it.promised.is_none()) {
            self.expect_admission(ticket, Err(ErrorKind::StoreFull));
        }
    }

    /// A producer that has had its turn publishes. Now and then one gives up or dies, whether it has had it or not.
    pub fn use_turn(&mut self) {
        let is_giving_up = self.dice.percent(15);
        let candidates: Vec<_> = self.applicants.iter().filter(|it| is_giving_up || it.promised.is_some()).collect();
        let Some(Applicant { ticket, write, .. }) =
            (!candidates.is_empty()).then(|| self.dice.pick(&candidates).clone())
        else {
            return;
        };
        self.applicants.retain(|it| it.ticket != ticket);
        if !is_giving_up {
            self.write_by_key(write, Some(ticket));
        } else if self.dice.percent(50) {
            self.bench.release(ticket, false);
        } else {
            self.bench.disconnect(ticket.connection);
            self.applicants.retain(|it| it.ticket.connection != ticket.connection);
        }
    }

    pub fn time_out_applicant(&mut self, Applicant { ticket, write, promised, .. }: Applicant) {
        match promised {
            Some(_) => self.applicants.retain(|it| it.ticket != ticket),
            None => self.expect_admission(ticket, Err(ErrorKind::StoreFull)),
        }
        self.settle(write.partition);
    }

    pub fn foresee_limit(&self, partition: Name, demand: Demand, had_its_turn: bool) -> Result<(), Refusal> {
        require(self.can_ever_fit(partition, demand), ErrorKind::StoreFull)?;
        let may_pass = self.has_room(partition, demand) && (had_its_turn || self.waiting_puts(partition) == 0);
        if demand[0] == 0 || may_pass { Ok(()) } else { Err(Refusal::OverLimit) }
    }

    /// Only those that add rows, and can fit, keep to their turns.
    pub fn open_door(&mut self, partition: Name) {
        let waiting = self.applicants.iter().filter(|it| it.write.partition == partition && it.promised.is_none());
        let (is_limited, mut is_its_turn) = (self.limit_of(partition) != Limit::default(), true);
        for applicant @ Applicant { ticket, .. } in Vec::from_iter(waiting.cloned()) {
            let demand =
                [self.targets_of(&applicant.write).iter().filter(|it| it.is_none()).count() as u64, applicant.bytes];
            if demand[0] == 0 {
                self.expect_admission(ticket, Ok(is_limited));
            } else if self.store.sealed.contains(partition) {
                self.expect_admission(ticket, Err(ErrorKind::InvalidInput));
            } else if !self.can_ever_fit(partition, demand) {
                self.expect_admission(ticket, Err(ErrorKind::StoreFull));
            } else if is_its_turn && self.has_room(partition, demand) {
                self.expect_admission(ticket, Ok(is_limited));
                let (deadline_ms, promised) = (self.bench.now_ms + HOLD_MS, Some(demand));
                self.applicants.extend(is_limited.then_some(Applicant { deadline_ms, promised, ..applicant }));
            } else {
                is_its_turn = false;
            }
        }
    }

    /// Whether the first waiter of a queue, which cannot be served, has to be told that it never will be.
    pub fn is_crowded_out(&self, Claim { ticket, wish, .. }: &Claim) -> bool {
        let (limit, stored) = (self.limit_of(wish.partition), self.rows_of(wish.partition).count() as u64);
        let fewest = wish.ranks() as u64 * wish.fewest_rows();
        // By bytes the ledger can only estimate. It must not refuse while there are rows enough that could get ready.
        let is_refused = self
            .bench
            .inbox
            .get(ticket)
            .and_then(|reply| reply.failure())
            .is_some_and(|it| it.kind() == ErrorKind::StoreFull);
        let may_be_refused = limit.bytes.is_some() && (fewest > stored || wish.tokens_max.is_some());
        self.waiting_puts(wish.partition) > 0
            && (limit.rows.is_some_and(|limit| fewest > limit.max(stored)) || (may_be_refused && is_refused))
    }

    pub fn limit_of(&self, partition: Name) -> Limit {
        self.store.limits.get(partition).copied().unwrap_or_default()
    }

    pub fn waiting_puts(&self, partition: Name) -> u64 {
        self.applicants.iter().filter(|it| it.write.partition == partition && it.promised.is_none()).count() as u64
    }

    fn can_ever_fit(&self, partition: Name, demand: Demand) -> bool {
        demand[0] == 0 || self.is_within_limit(partition, demand)
    }

    fn has_room(&self, partition: Name, demand: Demand) -> bool {
        let stored =
            [self.rows_of(partition).count(), distinct_bytes(self.rows_of(partition)).len()].map(|it| it as u64);
        let promised = self.applicants.iter().filter(|it| it.write.partition == partition).filter_map(|it| it.promised);
        let total = promised.chain([stored]).fold(demand, |total, next| [0, 1].map(|at| total[at] + next[at]));
        self.is_within_limit(partition, total)
    }

    fn is_within_limit(&self, partition: Name, [rows, bytes]: Demand) -> bool {
        let limit = self.limit_of(partition);
        limit.rows.is_none_or(|limit| rows <= limit) && limit.bytes.is_none_or(|limit| bytes <= limit)
    }

    /// Checks the answer, which says whether there is a limit, and forgets the wait.
    fn expect_admission(&mut self, ticket: Ticket, expected: Result<bool, ErrorKind>) {
        let reply = self.bench.reply::<Admitted>(ticket).map(|reply| kind(reply).map(|it| it.is_limited));
        assert_eq!(reply, Some(expected), "{ticket:?} among {:?}", self.applicants);
        self.applicants.retain(|it| it.ticket != ticket);
    }
}
