//! Every message. After the handshake a client sends [`Request`]s, and the server answers with [`Reply`]s in any order.

mod handles;
#[macro_use]
mod handshake;
#[macro_use]
mod session;
#[macro_use]
mod writing;
#[macro_use]
mod rows;
#[macro_use]
mod streaming;
#[macro_use]
mod sampling;
#[macro_use]
mod checkpoint;
#[macro_use]
mod statistics;
#[macro_use]
mod unit;

// It comes last, since it uses the others' tables.
mod envelopes;

pub use checkpoint::*;
pub use envelopes::*;
pub use handles::*;
pub use handshake::*;
pub use rows::*;
pub use sampling::*;
pub use session::*;
pub use statistics::*;
pub use streaming::*;
pub use unit::*;
pub use writing::*;

pub use crate::error::Failure;
