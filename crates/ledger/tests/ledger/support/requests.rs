//! Builds requests and reads replies.

use std::collections::BTreeMap;

use headrace_protocol::messages::{Listing, Publish, Rows, Take};
use headrace_protocol::tag::{Reader, Token, Writer};
use headrace_protocol::{ErrorKind, Result, Slice, UnitId};

use super::Write;

/// Unit, allocation and offset.
pub type Byte = (u32, u64, u64);
pub type Name = &'static str;
pub type Tag = BTreeMap<String, i64>;

/// The partition of tests that need only one.
pub const TRAIN: Name = "train";
pub const TASK: Name = "task";

/// One row of a put.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub key: Option<String>,
    pub tag: Tag,
    pub group: Option<i64>,
    /// Of each cell, in bytes and in tokens.
    pub length: u64,
}

pub fn kind<T>(result: Result<T>) -> Result<T, ErrorKind> {
    result.map_err(|error| error.kind())
}

pub fn bytes_at((unit, slice): (UnitId, Slice)) -> impl Iterator<Item = Byte> {
    slice.range().map(move |offset| (unit, slice.allocation, offset))
}

pub fn strings(names: &[Name]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

pub fn encode(tokens: &[Token<'_>]) -> Vec<u8> {
    let mut writer = Writer::default();
    tokens.iter().for_each(|&token| writer.push(token).unwrap());
    writer.as_bytes().to_vec()
}

pub fn padding(bytes: u64) -> Vec<u8> {
    encode(&[Token::Map(1), Token::Text("padding"), Token::Bytes(&vec![0; bytes as usize])])
}

pub fn encode_group(group: Option<i64>) -> Vec<u8> {
    encode(group.map(Token::Int).as_slice())
}

pub fn encode_tag(tag: &Tag) -> Vec<u8> {
    let entries = tag.iter().flat_map(|(name, &value)| [Token::Text(name), Token::Int(value)]);
    encode(&[Token::Map(tag.len())].into_iter().chain(entries).collect::<Vec<_>>())
}

pub fn decode_tag(tag: &[u8]) -> Tag {
    let mut reader = Reader::new(tag);
    let Ok(Token::Map(entries)) = reader.token() else { panic!("not a map") };
    let entry = |_| match (reader.token(), reader.token()) {
        (Ok(Token::Text(name)), Ok(Token::Int(value))) => (name.into(), value),
        other => panic!("not an entry: {other:?}"),
    };
    (0..entries).map(entry).collect()
}

/// The partition, the key and the tag of each.
pub fn listed_rows(pages: &[Listing]) -> Vec<(String, String, Tag)> {
    let rows = pages.iter().flat_map(|page| &page.partitions).flat_map(|listed| {
        let rows = listed.keys.keys().unwrap().into_iter().zip(listed.tags.iter().unwrap());
        rows.map(|(key, tag)| (listed.name.clone(), key.into(), decode_tag(tag)))
    });
    rows.collect()
}

/// `where={name: {operator: operand}}`
pub fn condition(name: &str, operator: &str, operand: &[Token<'_>]) -> Vec<u8> {
    encode(&[&[Token::Map(1), Token::Text(name), Token::Map(1), Token::Text(operator)], operand].concat())
}

pub fn keyed(keys: &[Name]) -> Vec<Entry> {
    keys.iter().map(|&key| Entry { key: Some(key.into()), length: 1, ..Entry::default() }).collect()
}

/// It has yet to be given its space.
pub fn publish(partition: Name, entries: &[Entry], fields: &[Name]) -> Publish {
    Write::put(partition, entries.to_vec(), fields.to_vec()).publish()
}

pub fn by_key(keys: &[impl AsRef<[u8]>]) -> Rows {
    Rows::by_key(keys.iter().collect())
}

/// Of field `x`. It does not wait.
pub fn take(rows: u64) -> Take {
    let (partition, task) = (TRAIN.into(), TASK.into());
    Take { partition, task, fields: strings(&["x"]), row_count: Some(rows), ..Take::default() }
}
