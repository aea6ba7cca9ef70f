//! What the controller and the unit share in answering a client.

mod meter;
mod operations;
mod periodic_log;

use std::sync::Arc;

use headrace_net::{Outbox, Socket};
use headrace_protocol::limits::REPLY_BYTES_MAX;
use headrace_protocol::messages::Reply;
use headrace_protocol::{Error, error};

pub use self::meter::{Meter, resident_bytes};

/// A client that does not read its replies is not read from either, once this much is queued for it.
pub const BACKLOG_BYTES_MAX: usize = 4 << 20;

pub fn unknown_request() -> Error {
    error!(InvalidInput, "this server does not take that request; install the same Headrace on both sides")
}

pub fn outbox(socket: Socket) -> Arc<Outbox> {
    Arc::new(Outbox::new(socket, REPLY_BYTES_MAX))
}

/// A reply that is too long gives way to an error, upon which the client releases what the request holds.
pub fn queue_reply(outbox: &Outbox, request: u64, reply: &Reply) {
    if let Err(too_long) = outbox.queue(request, reply) {
        _ = outbox.queue(request, &Reply::from(too_long));
    }
}
