//! Between a client and the controller, when a put finds no room.

/// Waits until this much of the controller's own budget is free. A put waits here, and not with its tags in hand.
#[derive(Clone, PartialEq, prost::Message)]
pub struct AwaitRoom {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    pub timeout_ms: u64,
}

/// A put has found no room in the units. It is not answered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Crowded {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(uint64, tag = "2")]
    pub rows: u64,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
}
