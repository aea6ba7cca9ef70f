//! Calls in terms of wire messages: the steps of each, and its record in a trace.

mod client;
mod lease;
mod listing;
mod partition;
mod reading;
mod scanning;
mod units;
mod writing;

pub use client::{PUT_TIMEOUT, WireClient};
pub use lease::Lease;
pub use listing::{Page, Pages};
pub use partition::EncodedPartition;
pub use reading::Leased;
pub use scanning::Scanned;
pub use writing::EncodedPut;
