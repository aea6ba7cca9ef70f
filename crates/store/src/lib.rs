//! One storage unit's bookkeeping: which bytes are free, reserved, sealed, pinned or on disk. No I/O, no clock.
//!
//! A put gets one allocation. An allocation may be scattered over the arena, and any part of it can be freed, so every
//! free byte is usable and nothing ever has to be compacted. A store with a disk hands out [`Job`]s for others to do.
//! With a data folder, every cell goes to disk before it is published, and memory has only copies.
#![forbid(unsafe_code)]

mod allocation;
mod allocator;
mod disk;
mod inheriting;
mod jobs;
mod mirrors;
mod persisting;
mod pins;
mod requests;
mod store;
mod views;

pub use disk::{Cleanup, DISK_BLOCK_BYTES, DiskSettings, Place, SPAN_BYTES_MAX, SegmentId};
pub use inheriting::{Estate, FoundSegment};
pub use jobs::{BATCH_BYTES_MAX, Job, Load, Move, SpanRead, Spill};
pub use mirrors::Chunk;
pub use requests::Reservation;
pub use store::{Located, Purpose, Store};
