//! Tags on their way in. What their encoding cannot hold is pickled, and is opaque to the servers.

use headrace_client_core::encode_each;
use headrace_protocol::Blobs;
use headrace_protocol::limits::check_batch;
use headrace_protocol::tag::{Token, Writer, check_depth};
use num_bigint::BigInt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyCFunction, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString};

use super::pickler::pickler;
use crate::errors::{Fallible, wrong_type};

/// It is spared the slow check against the abstract class where it can be.
pub(super) fn is_mapping(tags: &Bound<'_, PyAny>) -> bool {
    !tags.is_exact_instance_of::<PyList>() && tags.cast::<PyMapping>().is_ok()
}

pub fn encode_tags<'py>(tags: &Bound<'py, PyAny>, simplify: Option<Bound<'py, PyAny>>) -> Fallible<Blobs> {
    let is_list = !is_mapping(tags) && !tags.is_instance_of::<PyString>();
    let rows = tags.len().ok().filter(|_| is_list).ok_or_else(|| wrong_type("tags", "a list of dicts", tags))?;
    check_batch(rows, 0)?;
    encode_each(tags.try_iter()?, |writer, row, tag| {
        let encoded = Encoder { writer, simplify: simplify.as_ref() }.tag(&tag?);
        encoded.map_err(|failure| failure.refusing(tags.py(), format_args!("the tag of row {row}")))
    })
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
    let mut writer = Writer::default();
    let encoded = Encoder { writer: &mut writer, simplify: Some(listed.as_any()) }.tag(filter);
    encoded.map(|()| writer.as_bytes().into()).map_err(|failure| failure.refusing(filter.py(), "`where`"))
}

struct Encoder<'a, 'py> {
    writer: &'a mut Writer,
    simplify: Option<&'a Bound<'py, PyAny>>,
}

impl<'py> Encoder<'_, 'py> {
    fn tag(&mut self, tag: &Bound<'py, PyAny>) -> Fallible<()> {
        if let Ok(dict) = tag.cast_exact::<PyDict>() {
            return self.dict(dict, 0);
        }
        let dict = PyDict::new(tag.py());
        dict.update(tag.cast::<PyMapping>().map_err(|_| wrong_type("it", "a dict", tag))?)?;
        self.dict(&dict, 0)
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
        let simple = self.simplify.map(|simplify| simplify.call1((value,))).transpose()?;
        Ok(simple.filter(|simple| !simple.is(value)))
    }

    fn opaque(&mut self, value: &Bound<'py, PyAny>) -> Fallible<()> {
        let (py, mut stand_in) = (value.py(), Encoder { writer: &mut Writer::default(), simplify: None });
        let compared = pickler(py)?.stand_in.bind(py).call1((value,))?;
        if !stand_in.scalar(&compared)? {
            let integer = compared.cast_exact::<PyInt>().ok().map(|it| it.extract::<BigInt>()).transpose()?;
            let digits = integer.map(|integer| integer.to_signed_bytes_le());
            stand_in.writer.push(digits.as_deref().map_or(Token::Null, Token::Opaque))?;
        }
        let pickled = pickler(py)?.dumps.bind(py).call1((value,))?;
        let payload = [stand_in.writer.as_bytes(), pickled.cast::<PyBytes>().map_err(PyErr::from)?.as_bytes()].concat();
        Ok(self.writer.push(Token::Opaque(&payload))?)
    }
}
