use std::fmt::{self, Debug, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// As the `amount` of an `Unavailable` error.
const LASTING: u64 = 1;
const SILENCE: u64 = 2;
const ASK_AGAIN: u64 = 3;

/// What went wrong, by what the caller can do about it.
// The numbers are the codes on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is malformed or past a limit. Nothing changed; the same request will fail again.
    InvalidInput = 1,
    /// A key, row, field or partition does not exist.
    NotFound = 2,
    /// There is no room. Nothing changed; clear rows and try again.
    StoreFull = 3,
    /// A server is gone or silent, or data was lost with it. The next call reconnects. After a restart of a
    /// controller that has no data folder, calls fail until a checkpoint is loaded.
    Unavailable = 4,
    /// Stored data is damaged.
    CorruptData = 5,
    /// The token is wrong, missing or unsafely kept.
    Authentication = 6,
    /// The rows did not come in time, a lease ran out, or a disk is stuck.
    Deadline = 7,
    /// The partition is sealed, and the task has had all of its rows.
    Drained = 8,
}

/// A failed call: its [`ErrorKind`], and a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    pub(crate) message: String,
    pub(crate) amount: u64,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), amount: 0 }
    }

    /// Sets the figure that [`rows_left_over`](Self::rows_left_over) or [`awaited_room`](Self::awaited_room) gives.
    #[doc(hidden)]
    pub fn with_amount(self, amount: u64) -> Self {
        Self { amount, ..self }
    }

    /// At the end of a stream, how many stored rows its task has not finished. The message says why.
    pub fn rows_left_over(&self) -> u64 {
        if self.kind == ErrorKind::Drained { self.amount } else { 0 }
    }

    /// The bytes of the controller's budget that have to be free for the refused change to fit, if waiting can help.
    #[doc(hidden)]
    pub fn awaited_room(&self) -> Option<u64> {
        (self.kind == ErrorKind::StoreFull && self.amount > 0).then_some(self.amount)
    }

    /// Marks a failure that no server's return would mend, or after which the call must not be made again.
    #[doc(hidden)]
    pub fn lasting(self) -> Self {
        self.with_amount(LASTING)
    }

    /// Whether the call has had no effect, and may succeed once a server is back.
    #[doc(hidden)]
    pub fn is_outage(&self) -> bool {
        self.kind == ErrorKind::Unavailable && self.amount != LASTING
    }

    /// Ends a wait that is to go on only if its client is alive.
    #[doc(hidden)]
    pub fn ask_again() -> Self {
        Self::new(ErrorKind::Unavailable, "the request has to be made again").with_amount(ASK_AGAIN)
    }

    /// Refuses a put that has to [wait for its turn](crate::messages::Admit).
    #[doc(hidden)]
    pub fn over_limit() -> Self {
        Self::new(ErrorKind::StoreFull, "the partition is at its limit")
    }

    /// Adds a remark behind the cause.
    #[doc(hidden)]
    pub fn remark(self, remark: impl Display) -> Self {
        Self { message: format!("{}; {remark}", self.message), ..self }
    }

    /// Whether a peer has stopped answering, and has not closed its end.
    #[doc(hidden)]
    pub fn is_silence(&self) -> bool {
        self.kind == ErrorKind::Unavailable && self.amount == SILENCE
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where the failure happened, in front of the cause.
    #[doc(hidden)]
    pub fn context(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// `error!(Kind, "format", ...)` builds an [`Error`].
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// `ensure!(condition, Kind, "format", ...)` returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error!($kind, $($message)+).into());
        }
    };
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        let is_silence = matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable);
        Self::new(ErrorKind::Unavailable, error.to_string()).with_amount(if is_silence { SILENCE } else { 0 })
    }
}

/// Lists the first few items for a message. They are escaped, so a user's text cannot steer a terminal.
pub fn quote_some<T: Debug>(items: &[T]) -> String {
    const SHOWN: usize = 8;
    let shown = items.iter().take(SHOWN).map(|item| format!("{item:?}")).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
