//! All of a row but its cells, in one allocation.
//!
//! The key and the group's label come first, each after its length plus one, or as a 0 if there is none. The numbers of
//! the origin follow, and the rest is the tag. Numbers are varints.

use headrace_protocol::tag;
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

/// The bit of a varint's byte that says that another follows.
const CONTINUES: u8 = 0x80;
const ORIGIN_NUMBERS: usize = 3;

/// When and with which others a row was created.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub created_ms: u64,
    /// Its position among the rows that one put created, and their number.
    pub position: u32,
    pub put_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Labels<'a> {
    pub tag: &'a [u8],
    pub group: Option<&'a [u8]>,
}

impl Labels<'_> {
    pub const NONE: Self = Self { tag: tag::EMPTY, group: None };
}

/// The default has no key and no labels.
#[derive(Clone, Default)]
pub struct Record(Box<[u8]>);

impl Record {
    pub fn new(key: Option<&[u8]>, origin: Origin, Labels { tag, group }: Labels<'_>) -> Self {
        let texts = [key, group].map(|text| (text.map_or(0, |text| text.len() as u64 + 1), text.unwrap_or_default()));
        let numbers = [origin.created_ms, origin.position.into(), origin.put_size.into()].map(|it| (it, &[][..]));
        let (parts, tag) = (texts.iter().chain(&numbers), if tag == tag::EMPTY { &[] } else { tag });
        let length: usize = parts.clone().map(|&(number, text)| encoded_len_varint(number) + text.len()).sum();
        let mut bytes = Vec::with_capacity(length + tag.len());
        for &(number, text) in parts {
            encode_varint(number, &mut bytes);
            bytes.extend_from_slice(text);
        }
        bytes.extend_from_slice(tag);
        Self(bytes.into())
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        Reader(&self.0).text()
    }

    pub fn group(&self) -> Option<&[u8]> {
        let mut reader = Reader(&self.0);
        reader.text();
        reader.text()
    }

    pub fn origin(&self) -> Origin {
        let mut reader = self.after_texts();
        Origin { created_ms: reader.number(), position: reader.number() as u32, put_size: reader.number() as u32 }
    }

    #[inline]
    pub fn tag(&self) -> &[u8] {
        let mut reader = self.after_texts();
        (0..ORIGIN_NUMBERS).for_each(|_| reader.skip_number());
        if reader.0.is_empty() { tag::EMPTY } else { reader.0 }
    }

    #[inline]
    fn after_texts(&self) -> Reader<'_> {
        let mut reader = Reader(&self.0);
        reader.text();
        reader.text();
        reader
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn number(&mut self) -> u64 {
        // The default record has no bytes.
        if self.0.is_empty() { 0 } else { decode_varint(&mut self.0).expect("it was written as one") }
    }

    #[inline]
    fn skip_number(&mut self) {
        while self.0.split_off_first().is_some_and(|&byte| byte >= CONTINUES) {}
    }

    #[inline]
    fn text(&mut self) -> Option<&'a [u8]> {
        let length = self.number().checked_sub(1)?;
        self.0.split_off(..length as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_comes_back() {
        let texts = [None, Some(0), Some(126), Some(127), Some(20_000)].map(|length| Some(vec![0xff; length?]));
        for (key, group) in texts.iter().flat_map(|key| texts.iter().map(|group| (key.as_deref(), group.as_deref()))) {
            for (number, tag) in [(0, tag::EMPTY), (127, b"\x81\x01\x02"), (128, tag::EMPTY), (u64::MAX, b"\x81ab")] {
                let origin = Origin { created_ms: number, position: number as u32 / 2, put_size: number as u32 };
                let record = Record::new(key, origin, Labels { tag, group });
                assert_eq!((record.key(), record.group(), record.origin(), record.tag()), (key, group, origin, tag));
            }
        }
    }
}
