//! Between a client and a storage unit, and between a unit and the controller.

use std::collections::BTreeMap;

use super::OperationStatistics;
use crate::{Extents, Slices};

macro_rules! unit_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Join = 10 => Done, Passing;
            Directory = 11 => Units, Passing;
            Blame = 27 => Done, Change;
            Reserve = 40 => Reserved, Passing;
            Pin = 41 => Pinned, Passing;
            Write = 42 => Done, Passing;
            Read = 43 => Pinned, Passing;
            Measure = 44 => Usage, Passing;
            Introduce = 45, Passing;
            Filled = 46, Passing;
        } replies { Units = 10, Reserved = 40, Pinned = 41, Usage = 42 } }
    };
}

/// Asks for space, which belongs to the connection until the controller seals it or the client releases it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Reserve {
    #[prost(uint64, tag = "1")]
    pub length: u64,
    /// How long to wait for room.
    #[prost(uint64, tag = "2")]
    pub timeout_ms: u64,
    /// For a unit with a disk, which checksums each cell apart: a count and a length for each run of equal cells.
    #[prost(uint64, repeated, tag = "3")]
    pub cell_runs: Vec<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Reserved {
    #[prost(uint64, tag = "1")]
    pub allocation: u64,
    #[prost(message, required, tag = "2")]
    pub extents: Extents,
    /// Changes when pages go back to the system, which takes them out of the client's mapping too.
    #[prost(uint64, tag = "3")]
    pub page_epoch: u64,
    /// As in a [`Contact`].
    #[prost(uint64, tag = "4")]
    pub stored: u64,
}

/// A reservation has all of its bytes, and may be spilled before it is published. It is not answered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Filled {
    #[prost(uint64, tag = "1")]
    pub request: u64,
}

/// Keeps slices from being reused until the client releases them.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Pin {
    #[prost(message, required, tag = "1")]
    pub slices: Slices,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Pinned {
    /// A slice has been freed since it was resolved. Nothing is pinned, and the client resolves again.
    #[prost(bool, tag = "1")]
    pub stale: bool,
    #[prost(message, required, tag = "2")]
    pub extents: Extents,
    #[prost(uint64, tag = "3")]
    pub page_epoch: u64,
    /// More than [`LOAD_BYTES_MAX`](crate::limits::LOAD_BYTES_MAX) is on disk. Nothing is pinned, and the client asks
    /// for a part at a time.
    #[prost(bool, tag = "4")]
    pub is_too_large: bool,
    /// Nothing is pinned.
    #[prost(message, optional, tag = "5")]
    pub damage: Option<Damage>,
}

impl Pinned {
    pub fn has_bytes(&self) -> bool {
        !self.stale && !self.is_too_large && self.damage.is_none()
    }
}

/// Spilled bytes that cannot be read back.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Damage {
    /// Each lies within one cell, or within neighbours that are all damaged.
    #[prost(message, required, tag = "1")]
    pub slices: Slices,
    #[prost(string, tag = "2")]
    pub cause: String,
}

/// Asks the controller whose cells a unit has found damaged. The answer is an error that names them, if they still exist.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Blame {
    #[prost(uint32, tag = "1")]
    pub unit: u32,
    #[prost(message, required, tag = "2")]
    pub damage: Damage,
}

/// On a bulk connection: all bytes of a reservation follow this frame.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Write {
    #[prost(uint64, tag = "1")]
    pub allocation: u64,
}

/// On a bulk connection: the bytes of the slices follow the reply, if it [has them](Pinned::has_bytes). While the disk
/// keeps the unit waiting, it sends a [`Done`](super::Done) now and then.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Read {
    #[prost(message, required, tag = "1")]
    pub slices: Slices,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Measure {}

