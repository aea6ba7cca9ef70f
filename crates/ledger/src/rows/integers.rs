//! Older checkpoints have a float stand in for an integer of more than 64 bits. A load puts the integer in its place.

use headrace_protocol::tag::{self, Reader, Token, Writer};
use headrace_protocol::{Blobs, Result};
use num_bigint::BigInt;
use num_traits::ToPrimitive;

/// In a pickle, each is followed by a length and that many bytes: an `int`, or the bytes of a NumPy scalar.
const LONG1: u8 = 0x8a;
const SHORT_BINBYTES: u8 = b'C';

pub fn make_exact(tags: &Blobs) -> Result<Blobs> {
    let exact = tags.iter()?.map(|stored| {
        let mut update = Vec::new();
        tag::for_each_entry(stored, |name, value| update.extend(exact_payload(value).map(|payload| (name, payload))))?;
        update.into_iter().try_fold(Box::from(stored), |tag: Box<[u8]>, (name, payload)| {
            tag::merge(&tag, &[&encode(Token::Map(1))?, name, &encode(Token::Opaque(&payload))?].concat())
        })
    });
    exact.collect()
}

/// Nothing is unpickled: the integer is the one among the pickle's bytes that rounds to the float.
fn exact_payload(value: &[u8]) -> Option<Vec<u8>> {
    let Ok(Token::Opaque(payload)) = Reader::new(value).token() else { return None };
    let mut reader = Reader::new(payload);
    let Ok(Token::Float(rounded)) = reader.token() else { return None };
    let pickle = reader.rest();
    let mut integers =
        (0..pickle.len()).take_while(|_| rounded.abs() >= i64::MAX as f64).filter_map(|at| match &pickle[at..] {
            [LONG1, length, rest @ ..] => Some(BigInt::from_signed_bytes_le(rest.get(..usize::from(*length))?)),
            [SHORT_BINBYTES, 8, rest @ ..] => Some(u64::from_le_bytes(*rest.first_chunk()?).into()),
            _ => None,
        });
    let integer = integers.find(|integer| integer.to_f64() == Some(rounded))?;
    Some([&encode(Token::Opaque(&integer.to_signed_bytes_le())).ok()?, pickle].concat())
}

fn encode(token: Token<'_>) -> Result<Vec<u8>> {
    let mut writer = Writer::default();
    writer.push(token).map(|()| writer.as_bytes().to_vec())
}
