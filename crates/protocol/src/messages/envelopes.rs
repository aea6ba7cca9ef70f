//! [`Request`] and [`Reply`], made from the table at the top of each topic's file.
//!
//! A line there gives a request's number on the wire, its reply if it has one, and its [`Effect`]. A change with an
//! `if` is passing where that does not hold.

use prost::DecodeError;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, skip_field};

use super::*;
use crate::{Error, Result, error};

/// What is left of a request once its connection has ended. Client and controller must agree on that, or a lost reply
/// is mishandled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It only reads, or what it holds ends with the connection.
    Passing,
    /// Its reply is kept, and it can be carried out from another connection if it never arrived.
    Change,
    /// Its reply is kept, but only its own connection can have it carried out.
    BoundChange,
}

/// A request that is answered with one kind of reply.
pub trait Query: Into<Request> {
    type Answer: TryFrom<Reply, Error = Error>;
}

/// Declares a message that holds one of several others, with conversions both ways.
macro_rules! envelope {
    ($envelope:ident($body:ident) { $($message:ident = $tag:tt,)+ }) => {
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $envelope {
            pub body: Option<$body>,
        }

        #[derive(Clone, PartialEq, prost::Oneof)]
        #[allow(clippy::large_enum_variant, reason = "a message is moved once, and a box would cost an allocation")]
        pub enum $body {
            $(#[prost(message, tag = $tag)] $message($message),)+
        }

        // To derive it, prost would need all the numbers in one more list.
        impl prost::Message for $envelope {
            fn encode_raw(&self, out: &mut impl BufMut) {
                self.body.iter().for_each(|body| body.encode(out));
            }

            fn merge_field(
                &mut self,
                tag: u32,
                wire_type: WireType,
                input: &mut impl Buf,
                context: DecodeContext,
            ) -> Result<(), DecodeError> {
                match [$($tag),+].contains(&tag) {
                    true => $body::merge(&mut self.body, tag, wire_type, input, context),
                    false => skip_field(wire_type, tag, input, context),
                }
            }

            fn encoded_len(&self) -> usize {
                self.body.as_ref().map_or(0, $body::encoded_len)
            }

            fn clear(&mut self) {
                self.body = None;
            }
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

/// Has each table in the list add its lines, and then declares what follows from them all.
macro_rules! tables {
    ([$first:ident $($rest:ident)*] $($lines:tt)*) => { $first! { [$($rest)*] $($lines)* } };
    ([] $(
        requests { $($request:ident = $tag:tt $(=> $answer:ident)?, $effect:ident $(if $condition:expr)?;)* }
        replies { $($reply:ident = $reply_tag:tt),* }
    )*) => {
        envelope!(Request(RequestBody) { $($($request = $tag,)*)* });
        envelope!(Reply(ReplyBody) { $($($reply = $reply_tag,)*)* });
        $($($(impl Query for $request { type Answer = $answer; })?)*)*

        impl RequestBody {
            pub fn effect(&self) -> Effect {
                match self {$($(
                    $(Self::$request(request) if !($condition as fn(&$request) -> bool)(request) => Effect::Passing,)?
                    Self::$request(_) => Effect::$effect,
                )*)*}
            }
        }
    };
}

tables!([handshake_table session_table writing_table linking_table rows_table streaming_table
    sampling_table checkpoint_table statistics_table unit_table weights_table draining_table scanning_table]);

impl RequestBody {
    /// Whether it leaves a mark that outlasts its connection.
    pub fn is_change(&self) -> bool {
        self.effect() != Effect::Passing
    }

    /// Whether a session keeps its reply. Any other request is released and made afresh, which also undoes a fetch.
    pub fn is_answered_once(&self) -> bool {
        self.is_change() && !matches!(self, Self::Fetch(_))
    }
}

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
