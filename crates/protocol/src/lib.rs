//! What Headrace's processes say to each other. Nothing here does I/O.
//!
//! Control messages are Protocol Buffers inside a [`frame`]. Cell bytes go through shared memory, or
//! follow a frame on a bulk connection. Only those of a tiny put travel in a message.
#![forbid(unsafe_code)]

mod blobs;
mod cells;
mod error;
pub mod frame;
pub mod limits;
pub mod messages;
mod ranges;
pub mod size;
pub mod spans;
pub mod tag;

pub use blobs::{Blobs, BlobsBuilder};
pub use cells::{CellInfo, Cells, CellsBuilder, Format, Kind, Layout};
pub use error::{Error, ErrorKind, Result, quote_some};
pub use ranges::{Extents, RangeSet, Slice, Slices};

/// Counts up from 0 across all partitions, and is never reused.
pub type RowId = u64;
/// Given to a storage unit when it joins, and never reused. 0 is no unit: empty cells live nowhere.
pub type UnitId = u32;
/// The space of one put in one unit. Counts up, and is never reused.
pub type AllocationId = u64;

/// The ids that a unit with a data folder gives out. Its cells outlast it, so no other unit's may have the same.
pub fn allocations_of(unit: UnitId) -> std::ops::Range<AllocationId> {
    const BITS: u32 = 40;
    u64::from(unit) << BITS..(u64::from(unit) + 1) << BITS
}

/// Names one request, and whatever it came to hold: a lease, a reservation or a pin.
///
/// The client chooses the request number, so it can let go of something whose reply it never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub connection: u64,
    pub request: u64,
}

impl Ticket {
    /// Every ticket of one connection.
    pub fn all_of(connection: u64) -> std::ops::RangeInclusive<Self> {
        Self { connection, request: 0 }..=Self { connection, request: u64::MAX }
    }
}
