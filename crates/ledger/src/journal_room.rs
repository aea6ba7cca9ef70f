//! Keeps deliveries within what the journal can take. One that did not fit would stall it, and with it all reads, and the
//! clears that could make room.

use std::collections::BTreeMap;

use headrace_protocol::{Error, Result, Ticket, error};

/// About what a take adds to an entry for each row, and a fetch, whose reply is kept, for each cell too.
pub const DELIVERED_BYTES: u64 = 16;

#[derive(Default)]
pub struct JournalRoom {
    /// What deliveries may add to the next entry, and why it is no more. `None` if there is no journal.
    limit: Option<(u64, String)>,
    /// Since the limit was set.
    claimed_bytes: u64,
    /// The takes that have their rows and wait for room, with the bytes that each needs.
    held_back: BTreeMap<Ticket, u64>,
}

impl JournalRoom {
    /// Returns the takes that may fit now.
    pub fn set(&mut self, bytes: u64, cause: String) -> Vec<Ticket> {
        // What was claimed is about to be written, and is not in that figure yet.
        let bytes = bytes.saturating_sub(std::mem::take(&mut self.claimed_bytes));
        self.limit = Some((bytes, cause));
        let mut fitting = Vec::new();
        self.held_back.retain(|&ticket, needed| (*needed <= bytes).then(|| fitting.push(ticket)).is_none());
        fitting
    }

    /// Returns whether the take may have its rows. If not, it waits in its turn.
    pub fn admit_take(&mut self, ticket: Ticket, rows: u64) -> bool {
        let bytes = rows.saturating_mul(DELIVERED_BYTES);
        let fits = self.claim(bytes);
        self.held_back.extend((!fits).then_some((ticket, bytes)));
        fits
    }

    /// A fetch cannot wait here, since even the empty answer to a poll is kept. Its client waits.
    pub fn admit_fetch(&mut self, rows: u64, fields: usize) -> Result<()> {
        let fits = self.claim(rows.max(1).saturating_mul(1 + fields as u64).saturating_mul(DELIVERED_BYTES));
        if fits { Ok(()) } else { Err(self.refusal().with_amount(1)) }
    }

    /// For a take whose wait is over. Returns why it has got no rows, if it was for want of room.
    pub fn end_wait(&mut self, ticket: Ticket) -> Option<Error> {
        self.held_back.remove(&ticket).map(|_| self.refusal())
    }

    fn claim(&mut self, bytes: u64) -> bool {
        let claimed = self.claimed_bytes.saturating_add(bytes);
        let fits = self.limit.as_ref().is_none_or(|(limit, _)| claimed <= *limit);
        fits.then(|| self.claimed_bytes = claimed).is_some()
    }

    fn refusal(&self) -> Error {
        let cause = self.limit.as_ref().map_or("", |(_, cause)| cause);
        error!(StoreFull, "no rows are handed out, since the journal keeps its last room for clears: {cause}")
    }
}
