//! What the files that carry out requests have in common. Each starts with a `match` on the requests that are its own.

use std::ops::ControlFlow;

use headrace_protocol::Result;
use headrace_protocol::messages::{Done, Reply, RequestBody};

/// The reply if there is one yet, or else the request, for another file.
pub type Routed = ControlFlow<Option<Reply>, RequestBody>;

pub fn reply(reply: impl Into<Reply>) -> Option<Reply> {
    Some(reply.into())
}

pub fn done(result: Result<()>) -> Option<Reply> {
    reply(result.map(|()| Done {}))
}

/// For a request that is answered among the open ones, unless it is refused at once.
pub fn later(result: Result<()>) -> Option<Reply> {
    result.err().map(Reply::from)
}
