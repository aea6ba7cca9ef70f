//! Tags on their way out.

use std::collections::HashMap;

use headrace_protocol::Blobs;
use headrace_protocol::tag::{Reader, Token, check_depth};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use super::pickler::pickler;
use crate::errors::Fallible;

/// Entry names repeat from row to row, so one string serves them all.
const SHARED_NAMES_MAX: usize = 256;
/// After this many tags with the same names in succession, it pays to [share their table](with_shared_table).
const ALIKE_ROWS_MIN: usize = 256;

pub fn decode_tags<'py>(py: Python<'py>, tags: &Blobs) -> Fallible<Vec<Bound<'py, PyAny>>> {
    read_tags(py, tags, None)
}

/// `loads` takes the place of the unpickler.
pub fn read_tags<'py>(
    py: Python<'py>,
    tags: &Blobs,
    loads: Option<Bound<'py, PyAny>>,
) -> Fallible<Vec<Bound<'py, PyAny>>> {
    let mut decoder = Decoder::new(py, loads);
    tags.iter()?.enumerate().map(|(row, tag)| decoder.tag_of(row, tag)).collect()
}

pub fn add_tags_by_key(dict: &Bound<'_, PyDict>, keys: &Blobs, tags: &Blobs) -> Fallible<()> {
    let mut decoder = Decoder::new(dict.py(), None);
    decoder.rows_before = dict.len();
    if dict.is_empty() {
        keep_hashes_in_table(dict)?;
    }
    for (row, (key, tag)) in (dict.len()..).zip(keys.iter()?.zip(tags.iter()?)) {
        dict.set_item(PyString::from_bytes(dict.py(), key)?, decoder.tag_of(row, tag)?)?;
    }
    Ok(())
}

/// CPython does so for good once a dict has had a key that is no string. Otherwise each collision, and each growth,
/// reads the other keys, which a long list has pushed out of the cache.
fn keep_hashes_in_table(dict: &Bound<'_, PyDict>) -> PyResult<()> {
    dict.set_item(0, 0).and_then(|()| dict.del_item(0))
}

struct Decoder<'py, 'a> {
    py: Python<'py>,
    loads: Option<Bound<'py, PyAny>>,
    names: HashMap<&'a str, Bound<'py, PyAny>>,
    model: Option<Model<'py, 'a>>,
    /// Those of earlier pages, which the first model is taken to continue.
    rows_before: usize,
}

/// The last row's tag. The next mostly has the same names and many of the same values, so it starts as a copy.
struct Model<'py, 'a> {
    dict: Bound<'py, PyDict>,
    header: &'a [u8],
    entries: Vec<Entry<'py, 'a>>,
    copies: usize,
}

struct Entry<'py, 'a> {
    name: Bound<'py, PyAny>,
    encoded_name: &'a [u8],
    /// The name and the value, if rows can [share that](if_immutable).
    shared: Option<&'a [u8]>,
}

fn if_immutable<'a>(value: Token<'_>, entry: &'a [u8]) -> Option<&'a [u8]> {
    (!matches!(value, Token::List(_) | Token::Map(_) | Token::Opaque(_))).then_some(entry)
}

/// An equal dict, whose copies share one table of names. The entries get those, which a lookup knows by their address.
fn with_shared_table<'py>(tag: &Bound<'py, PyDict>, entries: &mut [Entry<'py, '_>]) -> PyResult<Bound<'py, PyDict>> {
    let blank = pickler(tag.py())?.blank_tag.bind(tag.py()).call1((tag.keys().to_tuple(),))?;
    let shared = blank.cast::<PyDict>()?.copy()?;
    entries.iter_mut().zip(shared.iter()).for_each(|(entry, (name, _))| entry.name = name);
    tag.iter().try_for_each(|(name, value)| shared.set_item(name, value)).map(|()| shared)
}

/// As `strip_prefix`, whose call into the C library takes longer than it does to compare a few words.
#[inline]
fn after<'a>(prefix: &[u8], bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (start, rest) = bytes.split_at_checked(prefix.len())?;
    let is_equal = match prefix.last_chunk::<8>() {
        Some(last) => start.last_chunk() == Some(last) && start.as_chunks::<8>().0.iter().eq(prefix.as_chunks::<8>().0),
        None => start.iter().eq(prefix),
    };
    is_equal.then_some(rest)
}

/// What has been read since `start` was left.
fn since<'a>(start: &'a [u8], reader: &Reader<'a>) -> &'a [u8] {
    &start[..start.len() - reader.rest().len()]
}

impl<'py, 'a> Decoder<'py, 'a> {
    fn new(py: Python<'py>, loads: Option<Bound<'py, PyAny>>) -> Self {
        Self { py, loads, names: HashMap::new(), model: None, rows_before: 0 }
    }

