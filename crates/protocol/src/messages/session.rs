//! What any connection carries, and how a TCP client finds out what became of a change whose reply it did not get.

macro_rules! session_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Ping = 3, Passing;
            Release = 4, Passing;
            Identify = 5 => Done, Passing;
            Heard = 6, Passing;
            Retry = 7, Passing;
        } replies { Failure = 1, Done = 2 } }
    };
}

/// Answered at once, to show that the server is alive.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Ping {}

/// Lets go of whatever an earlier request waits for or holds. It is not answered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Release {
    #[prost(uint64, tag = "1")]
    pub request: u64,
    /// Of a lease: the consumer had the rows and did not succeed, which counts as an attempt.
    #[prost(bool, tag = "2")]
    pub has_failed: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Done {}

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
