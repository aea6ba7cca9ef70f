//! Remembers what became of TCP clients' changes, so that one whose reply was lost can be asked for again, and is
//! still applied only once.

use std::collections::{HashMap, VecDeque};

use headrace_protocol::messages::{Reply, RequestBody};
use headrace_protocol::{Result, Ticket, ensure, error};

/// How long after its connection has ended a client can still ask.
const MEMORY_MS: u64 = 60_000;

#[derive(Default)]
pub struct Retries {
    /// By the name that its client gave it.
    connections: HashMap<u64, u64>,
    records: HashMap<u64, Record>,
    /// When which connection has ended, oldest first.
    ended: VecDeque<(u64, u64)>,
}

struct Record {
    name: u64,
    /// The replies that the client may not have. `None` while a request waits.
    replies: HashMap<u64, Option<Reply>>,
    /// The client has gone on with another connection, so what is still on its way on this one is out of date.
    is_replaced: bool,
}

pub enum Recalled {
    Answered(Box<Reply>),
    Waiting,
    NeverArrived,
}

impl Retries {
    pub fn identify(&mut self, connection: u64, name: u64) {
        if !self.records.contains_key(&connection) && !self.connections.contains_key(&name) {
            self.connections.insert(name, connection);
            self.records.insert(connection, Record { name, replies: HashMap::new(), is_replaced: false });
        }
    }

    /// Returns the connection, which has to be ended.
    pub fn replace(&mut self, name: u64) -> Option<u64> {
        let connection = *self.connections.get(&name)?;
        self.records.get_mut(&connection)?.is_replaced = true;
        Some(connection)
    }

    /// Whether to carry the request out.
    pub fn admit(&mut self, ticket: Ticket, request: &RequestBody) -> bool {
        let Some(record) = self.records.get_mut(&ticket.connection) else { return true };
        if record.is_replaced || record.replies.contains_key(&ticket.request) {
            return false;
        }
        record.replies.extend(request.is_change().then_some((ticket.request, None)));
        true
    }

    pub fn note_reply(&mut self, ticket: Ticket, reply: &Reply) {
        let slot = self.records.get_mut(&ticket.connection).and_then(|it| it.replies.get_mut(&ticket.request));
        slot.into_iter().for_each(|slot| *slot = Some(reply.clone()));
    }

    pub fn forget(&mut self, connection: u64, requests: &[u64]) {
        if let Some(Record { replies, .. }) = self.records.get_mut(&connection) {
            requests.iter().for_each(|request| _ = replies.remove(request));
        }
    }

    pub fn recall(&self, name: u64, request: u64) -> Result<(Ticket, Recalled)> {
        let connection = *self.connections.get(&name).ok_or_else(|| error!(Unavailable, "it is too late to ask"))?;
        let record = &self.records[&connection];
        let recalled = match record.replies.get(&request) {
            Some(Some(reply)) => Recalled::Answered(Box::new(reply.clone())),
            Some(None) => Recalled::Waiting,
            None => {
                ensure!(!record.is_replaced, Unavailable, "the request did not arrive in time");
                Recalled::NeverArrived
            }
        };
        Ok((Ticket { connection, request }, recalled))
    }

    pub fn note_disconnection(&mut self, connection: u64, now_ms: u64) {
        self.ended.extend(self.records.contains_key(&connection).then_some((now_ms, connection)));
    }

    pub fn expire(&mut self, now_ms: u64) {
        while let Some(&(_, connection)) = self.ended.front().filter(|&&(ended_ms, _)| ended_ms + MEMORY_MS <= now_ms) {
            self.ended.pop_front();
            self.records.remove(&connection).into_iter().for_each(|record| _ = self.connections.remove(&record.name));
        }
    }
}
