//! Every lease, and what became of it. One that has ended takes a bit or so, and can be asked about for ever.

mod journaling;

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::messages::{LeaseId, Seat, Take, Terms};
use headrace_protocol::{Result, RowId, Ticket, ensure, error};
use roaring::{MultiOps, RoaringTreemap};

const EXCEPTIONS_UNSWEPT_MAX: usize = 1024;

/// A connection, and one of its consumers.
pub type Holder = (u64, u64);

/// Of a lease, and of each row in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Held,
    Acknowledged,
    Released,
    /// Of a row: released, and not as a failure.
    Returned,
    TimedOut {
        lease_ms: u64,
    },
    Disconnected,
    /// Another replica has used up the row's attempts.
    SetAside,
    Rewound,
}

pub struct Lease {
    /// The request that took the rows.
    pub ticket: Ticket,
    pub holder: Holder,
    pub partition: String,
    pub task: String,
    pub rows: Vec<RowId>,
    states: Vec<State>,
    /// The holder's seat and the share's round, if the batch was split.
    pub share: Option<(Seat, u64)>,
    pub terms: Terms,
    /// The loop that has prefetched it.
    pub prefetched_by: Option<u64>,
}

#[derive(Default)]
pub struct Leases {
    run: u64,
    last_number: u64,
    /// Those up to this number are from before the last checkpoint was loaded.
    last_outdated: u64,
    open: BTreeMap<u64, Lease>,
    /// By how they ended. Those that are in none of these were acknowledged, as nearly all are.
    failed: BTreeMap<State, RoaringTreemap>,
    /// The rows of acknowledged leases that had already left them in another way.
    exceptions: BTreeMap<u64, Vec<(RowId, State)>>,
    exceptions_after_sweep: usize,
    /// Those that the journal has yet to hear of. `None` for all, and so if there is no journal.
    changed: Option<BTreeSet<u64>>,
}

impl State {
    pub fn of_release(has_failed: bool) -> Self {
        if has_failed { Self::Released } else { Self::Returned }
    }

    fn check(self) -> Result<()> {
        Err(match self {
            Self::Held | Self::Acknowledged => return Ok(()),
            Self::Released | Self::Returned => {
                error!(NotFound, "it was released, or its stream's loop has ended, so its rows were offered again")
            }
            Self::TimedOut { lease_ms } => error!(
                Deadline,
                "its lease of {} s has run out, and its rows were taken back",
                lease_ms as f64 / 1000.0
            ),
            Self::Disconnected => {
                error!(Unavailable, "its lease ended with its connection, and its rows were taken back").lasting()
            }
            Self::Rewound => error!(NotFound, "its task was rewound, which ended its lease"),
            Self::SetAside => error!(NotFound, "some of its rows were set aside when another replica failed on them"),
        })
    }
}

impl Lease {
    pub fn new(ticket: Ticket, take: &Take, rows: Vec<RowId>, share: Option<(Seat, u64)>) -> Self {
        let (partition, task, holder) = (take.partition.clone(), take.task.clone(), (ticket.connection, take.consumer));
        let (states, prefetched_by) = (vec![State::Held; rows.len()], take.prefetch);
        Self { ticket, holder, partition, task, states, rows, share, terms: take.terms, prefetched_by }
    }

    /// `place` is a partition and a task.
    pub fn is_of(&self, place: [&str; 2]) -> bool {
        [&self.partition[..], &self.task] == place
    }

    /// Ends its hold on some of its rows. Returns those that it had held.
    pub fn end_rows(&mut self, is_among: impl Fn(RowId) -> bool, outcome: State) -> Vec<RowId> {
        let held = self.rows.iter().zip(&mut self.states).filter(|(_, state)| **state == State::Held);
        let ended = held.filter(|(row, _)| is_among(**row)).map(|(&row, state)| {
            *state = outcome;
            row
        });
        ended.collect()
    }

    pub fn rows_in(&self, wanted: State) -> impl Iterator<Item = RowId> {
        self.rows.iter().zip(&self.states).filter_map(move |(&row, &state)| (state == wanted).then_some(row))
    }

    pub fn held_rows(&self) -> Vec<RowId> {
        self.rows_in(State::Held).collect()
    }

    /// Those that have left it, and not in success.
    pub fn forfeited_rows(&self) -> impl Iterator<Item = (RowId, State)> {
        let rows = self.rows.iter().copied().zip(self.states.iter().copied());
        rows.filter(|&(_, state)| !matches!(state, State::Held | State::Acknowledged))
    }
}

