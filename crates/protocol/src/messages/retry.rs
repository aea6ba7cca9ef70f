//! How a TCP client finds out what became of a change whose reply it did not get.

/// The first request of a connection. No change is sent before it is answered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Identify {
    /// Random.
    #[prost(fixed64, tag = "1")]
    pub name: u64,
    /// The client's earlier connection. It is ended, so that nothing stuck in it can overtake later changes.
    #[prost(fixed64, optional, tag = "2")]
    pub replaces: Option<u64>,
}

/// The client will not ask for these replies again. It is not answered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Heard {
    #[prost(uint64, repeated, tag = "1")]
    pub requests: Vec<u64>,
}

/// On another connection: gets the reply to a change, which is carried out now if it never arrived.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Retry {
    /// As in [`Identify`].
    #[prost(fixed64, tag = "1")]
    pub name: u64,
    #[prost(uint64, tag = "2")]
    pub request: u64,
    /// The request, encoded.
    #[prost(bytes = "vec", tag = "3")]
    pub change: Vec<u8>,
}
