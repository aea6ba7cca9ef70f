//! Rows apart from their cells.

use headrace_protocol::messages::{self, RowList};
use headrace_protocol::tag::{self, Token, Writer};
use headrace_protocol::{Blobs, BlobsBuilder, Result};

use crate::Tag;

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

impl From<i64> for Group {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<&str> for Group {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Group {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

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

pub(crate) fn encode_keys(keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Blobs> {
    let mut builder = BlobsBuilder::default();
    keys.into_iter().try_for_each(|key| builder.push_key(key.as_ref()))?;
    Ok(builder.finish())
}

pub(crate) fn encode_groups(groups: impl IntoIterator<Item: Into<Group>>) -> Result<Blobs> {
    let (mut builder, mut writer) = (BlobsBuilder::default(), Writer::default());
    for group in groups {
        writer.clear();
        match group.into() {
            Group::Int(number) => writer.push(Token::Int(number)),
            Group::Text(text) => writer.push(Token::Text(&text)),
        }?;
        builder.push_within_limits(writer.as_bytes())?;
    }
    Ok(builder.finish())
}
