//! Conditions on tags.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::mem::discriminant;

use headrace_protocol::tag::{self, Reader, Token};
use headrace_protocol::{Result, ensure, error};
use num_bigint::BigInt;

use super::number::Number;

/// A value in a tag that can be compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar<'a> {
    Number(Number),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Null,
}

impl<'a> Scalar<'a> {
    /// `None` if the entry is missing, or is a container, NaN or an object with nothing to stand in for it.
    pub fn in_tag(tag: &'a [u8], name: &str) -> Option<Self> {
        Self::of(tag::find(tag, name)?)
    }

    pub fn from_float(nearest: f64) -> Option<Self> {
        Number::from_float(nearest).map(Self::Number)
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number.nearest()) } else { None }
    }

    pub fn into_owned(self) -> Scalar<'static> {
        match self {
            Self::Number(number) => Scalar::Number(number),
            Self::Text(text) => Scalar::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Scalar::Bytes(bytes.into_owned().into()),
            Self::Null => Scalar::Null,
        }
    }

    fn of(encoded: &'a [u8]) -> Option<Self> {
        match tag::comparable(encoded)? {
            Token::Null => Some(Self::Null),
            Token::Bool(flag) => Self::from_float(flag.into()),
            Token::Float(number) => Self::from_float(number),
            Token::Int(number) => Some(Self::Number(Number::from_integer(number))),
            Token::Opaque(digits) => Some(Self::Number(Number::from_large(BigInt::from_signed_bytes_le(digits)))),
            Token::Text(text) => Some(Self::Text(text.into())),
            Token::Bytes(bytes) => Some(Self::Bytes(bytes.into())),
            Token::List(_) | Token::Map(_) => None,
        }
    }
}

#[derive(Clone, PartialEq)]
enum Test {
    /// The values are sorted.
    Among {
        values: Vec<Scalar<'static>>,
        is_negated: bool,
    },
    Compare {
        bound: Scalar<'static>,
        side: Ordering,
        or_equal: bool,
    },
}

/// A tag passes if each named entry passes its tests. A missing entry passes only `!=` and `not in`.
#[derive(Clone, Default)]
pub struct Filter {
    tests: Vec<(String, Test)>,
    encoded: Vec<u8>,
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.tests == other.tests
    }
}

impl Filter {
    pub fn parse(encoded: &[u8]) -> Result<Self> {
        let mut tests = Vec::new();
        for (name, condition) in if encoded.is_empty() { Vec::new() } else { named_entries(encoded)? } {
            let is_map = matches!(tag::comparable(condition), Some(Token::Map(_)));
            let operations = if is_map { named_entries(condition)? } else { vec![("==", condition)] };
            ensure!(!operations.is_empty(), InvalidInput, "`where` has no operator for {name:?}");
            for (operator, operand) in operations {
                let test =
                    Test::parse(operator, operand).map_err(|it| it.context(format_args!("`where`, at {name:?}")))?;
                tests.push((name.to_owned(), test));
            }
        }
        Ok(Self { tests, encoded: encoded.into() })
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    pub fn passes(&self, tag: &[u8]) -> bool {
        self.tests.iter().all(|(name, test)| test.passes(Scalar::in_tag(tag, name)))
    }
}

fn named_entries(map: &[u8]) -> Result<Vec<(&str, &[u8])>> {
    let mut entries = Vec::new();
    tag::for_each_entry(map, |name, value| entries.push((tag::comparable(name), value)))?;
    let named = entries.into_iter().map(|entry| match entry {
        (Some(Token::Text(name)), value) => Ok((name, value)),
        _ => Err(error!(InvalidInput, "the names and operators in `where` must be strings")),
    });
    named.collect()
}

impl Test {
    fn parse(operator: &str, operand: &[u8]) -> Result<Self> {
        let scalar = |encoded| {
            let refusal = || {
                error!(
                    InvalidInput,
                    "{operator:?} compares numbers (integers, and floats other than NaN), strings, bytes and None"
                )
            };
            Scalar::of(encoded).map(Scalar::into_owned).ok_or_else(refusal)
        };
        match operator {
            "==" | "!=" => Ok(Self::Among { values: vec![scalar(operand)?], is_negated: operator == "!=" }),
            "in" | "not in" => {
                let mut reader = Reader::new(operand);
                let Token::List(count) = reader.token()? else {
                    return Err(error!(InvalidInput, "{operator:?} needs a list"));
                };
                let mut values = (0..count).map(|_| scalar(reader.value(1)?)).collect::<Result<Vec<_>>>()?;
                values.sort_unstable();
                Ok(Self::Among { values, is_negated: operator == "not in" })
            }
            "<" | "<=" | ">" | ">=" => {
                let (bound, side) =
                    (scalar(operand)?, if operator.starts_with('<') { Ordering::Less } else { Ordering::Greater });
                ensure!(bound != Scalar::Null, InvalidInput, "nothing is {operator} None");
                Ok(Self::Compare { bound, side, or_equal: operator.ends_with('=') })
            }
            _ => Err(error!(InvalidInput, "{operator:?} is none of ==, !=, <, <=, >, >=, in and not in")),
        }
    }

    fn passes(&self, value: Option<Scalar<'_>>) -> bool {
        match self {
            Self::Among { values, is_negated } => {
                let values: &[Scalar<'_>] = values;
                value.is_some_and(|value| values.binary_search(&value).is_ok()) != *is_negated
            }
            Self::Compare { bound, side, or_equal } => value.is_some_and(|value| {
                let bound: &Scalar<'_> = bound;
                discriminant(&value) == discriminant(bound)
                    && (value.cmp(bound) == *side || (*or_equal && value == *bound))
            }),
        }
    }
}