/// In bytes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Usage {
    /// Held by cells, reservations and pins.
    #[prost(uint64, tag = "1")]
    pub used: u64,
    /// Used, or free and kept warm.
    #[prost(uint64, tag = "2")]
    pub resident: u64,
    #[prost(bool, tag = "3")]
    pub has_disk: bool,
    /// Of the cells that are on disk.
    #[prost(uint64, tag = "4")]
    pub spilled: u64,
    /// A count.
    #[prost(uint64, tag = "5")]
    pub spilled_cells: u64,
    /// What the spill files take up.
    #[prost(uint64, tag = "6")]
    pub disk_used: u64,
    #[prost(uint64, tag = "7")]
    pub disk_capacity: u64,
    /// A count of failed writes, since the start like all that follow.
    #[prost(uint64, tag = "8")]
    pub disk_failures: u64,
    #[prost(uint64, tag = "9")]
    pub disk_written: u64,
    #[prost(uint64, tag = "10")]
    pub disk_read: u64,
    /// A count.
    #[prost(uint64, tag = "11")]
    pub damaged_reads: u64,
    #[prost(uint64, tag = "12")]
    pub shared_written: u64,
    #[prost(uint64, tag = "13")]
    pub shared_read: u64,
    #[prost(uint64, tag = "14")]
    pub tcp_written: u64,
    #[prost(uint64, tag = "15")]
    pub tcp_read: u64,
    /// A count of those that wait for room now.
    #[prost(uint64, tag = "16")]
    pub waiting_writers: u64,
    /// Of the unit's process.
    #[prost(uint64, tag = "17")]
    pub rss: u64,
    #[prost(btree_map = "string, message", tag = "18")]
    pub operations: BTreeMap<String, OperationStatistics>,
}

/// How to reach a unit.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Contact {
    /// An unspecified IP address stands for the controller's host.
    #[prost(string, tag = "1")]
    pub address: String,
    #[prost(fixed64, tag = "2")]
    pub incarnation: u64,
    /// The byte budget.
    #[prost(uint64, tag = "3")]
    pub capacity: u64,
    /// 0 without a disk.
    #[prost(uint64, tag = "4")]
    pub disk_capacity: u64,
    /// The bytes that it held lately, in memory and on disk.
    #[prost(uint64, tag = "5")]
    pub stored: u64,
}

/// Has a unit join a controller, unless it has already. From then on it admits that controller's clients too.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Introduce {
    #[prost(string, tag = "1")]
    pub controller: String,
    #[prost(fixed64, tag = "2")]
    pub incarnation: u64,
    /// The controller's token, masked with the unit's.
    #[prost(bytes = "vec", tag = "3")]
    pub masked_token: Vec<u8>,
}

/// The first request on a link. After its reply, the link carries [`Report`]s and [`Orders`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Join {
    #[prost(message, required, tag = "1")]
    pub contact: Contact,
    /// The unit has joined before, and may hold cells.
    #[prost(bool, tag = "2")]
    pub is_back: bool,
}

/// From a unit to the controller.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Report {
    /// Reservations whose writer has let go, without the unit knowing whether it published them.
    #[prost(uint64, repeated, tag = "1")]
    pub abandoned: Vec<u64>,
    /// If not 0, asks to have this number sent back, behind all orders given so far.
    #[prost(uint64, tag = "2")]
    pub barrier: u64,
    /// In a heartbeat; as in a [`Contact`].
    #[prost(uint64, optional, tag = "3")]
    pub stored: Option<u64>,
}

/// From the controller to a unit, to be applied in the order of the fields.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Orders {
    /// Published allocations, which now outlive their writer.
    #[prost(uint64, repeated, tag = "1")]
    pub seal: Vec<u64>,
    /// Abandoned allocations that will never be published.
    #[prost(uint64, repeated, tag = "2")]
    pub abort: Vec<u64>,
    #[prost(message, required, tag = "3")]
    pub free: Slices,
    #[prost(uint64, tag = "4")]
    pub barrier: u64,
    /// Cells that are about to be taken.
    #[prost(message, required, tag = "5")]
    pub read_ahead: Slices,
}

/// Asks for the live units.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Directory {}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Units {
    #[prost(btree_map = "uint32, message", tag = "1")]
    pub contacts: std::collections::BTreeMap<u32, Contact>,
}
