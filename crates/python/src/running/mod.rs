//! Runs a call, for a thread that waits or for an event loop.

mod call;
mod mailbox;

pub use call::{Call, object};
pub use mailbox::Mailbox;
