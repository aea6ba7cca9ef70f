//! Tags between dicts and their encoding. What that cannot hold is pickled, and is opaque to the servers.

mod decoding;

use headrace_protocol::limits::check_batch;
use headrace_protocol::tag::{self, Token, Writer, check_depth};
use headrace_protocol::{Blobs, BlobsBuilder};
use num_bigint::BigInt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyCFunction, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString};

pub use self::decoding::{by_key, decode};
use crate::errors::{Fallible, wrong_type};
use crate::pickler::pickler;
use crate::rows::Rows;

/// One encoded tag for each row.
#[pyclass(frozen, module = "headrace._native")]
pub struct Tags(pub Blobs);

#[pymethods]
impl Tags {
    /// `simplify` may turn a value that would be pickled into a built-in one, or return it as it is.
    #[new]
    #[pyo3(signature = (tags, simplify = None))]
    fn new(tags: &Bound<'_, PyAny>, simplify: Option<Bound<'_, PyAny>>) -> Fallible<Self> {
        let is_list = tags.cast::<PyMapping>().is_err() && !tags.is_instance_of::<PyString>();
        let rows = tags.len().ok().filter(|_| is_list).ok_or_else(|| wrong_type("tags", "a list of dicts", tags))?;
        check_batch(rows, 0)?;
        let (mut blobs, mut encoder) = (BlobsBuilder::default(), Encoder { writer: Writer::default(), simplify });
        for (row, tag) in tags.try_iter()?.enumerate() {
            let encoded = encoder.tag(&tag?);
            blobs.push_within_limits(
                encoded.map_err(|it| it.refusing(tags.py(), format_args!("the tag of row {row}")))?,
            )?;
        }
        Ok(Self(blobs.finish()))
    }

    #[staticmethod]
    fn empty(rows: usize) -> Fallible<Self> {
        check_batch(rows, 0)?;
        Ok(Self(std::iter::repeat_n(tag::EMPTY, rows).collect()))
    }

    /// For each row of a handle, only the entries that differ from those it was issued with.
    fn changes(&self, rows: &Rows) -> Fallible<Self> {
        let changes = self.0.iter()?.zip(rows.issued_tags()).map(|(tag, issued)| tag::changes(issued, tag));
        Ok(Self(changes.collect::<Result<_, _>>()?))
    }
}

/// Encodes a `where`, which is like a tag, except that any collection serves as a list.
pub fn encode_filter(filter: Option<&Bound<'_, PyAny>>) -> Fallible<Vec<u8>> {
    let Some(filter) = filter else { return Ok(Vec::new()) };
    let listed = PyCFunction::new_closure(filter.py(), None, None, |arguments, _| {
        let value = arguments.get_item(0)?;
        // A member of an `enum.Flag` has a length too.
        let is_scalar = value.is_instance_of::<PyString>() || value.hasattr("_value_")?;
        let is_collection = !is_scalar && value.len().is_ok();
        Ok::<_, PyErr>(match value.cast::<PyMapping>() {
            Ok(_) => value.py().get_type::<PyDict>().call1((&value,))?.unbind(),
            Err(_) if is_collection => value.py().get_type::<PyList>().call1((&value,))?.unbind(),
            Err(_) => value.unbind(),
        })
    })?;
    let mut encoder = Encoder { writer: Writer::default(), simplify: Some(listed.into_any()) };
    encoder.tag(filter).map(Into::into).map_err(|failure| failure.refusing(filter.py(), "`where`"))
}

struct Encoder<'py> {
    writer: Writer,
    simplify: Option<Bound<'py, PyAny>>,
}

impl<'py> Encoder<'py> {
    fn tag(&mut self, tag: &Bound<'py, PyAny>) -> Fallible<&[u8]> {
        self.writer.clear();
        match tag.cast_exact::<PyDict>() {
            Ok(dict) => self.dict(dict, 0)?,
            Err(_) => {
                let dict = PyDict::new(tag.py());
                dict.update(tag.cast::<PyMapping>().map_err(|_| wrong_type("it", "a dict", tag))?)?;
                self.dict(&dict, 0)?;
            }
        }
        Ok(self.writer.as_bytes())
    }

    fn dict(&mut self, dict: &Bound<'py, PyDict>, depth: usize) -> Fallible<()> {
        check_depth(depth)?;
        self.writer.push(Token::Map(dict.len()))?;
        // A copy, since pickling runs code that could change the dict.
        let entries: Vec<_> = dict.iter().collect();
        entries.iter().try_for_each(|(name, value)| {
            self.name(name)?;
            self.value(value, depth + 1)
        })
    }

    /// A name has to stay hashable, so it never turns into a container.
    fn name(&mut self, name: &Bound<'py, PyAny>) -> Fallible<()> {
        if self.scalar(name)? || self.simplified(name)?.map_or(Ok(false), |simple| self.scalar(&simple))? {
            return Ok(());
        }
        self.opaque(name)
    }

    fn value(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> Fallible<()> {
        if self.scalar(value)? {
            Ok(())
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.dict(dict, depth)
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            check_depth(depth)?;
            self.writer.push(Token::List(list.len()))?;
            list.to_tuple().iter().try_for_each(|item| self.value(&item, depth + 1))
        } else if let Some(simple) = self.simplified(value)? {
            self.value(&simple, depth)
        } else {
            self.opaque(value)
        }
    }

    /// Whether the value was one, and has been written.
    fn scalar(&mut self, value: &Bound<'py, PyAny>) -> Fallible<bool> {
        let token = if let Ok(text) = value.cast_exact::<PyString>() {
            text.to_str().ok().map(Token::Text)
        } else if value.is_exact_instance_of::<PyInt>() {
            value.extract().ok().map(Token::Int)
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            Some(Token::Float(number.value()))
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            Some(Token::Bool(flag.is_true()))
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            Some(Token::Bytes(bytes.as_bytes()))
        } else {
            value.is_none().then_some(Token::Null)
        };
        Ok(token.map(|token| self.writer.push(token)).transpose()?.is_some())
    }

    fn simplified(&self, value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let simple = self.simplify.as_ref().map(|simplify| simplify.call1((value,))).transpose()?;
        Ok(simple.filter(|simple| !simple.is(value)))
    }

    fn opaque(&mut self, value: &Bound<'py, PyAny>) -> Fallible<()> {
        let (py, mut stand_in) = (value.py(), Self { writer: Writer::default(), simplify: None });
        let compared = pickler(py)?.stand_in.bind(py).call1((value,))?;
        if !stand_in.scalar(&compared)? {
            let digits = compared
                .cast_exact::<PyInt>()
                .ok()
                .map(|it| it.extract::<BigInt>())
                .transpose()?
                .map(|it| it.to_signed_bytes_le());
            stand_in.writer.push(digits.as_deref().map_or(Token::Null, Token::Opaque))?;
        }
        let pickled = pickler(py)?.dumps.bind(py).call1((value,))?;
        let payload = [stand_in.writer.as_bytes(), pickled.cast::<PyBytes>().map_err(PyErr::from)?.as_bytes()].concat();
        Ok(self.writer.push(Token::Opaque(&payload))?)
    }
}
