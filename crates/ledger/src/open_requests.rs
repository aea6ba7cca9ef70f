//! The requests that are still open, their deadlines, and the replies that are due.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use headrace_protocol::messages::{Clear, Commit, Count, Cut, CutMade, Page, Reply, RequestBody};
use headrace_protocol::{Result, RowId, Ticket, UnitId, ensure};

use crate::group_sizes::GroupSizes;
use crate::readers::Reading;
use crate::rows::{Filter, Pager, Staging};

/// What a request waits for, or holds.
pub enum Claim {
    /// A take or a fetch, in one of the task's queues.
    Waiting {
        partition: String,
        task: String,
        serial: u64,
    },
    /// Waits for a change to the partition.
    Observing {
        partition: String,
    },
    /// By its number.
    Lease(u64),
    /// Rows that a fetch has consumed. They are offered again if the fetch turns out to have been cancelled.
    Fetched {
        partition: String,
        task: String,
        rows: Vec<RowId>,
    },
    Reading(Reading),
    /// Waits until a partition has cleared its expired rows.
    Postponed(Box<RequestBody>),
    /// A list that has a snapshot, and has had that many pages of it.
    Listing {
        filter: Filter,
        pages: u64,
    },
    /// Counts the groups in a snapshot.
    Grouping(GroupSizes),
    /// It has a sieve.
    Sifting(Box<Sifted>),
    /// Waits for room in the controller's budget.
    AwaitingRoom,
    /// Waits for room within the partition's limit, or holds it.
    AtDoor {
        partition: String,
        serial: u64,
    },
    /// The sampler's host, waiting for a question.
    Consulting,
    /// A cut that waits for the hosted sampler's state.
    CutPending(Cut),
    /// A cut whose snapshot is being copied into pages.
    Cutting {
        reading: Reading,
        made: Box<CutMade>,
        pager: Pager,
    },
    /// A copy of the ledger at one moment. The cells that it names are not freed while it is open.
    Cut {
        reading: Reading,
        pages: VecDeque<Page>,
    },
    Staging(Staging),
    /// A load that waits for the hosted sampler to accept its state.
    CommitPending(Commit),
    /// Keeps the unit from taking new cells.
    Drain(UnitId),
    Publishing {
        weights: String,
    },
    AwaitingVersion {
        weights: String,
    },
    /// Keeps it from being freed.
    Version {
        weights: String,
        id: u64,
    },
}

/// A request for all rows that pass a filter.
#[allow(clippy::large_enum_variant, reason = "a claim has it in a box")]
pub enum Sifted {
    Count(Count),
    Clear(Clear),
}

#[derive(Default)]
pub struct OpenRequests {
    pub now_ms: u64,
    pub replies: Vec<(Ticket, Reply)>,
    /// The fetches whose claims have begun or ended since the journal's last entry. `None` if there is no journal.
    pub changed_fetches: Option<BTreeSet<Ticket>>,
    claims: BTreeMap<Ticket, (Claim, Option<u64>)>,
    deadlines: BTreeSet<(u64, Ticket)>,
}

impl OpenRequests {
    pub fn check_unused(&self, ticket: Ticket) -> Result<()> {
        ensure!(!self.claims.contains_key(&ticket), InvalidInput, "request {} is still open", ticket.request);
        Ok(())
    }

    /// The time is known to the millisecond, so one is added: nothing ends early.
    pub fn deadline_in(&self, time_ms: u64) -> u64 {
        self.now_ms.saturating_add(time_ms).saturating_add(1)
    }

    /// Replaces whatever claim the ticket has.
    pub fn open(&mut self, ticket: Ticket, claim: Claim, time_ms: Option<u64>) {
        self.close(ticket);
        let deadline = time_ms.map(|time| self.deadline_in(time));
        self.deadlines.extend(deadline.map(|deadline| (deadline, ticket)));
        self.note_change(ticket, &claim);
        self.claims.insert(ticket, (claim, deadline));
    }

    pub fn close(&mut self, ticket: Ticket) -> Option<Claim> {
        let (claim, deadline) = self.claims.remove(&ticket)?;
        deadline.into_iter().for_each(|deadline| _ = self.deadlines.remove(&(deadline, ticket)));
        self.note_change(ticket, &claim);
        Some(claim)
    }

    fn note_change(&mut self, ticket: Ticket, claim: &Claim) {
        if let (Some(changed), Claim::Fetched { .. }) = (&mut self.changed_fetches, claim) {
            changed.insert(ticket);
        }
    }

    /// Replies to a request, and ends its claim.
    pub fn answer(&mut self, ticket: Ticket, reply: impl Into<Reply>) {
        self.close(ticket);
        self.replies.push((ticket, reply.into()));
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Claim> {
        self.claims.get(&ticket).map(|(claim, _)| claim)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Claim> {
        self.claims.get_mut(&ticket).map(|(claim, _)| claim)
    }

    pub fn claims(&self) -> impl Iterator<Item = (Ticket, &Claim)> {
        self.claims.iter().map(|(&ticket, (claim, _))| (ticket, claim))
    }

    /// Oldest first.
    pub fn claims_of(&self, connection: u64) -> impl DoubleEndedIterator<Item = &Claim> {
        self.claims.range(Ticket::all_of(connection)).map(|(_, (claim, _))| claim)
    }

    pub fn tickets_of(&self, connection: u64) -> Vec<Ticket> {
        self.claims.range(Ticket::all_of(connection)).map(|(&ticket, _)| ticket).collect()
    }

    pub fn has_deadline(&self, ticket: Ticket) -> bool {
        self.claims.get(&ticket).is_some_and(|(_, deadline)| deadline.is_some())
    }

    pub fn lift_deadline(&mut self, ticket: Ticket) {
        self.close(ticket).into_iter().for_each(|claim| self.open(ticket, claim, None));
    }

    pub fn next_deadline(&self) -> Option<u64> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// A ticket whose deadline has passed. Its claim is still open.
    pub fn pop_overdue(&mut self) -> Option<Ticket> {
        self.next_deadline().filter(|&deadline| deadline <= self.now_ms)?;
        self.deadlines.pop_first().map(|(_, ticket)| ticket)
    }
}
