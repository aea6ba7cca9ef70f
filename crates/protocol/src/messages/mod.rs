//! Every message. After the handshake a client sends [`Request`]s, and the server answers with [`Reply`]s in any order.

/// Declares messages. Each field has its type, its number on the wire, and prost's name for its encoding.
macro_rules! messages {
    ($($(#[$about:meta])* $message:ident {
        $($(#[$about_field:meta])* $field:ident: $type:ty = $tag:tt ($($encoding:tt)*),)*
    })*) => {$(
        $(#[$about])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $message {
            $($(#[$about_field])* #[prost($($encoding)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

mod columns;
mod handles;
pub mod journal;
#[macro_use]
mod handshake;
#[macro_use]
mod session;
#[macro_use]
mod writing;
#[macro_use]
mod linking;
#[macro_use]
mod rows;
#[macro_use]
mod streaming;
#[macro_use]
mod sampling;
#[macro_use]
mod checkpoint;
#[macro_use]
mod statistics;
#[macro_use]
mod unit;
#[macro_use]
mod weights;
#[macro_use]
mod draining;
#[macro_use]
mod scanning;

// It comes last, since it uses the others' tables.
mod envelopes;

pub use checkpoint::*;
pub use columns::*;
pub use draining::*;
pub use envelopes::*;
pub use handles::*;
pub use handshake::*;
pub use linking::*;
pub use rows::*;
pub use sampling::*;
pub use scanning::*;
pub use session::*;
pub use statistics::*;
pub use streaming::*;
pub use unit::*;
pub use weights::*;
pub use writing::*;