    fn tag_of(&mut self, row: usize, tag: &'a [u8]) -> Fallible<Bound<'py, PyAny>> {
        self.tag(tag).map_err(|failure| failure.unreadable(self.py, format_args!("the tag of row {row}")))
    }

    fn tag(&mut self, tag: &'a [u8]) -> Fallible<Bound<'py, PyAny>> {
        if let Some(mut model) = self.model.take()
            && let Some(dict) = self.like(&mut model, tag)?
        {
            let dict =
                if model.copies == ALIKE_ROWS_MIN { with_shared_table(&dict, &mut model.entries)? } else { dict };
            self.model = Some(Model { dict: dict.clone(), copies: model.copies + 1, ..model });
            return Ok(dict.into_any());
        }
        let mut reader = Reader::new(tag);
        let token = reader.token()?;
        let Token::Map(count) = token else { return self.value(token, &mut reader, 0) };
        let (dict, header, mut entries) = (PyDict::new(self.py), since(tag, &reader), Vec::new());
        for _ in 0..count {
            let start = reader.rest();
            let (name, encoded_name) = (self.name(&mut reader, 1)?, since(start, &reader));
            let token = reader.token()?;
            dict.set_item(&name, self.value(token, &mut reader, 1)?)?;
            entries.push(Entry { name, encoded_name, shared: if_immutable(token, since(start, &reader)) });
        }
        // Names such as 1 and True are one entry in a dict.
        let is_plain = entries.iter().all(|entry| entry.name.is_exact_instance_of::<PyString>()) && dict.len() == count;
        let copies = std::mem::take(&mut self.rows_before).min(ALIKE_ROWS_MIN);
        self.model = is_plain.then(|| Model { dict: dict.clone(), header, entries, copies });
        Ok(dict.into_any())
    }

    /// `None` unless the tag has the model's names, in its order. The model's entries become the tag's.
    fn like(&mut self, model: &mut Model<'py, 'a>, tag: &'a [u8]) -> Fallible<Option<Bound<'py, PyDict>>> {
        let Some(mut rest) = after(model.header, tag) else { return Ok(None) };
        let dict = model.dict.copy()?;
        for Entry { name, encoded_name, shared } in &mut model.entries {
            if let Some(next) = shared.and_then(|shared| after(shared, rest)) {
                rest = next;
                continue;
            }
            let Some(mut reader) = after(encoded_name, rest).map(Reader::new) else { return Ok(None) };
            let token = reader.token()?;
            dict.set_item(&*name, self.value(token, &mut reader, 1)?)?;
            (*shared, rest) = (if_immutable(token, since(rest, &reader)), reader.rest());
        }
        Ok(Some(dict))
    }

    fn value(&mut self, token: Token<'a>, reader: &mut Reader<'a>, depth: usize) -> Fallible<Bound<'py, PyAny>> {
        let py = self.py;
        Ok(match token {
            Token::Null => py.None().into_bound(py),
            Token::Bool(flag) => flag.into_bound_py_any(py)?,
            Token::Int(number) => number.into_bound_py_any(py)?,
            Token::Float(number) => number.into_bound_py_any(py)?,
            Token::Text(text) => text.into_bound_py_any(py)?,
            Token::Bytes(bytes) => PyBytes::new(py, bytes).into_any(),
            Token::Opaque(payload) => {
                let mut payload = Reader::new(payload);
                payload.token()?;
                self.loads.as_ref().unwrap_or(pickler(py)?.loads.bind(py)).call1((PyBytes::new(py, payload.rest()),))?
            }
            Token::List(items) => {
                check_depth(depth)?;
                let items = (0..items).map(|_| self.value(reader.token()?, reader, depth + 1));
                items.collect::<Fallible<Vec<_>>>()?.into_bound_py_any(py)?
            }
            Token::Map(entries) => {
                check_depth(depth)?;
                let dict = PyDict::new(py);
                for _ in 0..entries {
                    let name = self.name(reader, depth + 1)?;
                    dict.set_item(name, self.value(reader.token()?, reader, depth + 1)?)?;
                }
                dict.into_any()
            }
        })
    }

    fn name(&mut self, reader: &mut Reader<'a>, depth: usize) -> Fallible<Bound<'py, PyAny>> {
        let token = reader.token()?;
        let Token::Text(text) = token else { return self.value(token, reader, depth) };
        if let Some(name) = self.names.get(text) {
            return Ok(name.clone());
        }
        let name = PyString::new(self.py, text).into_any();
        if self.names.len() < SHARED_NAMES_MAX {
            self.names.insert(text, name.clone());
        }
        Ok(name)
    }
}
