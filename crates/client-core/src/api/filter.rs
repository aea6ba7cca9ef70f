use headrace_protocol::Result;
use headrace_protocol::tag::{Token, Writer};

use super::tag::{Tag, TagValue};

/// Conditions on a row's tag, all of which must hold. An empty filter passes every row.
///
/// Integers, floats and booleans compare by value. A missing entry passes only [`not_equal`](Self::not_equal) and
/// [`none_of`](Self::none_of).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter(Vec<(String, Tag)>);

macro_rules! comparisons {
    ($($(#[$doc:meta])* $method:ident = $operator:literal,)+) => {
        $($(#[$doc])* pub fn $method(self, name: &str, value: impl Into<TagValue>) -> Self {
            self.with(name, $operator, value.into())
        })+
    };
}

impl Filter {
    /// A filter with no conditions.
    pub fn new() -> Self {
        Self::default()
    }

    comparisons! {
        /// The entry is this value.
        equal = "==",
        /// The entry is missing, or is another value.
        not_equal = "!=",
        /// The entry is less than this value.
        below = "<",
        /// The entry is this value or less.
        at_most = "<=",
        /// The entry is greater than this value.
        above = ">",
        /// The entry is this value or greater.
        at_least = ">=",
    }

    /// The entry is among these values.
    pub fn one_of(self, name: &str, values: impl IntoIterator<Item: Into<TagValue>>) -> Self {
        self.with(name, "in", TagValue::List(values.into_iter().map(Into::into).collect()))
    }

    /// The entry is missing, or is not among these values.
    pub fn none_of(self, name: &str, values: impl IntoIterator<Item: Into<TagValue>>) -> Self {
        self.with(name, "not in", TagValue::List(values.into_iter().map(Into::into).collect()))
    }

    fn with(mut self, name: &str, operator: &str, operand: TagValue) -> Self {
        self.0.push((name.into(), Tag::new().with(operator, operand)));
        self
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        let mut writer = Writer::default();
        writer.push(Token::Map(self.0.len()))?;
        for (name, condition) in &self.0 {
            writer.push(Token::Text(name))?;
            condition.encode(&mut writer, 1)?;
        }
        Ok(writer.as_bytes().to_vec())
    }
}
