//! The controller's connected clients. A reply is only handed over here: the client's own thread encodes and sends it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use headrace_net::Outbox;
use headrace_protocol::Ticket;
use headrace_protocol::messages::Reply;
use tokio::sync::Notify;

/// Each with the id of its request.
pub type Replies = Vec<(u64, Reply)>;

pub struct Client {
    pub outbox: Arc<Outbox>,
    /// To requests that were left waiting.
    late_replies: Mutex<Replies>,
    pub has_late_replies: Notify,
}

impl Client {
    pub fn new(outbox: Arc<Outbox>) -> Arc<Self> {
        Arc::new(Self { outbox, late_replies: Mutex::default(), has_late_replies: Notify::new() })
    }

    pub fn take_late_replies(&self) -> Replies {
        std::mem::take(&mut self.late_replies.lock().unwrap())
    }
}

/// In order, so that a simulated run closes them the same way each time.
#[derive(Default)]
pub struct Clients(BTreeMap<u64, Arc<Client>>);

impl Clients {
    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn add(&mut self, connection: u64, client: Arc<Client>) {
        self.0.insert(connection, client);
    }

    pub fn remove(&mut self, connection: u64) {
        self.0.remove(&connection);
    }

    pub fn hang_up(&self, connection: u64) {
        self.0.get(&connection).into_iter().for_each(|client| client.outbox.socket().close());
    }

    /// Answers a request that was left waiting.
    pub fn answer(&self, ticket: Ticket, reply: Reply) {
        if let Some(client) = self.0.get(&ticket.connection) {
            client.late_replies.lock().unwrap().push((ticket.request, reply));
            client.has_late_replies.notify_one();
        }
    }
}
