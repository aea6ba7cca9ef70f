//! A frame is a 16-byte header and one message.

use prost::Message;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::messages::{Orders, Reply, Report, Request, TensorPlaces};
use crate::{Result, ensure, error};

/// Peers must agree on it. The header's layout never changes, so a mismatch can always be reported.
pub const VERSION: u16 = 4;
pub const HEADER_BYTES: usize = size_of::<Header>();
const MAGIC: [u8; 2] = *b"HR";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    magic: [u8; 2],
    version: U16,
    length: U32,
    id: U64,
}

impl Header {
    pub fn parse(bytes: [u8; HEADER_BYTES], length_max: usize) -> Result<Self> {
        let header: Self = zerocopy::transmute!(bytes);
        ensure!(header.magic == MAGIC, Unavailable, "the peer does not speak Headrace's protocol");
        let (version, length) = (header.version.get(), header.length());
        // Not `Unavailable`, for which a unit would keep trying, and which a server does not log.
        ensure!(
            version == VERSION,
            InvalidInput,
            "the peer speaks protocol version {version} and this side version {VERSION}; install the same Headrace on both"
        );
        ensure!(length <= length_max, InvalidInput, "a message of {length} bytes exceeds the limit of {length_max}");
        Ok(header)
    }

    /// Of the message that follows.
    pub fn length(&self) -> usize {
        self.length.get() as usize
    }

    /// A reply carries the id of its request.
    pub fn id(&self) -> u64 {
        self.id.get()
    }
}

/// prost's own methods are generic, so each crate that called them would get its own copy of a large codec.
pub trait Framed: Sized {
    fn length(&self) -> usize;
    fn append_to(&self, out: &mut Vec<u8>);
    fn parse(body: &[u8]) -> Result<Self, prost::DecodeError>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.length());
        self.append_to(&mut bytes);
        bytes
    }
}

macro_rules! framed {
    ($($message:ty),*) => {$(
        impl Framed for $message {
            fn length(&self) -> usize {
                self.encoded_len()
            }

            #[inline(never)]
            fn append_to(&self, out: &mut Vec<u8>) {
                self.encode_raw(out);
            }

            #[inline(never)]
            fn parse(body: &[u8]) -> Result<Self, prost::DecodeError> {
                Self::decode(body)
            }
        }
    )*};
}

framed!(Request, Reply, Report, Orders, TensorPlaces);

/// Appends a frame to `out`, or nothing if the message is longer than `length_max`.
pub fn encode(id: u64, message: &impl Framed, length_max: usize, out: &mut Vec<u8>) -> Result<()> {
    let length = message.length();
    ensure!(
        length <= length_max,
        InvalidInput,
        "a control message of {length} bytes exceeds the limit of {length_max}; use fewer rows in one call"
    );
    let header = Header { magic: MAGIC, version: VERSION.into(), length: (length as u32).into(), id: id.into() };
    out.reserve(HEADER_BYTES + length);
    out.extend_from_slice(header.as_bytes());
    message.append_to(out);
    Ok(())
}

pub fn decode<M: Framed>(body: &[u8]) -> Result<M> {
    M::parse(body).map_err(|cause| error!(Unavailable, "the peer sent a malformed message: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::{Drop, Request};

    fn header_of(message: &Request) -> [u8; HEADER_BYTES] {
        let mut bytes = Vec::new();
        encode(7, message, 100, &mut bytes).unwrap();
        assert_eq!(&decode::<Request>(&bytes[HEADER_BYTES..]).unwrap(), message);
        bytes[..HEADER_BYTES].try_into().unwrap()
    }

    fn request() -> Request {
        Drop { partition: "train".into() }.into()
    }

    #[test]
    fn a_header_carries_id_and_length() {
        let header = Header::parse(header_of(&request()), 100).unwrap();
        assert_eq!((header.id(), header.length()), (7, request().encoded_len()));
    }

    #[test]
    fn a_version_mismatch_names_both_versions() {
        let mut bytes = header_of(&request());
        bytes[2] = 99;
        let message = Header::parse(bytes, 100).err().unwrap().to_string();
        assert!(message.contains("version 99") && message.contains(&format!("version {VERSION}")), "{message}");
    }

    #[test]
    fn an_oversized_message_is_refused_on_both_sides() {
        assert!(Header::parse(header_of(&request()), 3).is_err());
        let mut out = Vec::new();
        assert!(encode(1, &request(), 3, &mut out).is_err());
        assert!(out.is_empty());
    }
}
