//! Between a client and a storage unit, and between a unit and the controller.

use crate::{Extents, Slices};

/// Asks for space, which belongs to the connection until the controller seals it or the client releases it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Reserve {
    #[prost(uint64, tag = "1")]
    pub length: u64,
    /// How long to wait for room.
    #[prost(uint64, tag = "2")]
    pub timeout_ms: u64,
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
}

/// On a bulk connection: all bytes of a reservation follow this frame.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Write {
    #[prost(uint64, tag = "1")]
    pub allocation: u64,
}

/// On a bulk connection: unless the reply is stale, the bytes of the slices follow it.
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
}
