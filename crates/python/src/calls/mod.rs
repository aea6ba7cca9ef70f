//! One binding for each operation of the client.

mod checkpoint;
mod client;
mod receipts;
mod sampling;
mod streaming;

pub use checkpoint::Load;
pub use client::{Client, connect};
pub use sampling::Sampling;
pub use streaming::{Lease, Streaming};
