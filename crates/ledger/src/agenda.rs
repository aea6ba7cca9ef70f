//! The work that is too long to be done at once, and so is done in steps, between requests.

use std::collections::{BTreeMap, VecDeque};

use headrace_protocol::Ticket;

/// How many rows one step reads. That takes about a millisecond.
pub const STEP_READS: usize = 8192;
/// To put a row in order, or to remove it, takes as long as to read this many.
const READS_PER_CHANGE: usize = 16;
/// A step does so many rows more for each that has come since the last. With 1, it would hardly gain on large puts.
pub const MAKE_UP_FACTOR: usize = 2;

/// What is no longer needed. Each item frees a little of it.
pub type Scrap = Box<dyn Iterator<Item = ()> + Send>;

pub enum Job {
    /// For a partition that is clearing expired rows, or examining rows for a take.
    Resume(String),
    Cut(Ticket),
    Group(Ticket),
    Sift(Ticket),
    /// The oldest of the ruins.
    Demolish,
    Free(Scrap),
}

pub struct Agenda {
    pub step_reads: usize,
    pub written_rows: usize,
    /// They take turns. Each has the count of written rows from when it was added.
    jobs: VecDeque<(Job, usize)>,
    /// The partitions that are to be resumed, with the requests and timeouts that wait for that.
    held_up: BTreeMap<String, Vec<Ticket>>,
}

impl Default for Agenda {
    fn default() -> Self {
        Self { step_reads: STEP_READS, written_rows: 0, jobs: VecDeque::new(), held_up: BTreeMap::new() }
    }
}

impl Agenda {
    /// How many rows one step puts in order, or removes.
    pub fn step_rows(&self) -> usize {
        self.step_reads.div_ceil(READS_PER_CHANGE)
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn add(&mut self, job: Job) {
        self.jobs.push_back((job, self.written_rows));
    }

    /// With how many rows it may remove. That makes up for those written since its last turn, so no writer outruns it.
    pub fn next_job(&mut self) -> Option<(Job, usize)> {
        let (job, written_rows) = self.jobs.pop_front()?;
        Some((job, self.step_rows().saturating_add(MAKE_UP_FACTOR * (self.written_rows - written_rows))))
    }

    /// Has the partition resumed, and the ticket seen to after that.
    pub fn hold_up(&mut self, partition: &str, ticket: Option<Ticket>) {
        if !self.held_up.contains_key(partition) {
            self.add(Job::Resume(partition.into()));
        }
        self.held_up.entry(partition.into()).or_default().extend(ticket);
    }

    pub fn held_up_partitions(&self) -> impl Iterator<Item = &String> {
        self.held_up.keys()
    }

    pub fn take_held_up(&mut self, partition: &str) -> Vec<Ticket> {
        self.held_up.remove(partition).unwrap_or_default()
    }

    pub fn free(&mut self, mut scrap: Scrap) {
        if scrap.nth(self.step_reads).is_some() {
            self.add(Job::Free(scrap));
        }
    }
}

pub fn scrap<T: 'static>(
    items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
) -> impl Iterator<Item = ()> + Send + 'static {
    items.into_iter().map(drop)
}
