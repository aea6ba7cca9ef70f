//! Every message. After the handshake a client sends [`Request`]s, and the server answers with [`Reply`]s in any order.

mod checkpoint;
mod controller;
mod effect;
mod handshake;
mod retry;
mod room;
mod rows;
mod sampling;
mod statistics;
mod streaming;
mod stripes;
mod unit;

pub use checkpoint::*;
pub use controller::*;
pub use effect::*;
pub use handshake::*;
pub use retry::*;
pub use room::*;
pub use rows::*;
pub use sampling::*;
pub use statistics::*;
pub use streaming::*;
pub use stripes::*;
pub use unit::*;

use crate::{Error, Result, error};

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

/// An [`Error`] on the wire.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Failure {
    #[prost(uint32, tag = "1")]
    pub code: u32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(uint64, tag = "3")]
    pub amount: u64,
}

/// Declares a message that holds one of several others, with conversions both ways.
macro_rules! envelope {
    ($envelope:ident($body:ident = $path:tt, $tags:tt) { $($message:ident = $tag:tt,)+ }) => {
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $envelope {
            #[prost(oneof = $path, tags = $tags)]
            pub body: Option<$body>,
        }

        #[derive(Clone, PartialEq, prost::Oneof)]
        #[allow(clippy::large_enum_variant, reason = "a message is moved once, and a box would cost an allocation")]
        pub enum $body {
            $(#[prost(message, tag = $tag)] $message($message),)+
        }

        $(
            impl From<$message> for $envelope {
                fn from(message: $message) -> Self {
                    Self { body: Some($body::$message(message)) }
                }
            }

            impl TryFrom<$envelope> for $message {
                type Error = Error;

                fn try_from(envelope: $envelope) -> Result<Self> {
                    match envelope.body {
                        Some($body::$message(message)) => Ok(message),
                        _ => Err(error!(Unavailable, "the peer sent something other than {}", stringify!($message))),
                    }
                }
            }
        )+
    };
}

envelope!(Request(RequestBody = "RequestBody",
    "1,2,3,4,5,6,7,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,40,41,42,43,44,45,46,60,61,62,63,64,65,66,67,68,69,70,80,81,82,83,84,85") {
    Hello = "1",
    Proof = "2",
    Ping = "3",
    Release = "4",
    Identify = "5",
    Heard = "6",
    Retry = "7",
    Join = "10",
    Directory = "11",
    Publish = "12",
    Resolve = "13",
    List = "14",
    Clear = "15",
    Drop = "16",
    Take = "17",
    Acknowledge = "18",
    Summarize = "19",
    Seal = "20",
    SetLifetime = "21",
    ListSetAside = "22",
    ListGroups = "23",
    Follow = "24",
    Inspect = "25",
    ListLost = "26",
    Blame = "27",
    AwaitRoom = "28",
    Crowded = "29",
    Reserve = "40",
    Pin = "41",
    Write = "42",
    Read = "43",
    Measure = "44",
    Introduce = "45",
    Filled = "46",
    Configure = "60",
    Fetch = "61",
    Describe = "62",
    Retag = "63",
    Survey = "64",
    Reset = "65",
    Create = "66",
    Watch = "67",
    Consult = "68",
    Verdict = "69",
    Govern = "70",
    Cut = "80",
    TurnPage = "81",
    BeginLoad = "82",
    Stage = "83",
    Commit = "84",
    CheckResumed = "85",
});

envelope!(Reply(ReplyBody = "ReplyBody",
    "1,2,3,4,10,11,12,13,14,15,16,17,18,19,40,41,42,60,61,62,63,64,80,81,82") {
    Failure = "1",
    Done = "2",
    Challenge = "3",
    Welcome = "4",
    Units = "10",
    Published = "11",
    Resolved = "12",
    Listing = "13",
    Taken = "14",
    Summary = "15",
    RowList = "16",
    Groups = "17",
    Changes = "18",
    Statistics = "19",
    Reserved = "40",
    Pinned = "41",
    Usage = "42",
    Described = "60",
    Progress = "61",
    Created = "62",
    Version = "63",
    Question = "64",
    CutMade = "80",
    Page = "81",
    Resumed = "82",
});

impl Reply {
    pub fn failure(&self) -> Option<Error> {
        let Some(ReplyBody::Failure(failure)) = &self.body else { return None };
        Some(failure.clone().into())
    }

    /// The expected message, or the error that the server sent in its place.
    pub fn into_result<T: TryFrom<Self, Error = Error>>(self) -> Result<T> {
        match self.body {
            Some(ReplyBody::Failure(failure)) => Err(failure.into()),
            _ => self.try_into(),
        }
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Failure::from(error).into()
    }
}

impl<T: Into<Reply>> From<Result<T>> for Reply {
    fn from(result: Result<T>) -> Self {
        result.map_or_else(Self::from, T::into)
    }
}

/// A request that is answered with one kind of reply.
pub trait Query: Into<Request> {
    type Answer: TryFrom<Reply, Error = Error>;
}

macro_rules! queries {
    ($($query:ident => $answer:ident,)+) => {
        $(impl Query for $query { type Answer = $answer; })+
    };
}

queries! {
    Proof => Welcome,
    Identify => Done,
    Join => Done,
    Directory => Units,
    Publish => Published,
    Resolve => Resolved,
    List => Listing,
    Clear => Done,
    Drop => Done,
    Take => Taken,
    Acknowledge => Done,
    Summarize => Summary,
    Reserve => Reserved,
    Pin => Pinned,
    Write => Done,
    Read => Pinned,
    Measure => Usage,
    Seal => Done,
    SetLifetime => Done,
    ListSetAside => RowList,
    ListLost => RowList,
    Blame => Done,
    AwaitRoom => Done,
    ListGroups => Groups,
    Follow => Changes,
    Inspect => Statistics,
    Configure => Done,
    Fetch => Described,
    Describe => Described,
    Retag => Done,
    Survey => Progress,
    Reset => Done,
    Create => Created,
    Watch => Version,
    Consult => Question,
    Verdict => Done,
    Govern => Created,
    Cut => CutMade,
    TurnPage => Page,
    BeginLoad => Done,
    Stage => Done,
    Commit => Done,
    CheckResumed => Resumed,
}
