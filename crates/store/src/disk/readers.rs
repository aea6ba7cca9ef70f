//! Whose turn it is to have spilled bytes brought back.
//!
//! A reader that is paused keeps the memory for all that it has asked for. So connections take turns, each has a
//! share, and none gets a second load out of the memory that the others need for their first.

use std::collections::{BTreeMap, HashMap};

use headrace_protocol::limits::LOAD_BYTES_MAX;
use headrace_protocol::{Slices, Ticket};

/// As many loads as a client asks for at once.
const CONNECTION_BYTES_MAX: u64 = 8 * LOAD_BYTES_MAX;
/// Memory beyond the budget that writers never get, so that spilled cells can be read when memory and disk are full.
/// It is more than one client can hold, even over TCP, where each of its loads has a connection of its own.
pub const STAGING_BYTES: u64 = CONNECTION_BYTES_MAX + 2 * LOAD_BYTES_MAX;
const FIRST_LOADS_BYTES: u64 = 4 * LOAD_BYTES_MAX;

#[derive(Default)]
pub struct Readers {
    /// By connection and serial number.
    waiting: BTreeMap<(u64, u64), (Ticket, Slices)>,
    /// By connection.
    staged_bytes: HashMap<u64, u64>,
    last_served: u64,
}

impl Readers {
    pub fn add(&mut self, ticket: Ticket, serial: u64, slices: Slices) {
        self.waiting.insert((ticket.connection, serial), (ticket, slices));
    }

    pub fn remove(&mut self, ticket: Ticket, serial: u64) -> Option<Slices> {
        self.waiting.remove(&(ticket.connection, serial)).map(|(_, slices)| slices)
    }

    /// The oldest request of the next connection that may have more, with its serial number.
    pub fn next(&self, free_bytes: u64) -> Option<(Ticket, u64, &Slices)> {
        let first_after = |connection: u64| self.waiting.range((connection, u64::MAX)..).next();
        let later = std::iter::successors(first_after(self.last_served), |(key, _)| first_after(key.0));
        let all = std::iter::successors(self.waiting.first_key_value(), |(key, _)| first_after(key.0));
        let may_have_more = |connection| {
            self.staged_bytes.get(connection).is_none_or(|staged| {
                staged + LOAD_BYTES_MAX <= CONNECTION_BYTES_MAX && free_bytes >= LOAD_BYTES_MAX + FIRST_LOADS_BYTES
            })
        };
        let (&(_, serial), (ticket, slices)) = later.chain(all).find(|(key, _)| may_have_more(&key.0))?;
        Some((*ticket, serial, slices))
    }

    pub fn note_staged(&mut self, connection: u64, bytes: u64) {
        self.last_served = connection;
        if bytes > 0 {
            *self.staged_bytes.entry(connection).or_default() += bytes;
        }
    }

    pub fn note_released(&mut self, connection: u64, bytes: u64) {
        if let Some(staged) = self.staged_bytes.remove(&connection).filter(|&staged| staged > bytes) {
            self.staged_bytes.insert(connection, staged - bytes);
        }
    }
}