impl Leases {
    /// `run` tells this ledger's leases from any other's.
    pub fn new(run: u64) -> Self {
        Self { run, ..Self::default() }
    }

    /// The number that the next lease gets.
    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    pub fn grant(&mut self, lease: Lease) -> LeaseId {
        self.last_number += 1;
        self.open.insert(self.last_number, lease);
        self.note_change(self.last_number);
        LeaseId { run: self.run, number: self.last_number }
    }

    pub fn get(&self, number: u64) -> Option<&Lease> {
        self.open.get(&number)
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut Lease> {
        self.note_change(number);
        self.open.get_mut(&number)
    }

    /// Oldest first.
    pub fn open(&self) -> impl Iterator<Item = (u64, &Lease)> {
        self.open.iter().map(|(&number, lease)| (number, lease))
    }

    pub fn of_task(&self, place: [&str; 2]) -> impl Iterator<Item = (u64, &Lease)> {
        self.open().filter(move |(_, lease)| lease.is_of(place))
    }

    pub fn end(&mut self, number: u64, outcome: State) -> Option<Lease> {
        let lease = self.open.remove(&number)?;
        self.note_change(number);
        if outcome == State::Acknowledged {
            let ended: Vec<_> = lease.forfeited_rows().collect();
            self.exceptions.extend((!ended.is_empty()).then_some((number, ended)));
        } else {
            self.failed.entry(outcome).or_default().insert(number);
        }
        Some(lease)
    }

    /// Now and then, forgets what became of rows that are gone, which no change can name. `stored` are the rows of each
    /// partition. The more of those there are, the less often they are looked at.
    pub fn sweep<'a>(&mut self, stored: impl ExactSizeIterator<Item = &'a RoaringTreemap>) {
        if self.exceptions.len() > EXCEPTIONS_UNSWEPT_MAX.max(2 * self.exceptions_after_sweep).max(stored.len()) {
            let stored = stored.union();
            self.exceptions.retain(|_, rows| rows.iter().any(|&(row, _)| stored.contains(row)));
            self.exceptions_after_sweep = self.exceptions.len();
        }
    }

    /// For when a checkpoint is loaded.
    pub fn outdate_all(&mut self) {
        *self = Self { last_number: self.last_number, last_outdated: self.last_number, ..Self::new(self.run) };
    }

    /// Fails unless the lease is open, or was acknowledged.
    pub fn check(&self, LeaseId { run, number }: LeaseId) -> Result<()> {
        if run != self.run {
            return Err(error!(Unavailable, "its lease ended when the controller restarted").lasting());
        }
        if self.open.contains_key(&number) {
            return Ok(());
        }
        ensure!((1..=self.last_number).contains(&number), InvalidInput, "there is no such lease");
        ensure!(number > self.last_outdated, NotFound, "its lease ended when a checkpoint was loaded");
        self.failed.iter().find(|(_, numbers)| numbers.contains(number)).map_or(Ok(()), |(outcome, _)| outcome.check())
    }

    /// Of those that pass the [check](Self::check).
    pub fn numbers_of(&self, ids: &[LeaseId]) -> Vec<u64> {
        ids.iter().filter(|&&id| self.check(id).is_ok()).map(|id| id.number).collect()
    }

    /// Fails unless these rows may be changed through the lease.
    pub fn check_change(&self, id: LeaseId, rows: &[RowId]) -> Result<()> {
        self.check_rows(id, rows, |_| true).map_err(|error| error.context("the batch can no longer be changed"))
    }

    /// As with a whole batch, it does not matter if another replica has had some of them set aside.
    pub fn check_acknowledgement(&self, id: LeaseId, rows: &[RowId]) -> Result<()> {
        self.check_rows(id, rows, |state| state != State::SetAside)
    }

    fn note_change(&mut self, number: u64) {
        self.changed.iter_mut().for_each(|changed| _ = changed.insert(number));
    }

    fn check_rows(&self, id: LeaseId, rows: &[RowId], matters: impl Fn(State) -> bool) -> Result<()> {
        self.check(id)?;
        let open = self.get(id.number).into_iter().flat_map(Lease::forfeited_rows);
        let ended: BTreeMap<_, _> =
            open.chain(self.exceptions.get(&id.number).into_iter().flatten().copied()).collect();
        match rows.iter().find_map(|row| ended.get(row).copied().filter(|&state| matters(state))) {
            Some(State::Released | State::Returned) => {
                Err(error!(NotFound, "some of these rows were released, and so were offered again"))
            }
            other => other.map_or(Ok(()), State::check),
        }
    }
}
