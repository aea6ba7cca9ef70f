//! One storage unit's bookkeeping: which bytes are free, reserved, sealed, pinned or on disk. No I/O, no clock.
//!
//! A put gets one allocation. An allocation may be scattered over the arena, and any part of it can be freed, so every
//! free byte is usable and nothing ever has to be compacted. A store with a disk hands out [`Job`]s for others to do.
#![forbid(unsafe_code)]

mod allocation;
mod allocator;
mod disk;
mod pins;
mod store;

pub use disk::{
    BATCH_BYTES_MAX, Cleanup, DISK_BLOCK_BYTES, DiskSettings, Job, Load, Place, SPAN_BYTES_MAX, SegmentId, SpanRead,
    Spill,
};
pub use store::{Located, Reservation, Store};
