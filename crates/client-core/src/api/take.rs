use std::ops::RangeBounds;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use headrace_protocol::Result;
use headrace_protocol::messages::{self, Seat};

use super::filter::Filter;
use super::get::window;
use crate::calls::{EncodedPartition, Leased};
use crate::link::whole_millis;
use crate::runtime::Call;
use crate::transfer::Reading;

/// How long a take waits for rows, unless the caller says otherwise.
pub const TAKE_TIMEOUT: Duration = Duration::from_secs(600);
const SOLE_SEAT: Seat = Seat { rank: 0, ranks: 1, replica: 0, replicas: 1 };

/// Tells a stream, or a thread that takes outside of any, from the process's other consumers.
fn new_consumer() -> u64 {
    // All have one length on the wire, or a simulated run would depend on those before it.
    static LAST: AtomicU64 = AtomicU64::new(1 << 56);
    LAST.fetch_add(1, Relaxed) + 1
}

/// A request for rows that a task has not had yet. Its options combine freely.
#[derive(Clone)]
#[must_use]
pub struct Take {
    request: messages::Take,
    filter: Result<Vec<u8>>,
    reading: Reading,
}

impl Take {
    /// Exactly `rows` rows that have all of `fields`, oldest first. The last batch of a sealed partition may be short.
    pub fn new(task: &str, fields: impl IntoIterator<Item: Into<String>>, rows: usize) -> Self {
        Self::of_no_size(task, fields).set(|take| take.row_count = Some(rows as u64))
    }

    /// As many rows as fit in a budget of tokens. A row or group that exceeds it by itself comes alone.
    pub fn tokens(task: &str, fields: impl IntoIterator<Item: Into<String>>, max_tokens: u64) -> Self {
        Self::of_no_size(task, fields).max_tokens(max_tokens)
    }

    /// Adds a budget of tokens, and makes the number of rows an upper bound.
    pub fn max_tokens(self, max_tokens: u64) -> Self {
        self.set(|take| take.tokens_max = Some(max_tokens))
    }

    /// Counts a row's tokens as its size on this field's ragged axis. The default is the longest of the fields.
    pub fn token_field(self, field: &str) -> Self {
        self.set(|take| take.token_field = Some(field.into()))
    }

    /// Reads a row's tokens from this entry of its tag.
    pub fn token_tag(self, name: &str) -> Self {
        self.set(|take| take.token_tag = Some(name.into()))
    }

    /// How long to wait for the rows. The default is 10 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|take| take.timeout_ms = whole_millis(timeout))
    }

    /// Gives a short batch as soon as this many rows are ready.
    pub fn min_rows(self, rows: usize) -> Self {
        self.set(|take| take.rows_enough = Some(rows as u64))
    }

    /// Reads only this part of a field's values, as [`Get::slice`](super::Get::slice) does.
    pub fn slice(mut self, field: &str, range: impl RangeBounds<i64>) -> Self {
        self.reading.windows.0.insert(field.into(), vec![window(range)]);
        self
    }

    /// Gives views where it can, as [`Get::views`](super::Get::views) does.
    pub fn views(mut self) -> Self {
        self.reading.wants_views = true;
        self
    }

    /// Only rows whose tags pass.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter: filter.encode(), ..self }
    }

    /// Only whole groups of this many rows, each with its rows side by side.
    pub fn group_size(self, rows: usize) -> Self {
        self.set(|take| take.group_size = Some(rows as u64))
    }

    /// In the order of an entry of the tags. Rows that lack it come last.
    pub fn order_by(self, name: &str, descending: bool) -> Self {
        self.set(|take| (take.order.by_tag, take.order.descending) = (Some(name.into()), descending))
    }

    /// Drawn at random from the rows that are ready.
    pub fn seed(self, seed: u64) -> Self {
        self.set(|take| take.order.seed = Some(seed))
    }

    /// With a [`seed`](Self::seed), drawn in proportion to an entry of the tags. Rows with no weight come last.
    pub fn weight_by(self, name: &str) -> Self {
        self.set(|take| take.order.weight_tag = Some(name.into()))
    }

    /// Offers each row until it has been acknowledged this many times.
    pub fn uses(self, times: u64) -> Self {
        self.set(|take| take.terms.uses = Some(times))
    }

    /// Takes the rows back unless they are acknowledged within this time.
    pub fn lease(self, time: Duration) -> Self {
        self.set(|take| take.terms.lease_ms = Some(whole_millis(time)))
    }

    /// Sets a row aside once this many deliveries in a row have failed.
    pub fn max_attempts(self, attempts: u64) -> Self {
        self.set(|take| take.terms.attempts_max = Some(attempts))
    }

    /// This rank's share of a batch that is split among `ranks` data-parallel ranks, with tokens balanced. The rows and
    /// the budget are for each rank.
    pub fn rank(self, rank: u64, ranks: u64) -> Self {
        self.set(|take| take.seat = Some(Seat { rank, ranks, ..take.seat.unwrap_or(SOLE_SEAT) }))
    }

    /// This process is one of `replicas` that make up its rank. All of them get the same rows.
    pub fn replica(self, replica: u64, replicas: u64) -> Self {
        self.set(|take| take.seat = Some(Seat { replica, replicas, ..take.seat.unwrap_or(SOLE_SEAT) }))
    }

    pub(super) fn for_new_stream(self) -> Self {
        let number = new_consumer();
        self.set(|take| (take.consumer, take.stream) = (number, number))
    }

    pub(super) fn for_this_thread(self) -> Self {
        thread_local!(static CONSUMER: u64 = new_consumer());
        self.set(|take| take.consumer = CONSUMER.with(u64::clone))
    }

    pub(super) fn send(self, partition: &EncodedPartition) -> Result<Call<Leased>> {
        partition.take(messages::Take { filter: self.filter?, ..self.request }, self.reading)
    }

    fn of_no_size(task: &str, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        let fields = fields.into_iter().map(Into::into).collect();
        let request = messages::Take { task: task.into(), fields, ..Default::default() };
        Self { request, filter: Ok(Vec::new()), reading: Reading::default() }.timeout(TAKE_TIMEOUT)
    }

    fn set(mut self, change: impl FnOnce(&mut messages::Take)) -> Self {
        change(&mut self.request);
        self
    }
}
