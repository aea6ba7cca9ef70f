//! One storage unit's bookkeeping: which bytes of its arena are free, reserved, sealed or pinned. No I/O, no clock.
//!
//! A put gets one allocation. An allocation may be scattered over the arena, and any part of it can be freed, so every
//! free byte is usable and nothing ever has to be compacted.
#![forbid(unsafe_code)]

mod allocation;
mod allocator;
mod store;

pub use store::{Reservation, Store};
