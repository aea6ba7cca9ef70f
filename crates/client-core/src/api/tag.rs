use headrace_protocol::tag::{Reader, Token, Writer, check_depth};
use headrace_protocol::{Result, error};

/// A small map that describes a row. A put's entries replace the stored ones of the same name, and the others stay.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tag(Vec<(TagValue, TagValue)>);

/// A name or a value in a [`Tag`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TagValue {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<TagValue>),
    Map(Tag),
    /// A Python object. It can be put back unchanged.
    Opaque(Vec<u8>),
}

impl Tag {
    /// A tag with no entries.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an entry, or replaces it.
    pub fn with(mut self, name: impl Into<TagValue>, value: impl Into<TagValue>) -> Self {
        let name = name.into();
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, value.into()));
        self
    }

    /// The value of an entry.
    pub fn get(&self, name: impl Into<TagValue>) -> Option<&TagValue> {
        let name = name.into();
        self.iter().find(|(other, _)| **other == name).map(|(_, value)| value)
    }

    /// The names and values.
    pub fn iter(&self) -> impl Iterator<Item = (&TagValue, &TagValue)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub(crate) fn encode(&self, writer: &mut Writer, depth: usize) -> Result<()> {
        check_depth(depth)?;
        writer.push(Token::Map(self.0.len()))?;
        self.iter().flat_map(<[_; 2]>::from).try_for_each(|value| value.encode(writer, depth + 1))
    }

    pub(crate) fn decode(encoded: &[u8]) -> Result<Self> {
        match TagValue::decode(&mut Reader::new(encoded), 0)? {
            TagValue::Map(tag) => Ok(tag),
            _ => Err(error!(CorruptData, "a tag is not a map")),
        }
    }
}

impl TagValue {
    fn encode(&self, writer: &mut Writer, depth: usize) -> Result<()> {
        match self {
            Self::Null => writer.push(Token::Null),
            Self::Bool(value) => writer.push(Token::Bool(*value)),
            Self::Int(value) => writer.push(Token::Int(*value)),
            Self::Float(value) => writer.push(Token::Float(*value)),
            Self::Text(text) => writer.push(Token::Text(text)),
            Self::Bytes(bytes) => writer.push(Token::Bytes(bytes)),
            Self::Opaque(bytes) => writer.push(Token::Opaque(bytes)),
            Self::Map(tag) => tag.encode(writer, depth),
            Self::List(items) => {
                check_depth(depth)?;
                writer.push(Token::List(items.len()))?;
                items.iter().try_for_each(|item| item.encode(writer, depth + 1))
            }
        }
    }

    fn decode(reader: &mut Reader<'_>, depth: usize) -> Result<Self> {
        let token = reader.token()?;
        let mut item = || check_depth(depth).and_then(|()| Self::decode(reader, depth + 1));
        Ok(match token {
            Token::Null => Self::Null,
            Token::Bool(value) => Self::Bool(value),
            Token::Int(value) => Self::Int(value),
            Token::Float(value) => Self::Float(value),
            Token::Text(text) => Self::Text(text.into()),
            Token::Bytes(bytes) => Self::Bytes(bytes.into()),
            Token::Opaque(bytes) => Self::Opaque(bytes.into()),
            Token::List(items) => Self::List((0..items).map(|_| item()).collect::<Result<_>>()?),
            Token::Map(entries) => {
                Self::Map(Tag((0..entries).map(|_| Ok((item()?, item()?))).collect::<Result<_>>()?))
            }
        })
    }
}

macro_rules! conversions {
    ($target:ty: $($source:ty => $variant:ident),+) => {
        $(impl From<$source> for $target {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        })+
    };
}
pub(super) use conversions;

conversions!(TagValue: bool => Bool, i32 => Int, i64 => Int, f64 => Float, &str => Text, String => Text);
conversions!(TagValue: Vec<TagValue> => List, Tag => Map);
