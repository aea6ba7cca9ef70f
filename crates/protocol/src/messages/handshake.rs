//! Every connection opens with `Hello`, `Challenge`, `Proof` and `Welcome`.

macro_rules! handshake_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Hello = 1, Passing;
            Proof = 2 => Welcome, Passing;
        } replies { Challenge = 3, Welcome = 4 } }
    };
}

/// What a connection is for. One listener offers all that its process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Service {
    Controller = 0,
    /// A unit's control messages. Over a Unix socket, the arena's descriptor follows the welcome.
    Unit = 1,
    /// A unit's cell bytes, one transfer at a time.
    Bulk = 2,
    /// A unit joining the controller.
    Link = 3,
    /// Telling a unit which controller to join.
    Introduction = 4,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Hello {
    #[prost(enumeration = "Service", tag = "1")]
    pub service: i32,
    #[prost(bytes = "vec", tag = "2")]
    pub nonce: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Challenge {
    #[prost(bytes = "vec", tag = "1")]
    pub nonce: Vec<u8>,
    /// Drawn at random when the server starts. It also names the server's Unix socket.
    #[prost(fixed64, tag = "2")]
    pub incarnation: u64,
    /// Over a Unix socket, the descriptor by which the server's process shows that it is the one that answers.
    #[prost(int32, optional, tag = "3")]
    pub badge: Option<i32>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Proof {
    /// Empty if the client has no token, and relies on its badge.
    #[prost(bytes = "vec", tag = "1")]
    pub signature: Vec<u8>,
    /// As the server's. It is shown only to a server whose own badge was good.
    #[prost(int32, optional, tag = "2")]
    pub badge: Option<i32>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Welcome {
    /// The server's own proof: clients unpickle what it sends.
    #[prost(bytes = "vec", tag = "1")]
    pub signature: Vec<u8>,
}
