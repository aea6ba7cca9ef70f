//! Rows and their tags, between Python and the wire.
//!
//! A `BatchMeta` keeps an *origin* for each row: the issuer and the id, 8 bytes each, and then the tag as it was issued.

use headrace_ledger::Filter;
use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{self, GivenTags, LeaseId, Published, RowList};
use headrace_protocol::tag::{self, Token};
use headrace_protocol::{Blobs, BlobsBuilder, RowId};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyList};

use super::tag_decoding::decode_tags;
use super::tag_encoding::{encode_filter, encode_tags, is_mapping};
use crate::arguments::{Any, check_ordered, count, items, text};
use crate::errors::Fallible;

#[pyclass(frozen, module = "headrace._native")]
pub struct Rows {
    rows: messages::Rows,
    /// One for each row, or none.
    issued_tags: Blobs,
    /// If they are a batch's.
    pub lease: Option<LeaseId>,
}

impl Rows {
    pub fn of(list: &RowList, lease: Option<LeaseId>) -> Self {
        Self { rows: list.handle(), issued_tags: list.tags.clone(), lease }
    }

    pub fn leased(rows: messages::Rows, lease: LeaseId) -> Self {
        Self { rows, issued_tags: Blobs::default(), lease: Some(lease) }
    }

    pub fn message(&self) -> messages::Rows {
        self.rows.clone()
    }
}

/// The issuer and the tag, if the origin is that of this id. A caller may have changed the ids by hand.
fn parse_origin(origin: &[u8], id: RowId) -> Option<(u64, &[u8])> {
    let (issuer, rest) = origin.split_first_chunk()?;
    Some((u64::from_le_bytes(*issuer), rest.strip_prefix(&id.to_le_bytes())?))
}

#[pymethods]
impl Rows {
    #[staticmethod]
    #[pyo3(signature = (keys, is_ordered = true))]
    fn by_key(keys: Any, is_ordered: bool) -> Fallible<Self> {
        if is_ordered {
            check_ordered("keys", keys)?;
        }
        let mut builder = BlobsBuilder::default();
        for (row, key) in items("keys", "a list of strings", keys)?.enumerate() {
            builder.push_key(text(format_args!("the key of row {row}"), &key?)?)?;
        }
        Ok(Self { rows: messages::Rows::by_key(builder.finish()), issued_tags: Blobs::default(), lease: None })
    }

    /// An id with no origin is taken on trust.
    #[staticmethod]
    #[pyo3(signature = (ids, origins = Vec::new()))]
    fn by_id(ids: Any, origins: Vec<Option<PyBackedBytes>>) -> Fallible<Self> {
        let (mut rows, mut issued_tags) = (messages::Rows::default(), BlobsBuilder::default());
        for (position, id) in items("the indexes", "a list of integers", ids)?.enumerate() {
            check_batch(position, 0)?;
            let id = count("an index", &id?)?;
            let origin = origins.get(position).and_then(|origin| parse_origin(origin.as_ref()?, id));
            let (issuer, tag) = origin.unwrap_or((0, tag::EMPTY));
            rows.ids.push(id);
            rows.issuers.push(issuer);
            issued_tags.push(tag);
        }
        Ok(Self { rows, issued_tags: issued_tags.finish(), lease: None })
    }

    #[getter]
    fn ids(&self) -> &[RowId] {
        &self.rows.ids
    }

    /// With `tags`, as if the rows had been issued with those.
    #[pyo3(signature = (tags = None))]
    fn origins<'py>(&self, py: Python<'py>, tags: Option<&Tags>) -> Fallible<Vec<Bound<'py, PyBytes>>> {
        let rows = self.rows.ids_with_issuers().zip(tags.map_or(&self.issued_tags, |tags| &tags.0).iter()?);
        let mut origin = Vec::new();
        let origins = rows.map(|((id, issuer), tag)| {
            origin.clear();
            [&issuer.to_le_bytes(), &id.to_le_bytes(), tag].into_iter().for_each(|part| origin.extend_from_slice(part));
            PyBytes::new(py, &origin)
        });
        Ok(origins.collect())
    }

    /// Whether the tags that they were issued with all pass a `where`.
    fn all_pass(&self, filter: Option<Any>) -> Fallible<bool> {
        let filter = Filter::parse(&encode_filter(filter)?)?;
        Ok(self.issued_tags.iter()?.all(|tag| filter.passes(tag)))
    }

    fn __len__(&self) -> usize {
        self.rows.len()
    }
}

/// One encoded tag for each row.
#[pyclass(frozen, module = "headrace._native")]
pub struct Tags(pub Blobs);

/// A dict serves for all rows.
pub fn given_tags(tags: Any) -> Fallible<GivenTags> {
    Ok(match tags.cast::<Tags>() {
        Ok(encoded) => GivenTags::ForEach(encoded.get().0.clone()),
        Err(_) if is_mapping(tags) => GivenTags::ForAll(encode_tags(PyList::new(tags.py(), [tags])?.as_any(), None)?),
        Err(_) => GivenTags::ForEach(encode_tags(tags, None)?),
    })
}

#[pymethods]
impl Tags {
    /// `simplify` may turn a value that would be pickled into a built-in one, or return it as it is.
    #[new]
    #[pyo3(signature = (tags, simplify = None))]
    fn new<'py>(tags: Any<'_, 'py>, simplify: Option<Bound<'py, PyAny>>) -> Fallible<Self> {
        encode_tags(tags, simplify).map(Self)
    }

    #[staticmethod]
    fn empty(rows: usize) -> Fallible<Self> {
        check_batch(rows, 0)?;
        Ok(Self(std::iter::repeat_n(tag::EMPTY, rows).collect()))
    }

    /// For each row of a handle, only the entries that differ from those it was issued with.
    fn changes(&self, rows: &Rows) -> Fallible<Self> {
        let issued = rows.issued_tags.iter()?.chain(std::iter::repeat(tag::EMPTY));
        let changes = self.0.iter()?.zip(issued).map(|(tag, issued)| tag::changes(issued, tag));
        Ok(Self(changes.collect::<Result<_, _>>()?))
    }
}

pub fn present_group<'py>(py: Python<'py>, label: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match tag::comparable(label) {
        Some(Token::Int(number)) => number.into_bound_py_any(py),
        Some(Token::Text(text)) => text.into_bound_py_any(py),
        _ => Ok(py.None().into_bound(py)),
    }
}

/// The keys, the groups and the tags.
pub fn present_rows<'py>(py: Python<'py>, list: &RowList) -> Fallible<Bound<'py, PyAny>> {
    let keys: Vec<_> = list.optional_keys()?.collect();
    let groups = list.groups.iter()?.map(|label| present_group(py, label)).collect::<PyResult<Vec<_>>>()?;
    Ok((keys, groups, decode_tags(py, &list.tags)?).into_bound_py_any(py)?)
}

/// The merged tags of the rows that a put describes, the fields that all of them have, and the rows by id.
pub fn present_written<'py>(py: Python<'py>, published: &Published) -> Fallible<Bound<'py, PyAny>> {
    let Published { rows, fields, .. } = published;
    Ok((decode_tags(py, &rows.tags)?, fields, Rows::of(rows, None)).into_bound_py_any(py)?)
}
