//! What the controller and the unit share: reading a client's requests, and answering them now or later.

mod meter;
mod operations;
mod periodic_log;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use headrace_net::{Inbox, Outbox, Socket};
use headrace_protocol::limits::{REPLY_BYTES_MAX, REQUEST_BYTES_MAX};
use headrace_protocol::messages::{Done, Reply, Request, RequestBody};
use headrace_protocol::{Error, Result, Ticket, error};
use smallvec::SmallVec;
use tokio::task::AbortHandle;

pub use self::meter::{Meter, resident_bytes};

/// A client that does not read its replies is not read from either, once this much is queued for it.
const BACKLOG_BYTES_MAX: usize = 4 << 20;

pub trait Handler {
    fn connect(&self, connection: u64, outbox: Arc<Outbox>);
    /// `None` if the reply comes later, or never.
    fn handle(self: &Arc<Self>, ticket: Ticket, request: RequestBody) -> Option<Reply>;
    fn disconnect(&self, connection: u64, cause: &Error);
    fn meter(&self) -> &Meter;
}

pub fn unknown_request() -> Error {
    error!(InvalidInput, "this server does not take that request; install the same Headrace on both sides")
}

pub fn outbox(socket: Socket) -> Arc<Outbox> {
    Arc::new(Outbox::new(socket, REPLY_BYTES_MAX))
}

/// Serves one client until it goes away, and returns why it did.
pub async fn serve(handler: &Arc<impl Handler>, connection: u64, outbox: Arc<Outbox>) -> Error {
    handler.connect(connection, Arc::clone(&outbox));
    let cause = tokio::select! {
        biased;
        Err(cause) = answer_requests(handler, connection, &outbox) => cause,
        cause = outbox.run() => cause,
    };
    // A local client may be copying to or from the arena, so what it holds stays held until it has closed its end.
    if outbox.socket().peer().is_none() {
        outbox.socket().await_hangup().await;
    }
    handler.disconnect(connection, &cause);
    handler.meter().note_disconnection(connection);
    cause
}

async fn answer_requests(handler: &Arc<impl Handler>, connection: u64, outbox: &Outbox) -> Result<()> {
    let mut inbox = Inbox::new(REQUEST_BYTES_MAX);
    loop {
        while let Some((request, Request { body })) = inbox.pop()? {
            let reply = match body {
                Some(RequestBody::Ping(_)) => Some(Done {}.into()),
                Some(body) => handle(handler, Ticket { connection, request }, body),
                None => Some(unknown_request().into()),
            };
            reply.into_iter().for_each(|reply| queue_reply(outbox, request, &reply));
            if outbox.queued_bytes() > BACKLOG_BYTES_MAX {
                outbox.flush().await?;
            }
        }
        outbox.flush_now();
        inbox.fill(outbox.socket()).await?;
        tokio::task::consume_budget().await;
    }
}

fn handle(handler: &Arc<impl Handler>, ticket: Ticket, request: RequestBody) -> Option<Reply> {
    let meter = handler.meter();
    meter.note_request(ticket, &request);
    handler.handle(ticket, request).inspect(|reply| meter.note_reply(ticket, reply))
}

/// A reply that is too long gives way to an error, upon which the client releases what the request holds.
fn queue_reply(outbox: &Outbox, request: u64, reply: &Reply) {
    if let Err(too_long) = outbox.queue(request, reply) {
        _ = outbox.queue(request, &Reply::from(too_long));
    }
}

/// The connected clients, and the timers of their waiting requests.
pub struct Clients {
    outboxes: HashMap<u64, Arc<Outbox>>,
    timers: BTreeMap<Ticket, AbortHandle>,
    meter: Arc<Meter>,
}

impl Clients {
    pub fn metered(meter: &Arc<Meter>) -> Self {
        Self { outboxes: HashMap::new(), timers: BTreeMap::new(), meter: Arc::clone(meter) }
    }

    pub fn count(&self) -> u64 {
        self.outboxes.len() as u64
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

    pub fn hang_up(&self, connection: u64) {
        self.outboxes.get(&connection).into_iter().for_each(|outbox| outbox.socket().close());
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
