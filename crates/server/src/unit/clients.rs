//! A unit's connected clients, and the timers of their waiting requests.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_net::Outbox;
use headrace_protocol::Ticket;
use headrace_protocol::messages::Reply;
use smallvec::SmallVec;
use tokio::task::AbortHandle;

use crate::session::{Meter, queue_reply};

pub struct Clients {
    /// In order, so that a simulated run closes them the same way each time.
    outboxes: BTreeMap<u64, Arc<Outbox>>,
    timers: BTreeMap<Ticket, AbortHandle>,
    meter: Arc<Meter>,
}

impl Clients {
    pub fn metered(meter: &Arc<Meter>) -> Self {
        Self { outboxes: BTreeMap::new(), timers: BTreeMap::new(), meter: Arc::clone(meter) }
    }

    /// Whether it came over a Unix socket, and so shares a unit's arena.
    pub fn is_local(&self, connection: u64) -> bool {
        self.outboxes.get(&connection).is_some_and(|outbox| outbox.socket().peer().is_none())
    }

    pub fn add(&mut self, connection: u64, outbox: Arc<Outbox>) {
        self.outboxes.insert(connection, outbox);
    }

    pub fn remove(&mut self, connection: u64) {
        self.outboxes.remove(&connection);
        let tickets: Vec<_> = self.timers.range(Ticket::all_of(connection)).map(|(&ticket, _)| ticket).collect();
        tickets.into_iter().for_each(|ticket| self.stop_timer(ticket));
    }

    /// Runs `timer` until the request is answered or released.
    pub fn start_timer(&mut self, ticket: Ticket, timer: impl Future<Output = ()> + Send + 'static) {
        self.timers.insert(ticket, tokio::spawn(timer).abort_handle());
    }

    pub fn stop_timer(&mut self, ticket: Ticket) {
        self.timers.remove(&ticket).iter().for_each(AbortHandle::abort);
    }

    /// Answers a request that was left waiting.
    pub fn answer(&mut self, ticket: Ticket, reply: impl Into<Reply>) {
        self.answer_all([(ticket, reply.into())]);
    }

    /// The replies to one client share a system call.
    pub fn answer_all(&mut self, replies: impl IntoIterator<Item = (Ticket, Reply)>) {
        let mut answered = SmallVec::<[u64; 8]>::new();
        for (ticket, reply) in replies {
            self.stop_timer(ticket);
            self.meter.note_reply(ticket, &reply);
            self.outboxes.get(&ticket.connection).into_iter().for_each(|it| queue_reply(it, ticket.request, &reply));
            answered.push(ticket.connection);
        }
        answered.iter().filter_map(|connection| self.outboxes.get(connection)).for_each(|outbox| outbox.flush_now());
    }
}
