//! Tags are MessagePack maps, so that the controller can merge them without running any client's code.
//!
//! A value that MessagePack cannot hold is an extension of type 0. It holds one scalar, which stands in for the value
//! where the controller compares, and then bytes that only clients interpret. What stands in for an integer of more than
//! 64 bits is itself such an extension, which holds the integer in two's complement, least significant byte first.

use indexmap::IndexMap;
use rmp::encode::{self, ByteBuf};
use rmp::{Marker, decode};

use crate::limits::{TAG_BYTES_MAX, TAG_DEPTH_MAX};
use crate::{Error, Result, ensure, error};

/// The tag with no entries.
pub const EMPTY: &[u8] = &[0x80];
const OPAQUE_TYPE: i8 = 0;
/// As the value of an entry in an update, it removes the entry. An empty extension of type 1.
const REMOVAL: &[u8] = &[0xc7, 0, 1];

/// One scalar, or the start of a container whose items follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Opaque(&'a [u8]),
    List(usize),
    /// The number of entries; each is a key and then a value.
    Map(usize),
}

fn malformed<E>(_cause: E) -> Error {
    error!(InvalidInput, "a tag is malformed")
}

fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= TAG_BYTES_MAX, InvalidInput, "a tag exceeds the limit of {TAG_BYTES_MAX} bytes");
    Ok(())
}

/// Call it before entering a container; `depth` is the number of containers around that one.
pub fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth < TAG_DEPTH_MAX, InvalidInput, "a tag is nested deeper than the limit of {TAG_DEPTH_MAX}");
    Ok(())
}

#[derive(Default)]
pub struct Writer(ByteBuf);

impl Writer {
    pub fn push(&mut self, token: Token<'_>) -> Result<()> {
        let (payload, items): (&[u8], _) = match token {
            Token::Text(text) => (text.as_bytes(), 0),
            Token::Bytes(bytes) | Token::Opaque(bytes) => (bytes, 0),
            Token::List(items) | Token::Map(items) => (&[], items),
            _ => (&[], 0),
        };
        check_size(self.as_bytes().len() + payload.len() + items)?;
        let (out, length) = (&mut self.0, (payload.len() + items) as u32);
        match token {
            Token::Null => encode::write_nil(out).map_err(malformed),
            Token::Bool(value) => encode::write_bool(out, value).map_err(malformed),
            Token::Int(value) => encode::write_sint(out, value).map(drop).map_err(malformed),
            Token::Float(value) => encode::write_f64(out, value).map_err(malformed),
            Token::Text(_) => encode::write_str_len(out, length).map(drop).map_err(malformed),
            Token::Bytes(_) => encode::write_bin_len(out, length).map(drop).map_err(malformed),
            Token::Opaque(_) => encode::write_ext_meta(out, length, OPAQUE_TYPE).map(drop).map_err(malformed),
            Token::List(_) => encode::write_array_len(out, length).map(drop).map_err(malformed),
            Token::Map(_) => encode::write_map_len(out, length).map(drop).map_err(malformed),
        }?;
        out.as_mut_vec().extend_from_slice(payload);
        check_size(self.as_bytes().len())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    pub fn clear(&mut self) {
        self.0.as_mut_vec().clear();
    }
}

pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(tag: &'a [u8]) -> Self {
        Self(tag)
    }

    pub fn token(&mut self) -> Result<Token<'a>> {
        use Marker::*;
        let input = &mut self.0;
        Ok(match Marker::from_u8(*input.first().ok_or(()).map_err(malformed)?) {
            Null => decode::read_nil(input).map(|()| Token::Null).map_err(malformed)?,
            True | False => Token::Bool(decode::read_bool(input).map_err(malformed)?),
            FixPos(_) | FixNeg(_) | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => {
                Token::Int(decode::read_int(input).map_err(malformed)?)
            }
            F64 => Token::Float(decode::read_f64(input).map_err(malformed)?),
            FixStr(_) | Str8 | Str16 | Str32 => {
                let length = decode::read_str_len(input).map_err(malformed)?;
                Token::Text(str::from_utf8(self.payload(length)?).map_err(malformed)?)
            }
            Bin8 | Bin16 | Bin32 => {
                let length = decode::read_bin_len(input).map_err(malformed)?;
                Token::Bytes(self.payload(length)?)
            }
            FixExt1 | FixExt2 | FixExt4 | FixExt8 | FixExt16 | Ext8 | Ext16 | Ext32 => {
                let length = decode::read_ext_meta(input).map_err(malformed)?.size;
                Token::Opaque(self.payload(length)?)
            }
            FixArray(_) | Array16 | Array32 => Token::List(decode::read_array_len(input).map_err(malformed)? as usize),
            FixMap(_) | Map16 | Map32 => Token::Map(decode::read_map_len(input).map_err(malformed)? as usize),
            F32 | Reserved => return Err(malformed(())),
        })
    }

    /// What has not been read.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    fn payload(&mut self, length: u32) -> Result<&'a [u8]> {
        self.0.split_off(..length as usize).ok_or(()).map_err(malformed)
    }

    /// Passes over one whole value, and returns its encoding.
    pub fn value(&mut self, depth: usize) -> Result<&'a [u8]> {
        let start = self.0;
        let items = match self.token()? {
            Token::List(items) => Some(items),
            Token::Map(entries) => Some(2 * entries),
            _ => None,
        };
        if let Some(items) = items {
            check_depth(depth)?;
            (0..items).try_for_each(|_| self.value(depth + 1).map(drop))?;
        }
        Ok(&start[..start.len() - self.0.len()])
    }
}

