//! Every connection opens with `Hello`, `Challenge`, `Proof` and `Welcome`. TLS begins after the second.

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

messages! {
    Hello {
        service: i32 = 1 (enumeration = "Service"),
        nonce: Vec<u8> = 2 (bytes = "vec"),
        /// As the client sees it. To the server, a connection through a tunnel may seem to come from its own host.
        leaves_host: bool = 3 (bool),
        /// Whatever the server's setting is.
        insists_on_tls: bool = 4 (bool),
    }

    Challenge {
        nonce: Vec<u8> = 1 (bytes = "vec"),
        /// Drawn at random when the server starts. It also names the server's Unix socket.
        incarnation: u64 = 2 (fixed64),
        /// Over a Unix socket, the descriptor by which the server's process shows that it is the one that answers.
        badge: Option<i32> = 3 (int32, optional),
        /// From a controller with a data folder: what names that folder's state through all restarts.
        deployment: Option<u64> = 4 (fixed64, optional),
        starts_tls: bool = 5 (bool),
        /// It encrypts on loopback too. A controller's clients then have its units do so.
        always_encrypts: bool = 6 (bool),
    }

    Proof {
        /// Empty if the client has no token, and relies on its badge.
        signature: Vec<u8> = 1 (bytes = "vec"),
        /// As the server's. It is shown only to a server whose own badge was good.
        badge: Option<i32> = 2 (int32, optional),
    }

    Welcome {
        /// The server's own proof: clients unpickle what it sends.
        signature: Vec<u8> = 1 (bytes = "vec"),
    }
}
