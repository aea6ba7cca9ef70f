//! Rows apart from their cells.

use headrace_protocol::messages::{self, RowList, Rows};
use headrace_protocol::tag::{self, Token, Writer};
use headrace_protocol::{Blobs, BlobsBuilder, Error, Result};

use super::tag::{Tag, conversions};

/// What the controller knows of a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    pub key: Option<String>,
    pub group: Option<Group>,
    pub tag: Tag,
}

impl Row {
    pub(crate) fn list(rows: &RowList) -> Result<Vec<Self>> {
        let parts = rows.optional_keys()?.zip(rows.groups.iter()?).zip(rows.tags.iter()?);
        let row = |((key, group), tag): ((Option<&str>, _), _)| {
            Ok(Self { key: key.map(Into::into), group: Group::decode(group), tag: Tag::decode(tag)? })
        };
        parts.map(row).collect()
    }
}

/// The label that the rows of one group share.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Group {
    Int(i64),
    Text(String),
}

impl Group {
    pub(crate) fn decode(label: &[u8]) -> Option<Self> {
        match tag::comparable(label)? {
            Token::Int(number) => Some(Self::Int(number)),
            Token::Text(text) => Some(Self::Text(text.into())),
            _ => None,
        }
    }
}

conversions!(Group: i64 => Int, &str => Text, String => Text);

/// What has happened to a partition's keyed rows. To follow along, apply `cleared` first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Changes {
    /// The rows that were written, in their present state.
    pub changed: Vec<Row>,
    pub cleared: Vec<String>,
    /// Where to go on from.
    pub cursor: String,
}

impl Changes {
    pub(crate) fn decode(changes: messages::Changes) -> Result<Self> {
        let cleared = changes.cleared.keys()?.into_iter().map(Into::into).collect();
        Ok(Self { changed: Row::list(&changes.changed)?, cleared, cursor: changes.cursor })
    }
}

pub(crate) fn encode_keys(keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Rows> {
    let mut builder = BlobsBuilder::default();
    keys.into_iter().try_for_each(|key| builder.push_key(key.as_ref()))?;
    Ok(Rows::by_key(builder.finish()))
}

pub(crate) fn encode_groups(groups: impl IntoIterator<Item: Into<Group>>) -> Result<Blobs> {
    encode_each(groups, |writer, _, group| match group.into() {
        Group::Int(number) => writer.push(Token::Int(number)),
        Group::Text(text) => writer.push(Token::Text(&text)),
    })
}

/// A tag or a label for each row, within the limits of a request. `write` is also given the row's position.
pub fn encode_each<T, E: From<Error>>(
    rows: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Writer, usize, T) -> Result<(), E>,
) -> Result<Blobs, E> {
    let (mut builder, mut writer) = (BlobsBuilder::default(), Writer::default());
    for (row, value) in rows.into_iter().enumerate() {
        writer.clear();
        write(&mut writer, row, value)?;
        builder.push_within_limits(writer.as_bytes())?;
    }
    Ok(builder.finish())
}
