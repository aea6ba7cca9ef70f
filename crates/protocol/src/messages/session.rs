//! What any connection carries, and how a client finds out what became of a change whose reply it did not get.

use crate::{Error, ErrorKind};

macro_rules! session_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Ping = 3, Passing;
            Release = 4, Passing;
            Identify = 5 => Done, Passing;
            Heard = 6, Passing;
            Retry = 7, Passing;
            Attach = 8 => Attached, Passing;
            Leave = 9, Passing;
        } replies { Failure = 1, Done = 2, Attached = 5 } }
    };
}

messages! {
    /// Answered at once, to show that the server is alive.
    Ping {}

    /// Lets go of whatever an earlier request waits for or holds. It is not answered.
    Release {
        request: u64 = 1 (uint64),
        /// Of a lease: the consumer had the rows and did not succeed, which counts as an attempt.
        has_failed: bool = 2 (bool),
        /// Of a lease: only these rows, if there are any.
        rows: Vec<u64> = 3 (uint64, repeated),
        /// Of a whole lease: it ends as acknowledged. Its consumer has not waited for that.
        is_done: bool = 4 (bool),
    }

    Done {}

    /// An [`Error`] on the wire.
    Failure {
        code: u32 = 1 (uint32),
        message: String = 2 (string),
        amount: u64 = 3 (uint64),
    }

    /// The first request of a connection. No change is sent before it is answered.
    Identify {
        /// Random.
        name: u64 = 1 (fixed64),
        /// The client's earlier connection. It is ended, so that nothing stuck in it can overtake later changes.
        replaces: Option<u64> = 2 (fixed64, optional),
    }

    /// The client will not ask for these replies again. It is not answered.
    Heard {
        requests: Vec<u64> = 1 (uint64, repeated),
    }

    /// On another connection: gets the reply to a change, which is carried out now if it never arrived.
    Retry {
        /// As in [`Identify`].
        name: u64 = 1 (fixed64),
        request: u64 = 2 (uint64),
        /// The request, encoded.
        change: Vec<u8> = 3 (bytes = "vec"),
    }

    /// The first request to a controller with a data folder. There, requests and what they hold belong to a *session*,
    /// which outlasts connections and restarts. The client then repeats what was not answered, under the same ids.
    Attach {
        /// Random.
        session: u64 = 1 (fixed64),
        /// Counts up, so that an attempt that was stuck cannot displace a later one.
        attempt: u64 = 2 (uint64),
        /// Those that may not have arrived, and one for each request that is to be made afresh.
        releases: Vec<Release> = 3 (message, repeated),
        /// The changes whose replies it still waits for. It has heard all others.
        awaited: Vec<u64> = 4 (uint64, repeated),
    }

    Attached {
        /// If not, the controller cannot tell what became of earlier changes.
        is_known: bool = 1 (bool),
    }

    /// Ends the session, so that what it holds need not be kept for its return. It is not answered.
    Leave {}
}

#[doc(hidden)]
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: error.kind() as u32, message: error.message, amount: error.amount }
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        use ErrorKind::*;
        let kinds = [InvalidInput, NotFound, StoreFull, Unavailable, CorruptData, Authentication, Deadline, Drained];
        let kind = kinds.into_iter().find(|kind| *kind as u32 == failure.code);
        Self::new(kind.unwrap_or(Unavailable), failure.message).with_amount(failure.amount)
    }
}
