//! Authenticated connections that carry frames, over Unix sockets, TCP and TLS alike.

mod encryption;
mod handshake;
pub mod host;
mod inbox;
mod listener;
mod outbox;
mod patience;
mod polling;
mod principal;
pub mod simulated;
mod socket;
mod tls;
mod token;

pub use encryption::Encryption;
pub use handshake::{Dialed, Dialer, Identity, admit};
pub use inbox::Inbox;
pub use listener::{Listener, is_on_this_host, listen_on_tcp, resolve};
pub use outbox::Outbox;
pub use patience::{SILENT_TICKS_MAX, TICK, patiently, silence, within_ticks};
pub use polling::{Waiter, eagerly};
pub use socket::{Silence, Socket};
pub use token::{Token, random};
