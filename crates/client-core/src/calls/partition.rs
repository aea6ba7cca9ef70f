//! The operations that have something for each row, with keys, tags, groups and cells as they are on the wire.
//!
//! A `Partition` converts those from and to Rust's types. The bindings convert them from and to Python's, and would
//! allocate for each row if they went through Rust's.

use std::time::Duration;

use headrace_protocol::messages::{AwaitCleared, Changes, Clear, Follow, Query};

use super::client::WireClient;
use super::listing::joined;
use crate::link::{Patience, whole_millis};
use crate::runtime::Call;

#[derive(Clone)]
pub struct EncodedPartition {
    pub client: WireClient,
    pub name: String,
}

impl EncodedPartition {
    /// The request's own `partition` is ignored.
    pub fn clear(&self, request: Clear) -> Call<()> {
        match request.searches_partition() {
            true => self.ask_and_await_cleared(|partition| Clear { partition, ..request }).void(),
            false => self.ask(|partition| Clear { partition, ..request }).void(),
        }
    }

    /// As [`ask`](Self::ask), for a change that may clear so many rows that they are freed in steps.
    ///
    /// Its reply cannot wait for those: with a data folder, it has to be in the same entry as the change.
    pub fn ask_and_await_cleared<Q: Query<Answer: Send> + 'static>(
        &self,
        request: impl FnOnce(String) -> Q,
    ) -> Call<Q::Answer> {
        self.ask(request).lasting_through(self.ask(|partition| AwaitCleared { partition }))
    }

    /// `request` is given the partition's name.
    pub fn ask<Q: Query<Answer: Send> + 'static>(&self, request: impl FnOnce(String) -> Q) -> Call<Q::Answer> {
        self.client.ask(request(self.name.clone()))
    }

    pub fn changes(&self, cursor: Option<&str>, filter: Vec<u8>, timeout: Duration) -> Call<Changes> {
        let (partition, cursor, timeout_ms) = (self.name.clone(), cursor.map(Into::into), whole_millis(timeout));
        let request = Follow { partition, cursor, filter, timeout_ms };
        match request.cursor {
            Some(_) => self.client.await_answer(request),
            None => joined(self.client.ask_in_pages(request, Patience::of(Some(Duration::from_millis(timeout_ms))))),
        }
    }
}