/// Calls `visit` with the encoded key and value of each entry, and fails unless `tag` is one well-formed map.
pub fn for_each_entry<'a>(tag: &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Result<()> {
    check_size(tag.len())?;
    let mut reader = Reader::new(tag);
    let Token::Map(entries) = reader.token()? else { return Err(malformed(())) };
    for _ in 0..entries {
        visit(reader.value(1)?, reader.value(1)?);
    }
    if reader.0.is_empty() { Ok(()) } else { Err(malformed(())) }
}

/// Lays `update` over `stored`, one level deep: its entries replace, and the others stay.
pub fn merge(stored: &[u8], update: &[u8]) -> Result<Box<[u8]>> {
    if stored == EMPTY {
        let mut removes = false;
        for_each_entry(update, |_, value| removes |= value == REMOVAL)?;
        if !removes {
            return Ok(update.into());
        }
    }
    let mut merged = entries(stored)?;
    for_each_entry(update, |key, value| _ = merged.insert(key, value))?;
    merged.retain(|_, value| *value != REMOVAL);
    assemble(merged)
}

/// The update that makes the changes which turned `before` into `after`, and leaves other entries alone.
pub fn changes(before: &[u8], after: &[u8]) -> Result<Box<[u8]>> {
    let (mut before, mut changed) = (entries(before)?, entries(after)?);
    changed.retain(|key, value| before.swap_remove(key) != Some(value));
    changed.extend(before.into_keys().map(|key| (key, REMOVAL)));
    assemble(changed)
}

fn entries(tag: &[u8]) -> Result<IndexMap<&[u8], &[u8]>> {
    let mut entries = IndexMap::new();
    for_each_entry(tag, |key, value| _ = entries.insert(key, value))?;
    Ok(entries)
}

fn assemble(entries: IndexMap<&[u8], &[u8]>) -> Result<Box<[u8]>> {
    let mut writer = Writer::default();
    writer.push(Token::Map(entries.len()))?;
    let mut tag = writer.0.into_vec();
    entries.into_iter().flat_map(<[_; 2]>::from).for_each(|part| tag.extend_from_slice(part));
    check_size(tag.len())?;
    Ok(tag.into())
}

/// The first token of a value, or the scalar that stands in for it. `None` for an opaque value that has none, and
/// [`Token::Opaque`] for a large integer.
pub fn comparable(value: &[u8]) -> Option<Token<'_>> {
    match Reader::new(value).token().ok()? {
        Token::Opaque(payload) => Reader::new(payload).token().ok().filter(|token| *token != Token::Null),
        token => Some(token),
    }
}

/// The encoded value of an entry.
pub fn find<'a>(tag: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut reader = Reader::new(tag);
    let Token::Map(entries) = reader.token().ok()? else { return None };
    for _ in 0..entries {
        let (key, value) = (reader.value(1).ok()?, reader.value(1).ok()?);
        if comparable(key) == Some(Token::Text(name)) {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Token::*;
    use super::*;

    fn encoded(tokens: &[Token<'_>]) -> Vec<u8> {
        let mut writer = Writer::default();
        tokens.iter().for_each(|&token| writer.push(token).unwrap());
        writer.as_bytes().to_vec()
    }

    #[test]
    fn tokens_come_back() {
        let tokens =
            [Null, Bool(true), Int(i64::MIN), Float(0.1), Text("é"), Bytes(b"\0"), Opaque(b"abcd"), List(70), Map(0)];
        let bytes = encoded(&tokens);
        let mut reader = Reader::new(&bytes);
        assert_eq!(tokens.map(|_| reader.token().unwrap()), tokens);
    }

    #[test]
    fn a_merge_replaces_whole_entries_and_keeps_their_order() {
        let stored = encoded(&[Map(2), Text("a"), Map(1), Text("x"), Int(1), Int(7), Int(2)]);
        let update = encoded(&[Map(2), Text("b"), Null, Text("a"), Map(0)]);
        let expected = encoded(&[Map(3), Text("a"), Map(0), Int(7), Int(2), Text("b"), Null]);
        assert_eq!(*merge(&stored, &update).unwrap(), expected);
    }

    #[test]
    fn changes_leave_what_others_wrote_meanwhile() {
        let issued = encoded(&[Map(3), Text("kept"), Int(1), Text("changed"), Int(1), Text("removed"), Int(1)]);
        let edited = encoded(&[Map(2), Text("kept"), Int(1), Text("changed"), Int(2)]);
        let stored = encoded(&[Map(3), Text("kept"), Int(9), Text("removed"), Int(1), Text("new"), Int(9)]);
        let expected = encoded(&[Map(3), Text("kept"), Int(9), Text("new"), Int(9), Text("changed"), Int(2)]);
        assert_eq!(*merge(&stored, &changes(&issued, &edited).unwrap()).unwrap(), expected);
    }

    #[test]
    fn the_limits_hold_at_their_edges() {
        let nested = |depth: usize| encoded(&[&[Map(1), Null], &vec![List(1); depth - 1][..], &[Null]].concat());
        assert!(merge(EMPTY, &nested(TAG_DEPTH_MAX)).is_ok());
        assert!(merge(EMPTY, &nested(TAG_DEPTH_MAX + 1)).is_err());

        let half = vec![0; TAG_BYTES_MAX / 2];
        let [first, second] = [1, 2].map(|key| encoded(&[Map(1), Int(key), Bytes(&half)]));
        assert!(merge(&first, &first).is_ok());
        assert!(merge(&first, &second).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]

        #[test]
        fn whatever_is_accepted_can_be_merged_again(junk in prop::collection::vec(any::<u8>(), 0..6)) {
            if let Ok(accepted) = merge(EMPTY, &[&[0x81], &junk[..]].concat()) {
                prop_assert!(merge(&accepted, &accepted).is_ok_and(|again| again.len() == accepted.len()));
            }
        }
    }
}
