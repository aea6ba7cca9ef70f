use std::sync::Mutex;

use headrace_client_core::{TAKE_TIMEOUT, Wish, whole_millis};
use headrace_memory::fork::Uninherited;
use headrace_protocol::messages::{FindNewest, OpenVersion, PartTerms, RemoveWeights, TensorPlace};
use headrace_protocol::{Blobs, Result, ensure, error};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList};

use super::client::Client;
use crate::arguments::{Any, count, millis, name, optional_names, seconds};
use crate::errors::{Fallible, wrong_type};
use crate::running::{Call, object};
use crate::values::{Loans, Memory, decode_tags, encode_tags, lend_all_for_writing};

/// A tensor's name, dtype and shape, and where its bytes start in the stream, and their length.
type Placed<Name> = (Name, String, Vec<u64>, u64, u64);

fn version_number(what: &str, value: Any) -> Result<i64> {
    let number = value.extract().ok().filter(|_| !value.is_instance_of::<PyBool>());
    number.ok_or_else(|| wrong_type(what, "a 64-bit integer", value))
}

#[pyfunction]
pub fn tensor_names(names: Option<Any>) -> Fallible<Option<Vec<String>>> {
    optional_names("tensor", names)
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Weights {
    client: headrace_client_core::WireClient,
    name: String,
    ends_with_client: bool,
}

#[pymethods]
impl Weights {
    #[new]
    fn new(client: &Client, model: Any, ends_with_client: bool) -> Fallible<Self> {
        Ok(Self { client: client.wire().clone(), name: name("model", model)?.into(), ends_with_client })
    }

    fn begin(
        &self,
        version: Any,
        part: Any,
        parts: Any,
        keep: Any,
        metadata: Any,
        timeout: Option<Any>,
    ) -> Fallible<Call> {
        let terms = PartTerms {
            weights: self.name.clone(),
            version: version_number("`version`", version)?,
            part: count("`part`", part)?,
            parts: count("`parts`", parts)?,
            keep: count("`keep`", keep)?,
            ends_with_client: self.ends_with_client,
        };
        let metadata =
            encode_tags(PyList::new(metadata.py(), [metadata])?.as_any(), None)?.iter()?.flatten().copied().collect();
        let beginning = self.client.begin_part(terms, timeout.map(|it| seconds("timeout", it)).transpose()?);
        Ok(Call::new(beginning, |py, it| {
            object(py, Publisher { inner: Uninherited::new(Mutex::new(Some(it))), metadata })
        }))
    }

    fn open(
        &self,
        newer_than: Option<Any>,
        version: Option<Any>,
        names: Option<Vec<String>>,
        timeout: Option<Any>,
        reader: String,
    ) -> Fallible<Call> {
        let request = OpenVersion {
            weights: self.name.clone(),
            newer_than: newer_than.map(|it| version_number("`newer_than`", it)).transpose()?,
            version: version.map(|it| version_number("`version`", it)).transpose()?,
            timeout_ms: timeout.map_or(Ok(whole_millis(TAKE_TIMEOUT)), |it| millis("timeout", it))?,
            reader,
            ..OpenVersion::default()
        };
        let names = names.map(|names| names.into_iter().collect());
        let opening = self.client.open_version(Wish { request, names });
        Ok(Call::new(opening, |py, it| object(py, VersionReader(Uninherited::new(it)))))
    }

    fn leave_parts(&self) {
        self.client.leave_parts();
    }

    fn newest(&self) -> Call {
        Call::new(self.client.ask(FindNewest { weights: self.name.clone() }), |py, newest| object(py, newest.version))
    }

    fn remove(&self) -> Call {
        Call::void(self.client.ask(RemoveWeights { weights: self.name.clone() }))
    }
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Publisher {
    inner: Uninherited<Mutex<Option<headrace_client_core::Publisher>>>,
    metadata: Vec<u8>,
}

impl Publisher {
    fn inner(&self) -> Result<headrace_client_core::Publisher> {
        let inner = self.inner.get().and_then(|it| it.lock().unwrap().clone());
        inner.ok_or_else(|| error!(Unavailable, "the publishing has ended, or began before the process forked"))
    }
}

#[pymethods]
impl Publisher {
    fn write(&self, sources: Vec<Bound<'_, PyAny>>) -> Fallible<Call> {
        let mut loans = Loans::default();
        sources.into_iter().try_for_each(|source| loans.borrow(source).map(drop))?;
        let (parts, loans) = loans.into_parts();
        Ok(Call::void(self.inner()?.write(parts)).borrowing(loans))
    }

    fn read(&self, targets: Vec<(u64, Bound<'_, Memory>)>) -> Fallible<Call> {
        let (targets, loans) = lend_all_for_writing(targets)?;
        Ok(Call::void(self.inner()?.read(targets)?).borrowing(loans))
    }

    fn commit(&self, tensors: Vec<Placed<Bound<'_, PyAny>>>) -> Fallible<Call> {
        ensure!(!tensors.is_empty(), InvalidInput, "there are no tensors; an iterator can be read only once");
        let names = tensors.iter().map(|(it, ..)| name("tensor", it)).collect::<Result<_>>()?;
        let places =
            tensors.into_iter().map(|(_, dtype, shape, start, length)| TensorPlace { dtype, shape, start, length });
        Ok(Call::void(self.inner()?.commit(names, places.collect(), self.metadata.clone())))
    }

    /// Gives up all that was not committed.
    fn close(&self) {
        self.inner.get().into_iter().for_each(|it| _ = it.lock().unwrap().take());
    }
}

#[pyclass(frozen, module = "headrace._native")]
pub struct VersionReader(Uninherited<headrace_client_core::VersionReader>);

impl VersionReader {
    fn inner(&self) -> Result<&headrace_client_core::VersionReader> {
        self.0.get().ok_or_else(|| error!(Unavailable, "the version was opened before the process forked"))
    }
}

#[pymethods]
impl VersionReader {
    fn version(&self) -> Fallible<i64> {
        Ok(self.inner()?.version)
    }

    fn metadata<'py>(&self, py: Python<'py>) -> Fallible<Bound<'py, PyAny>> {
        Ok(decode_tags(py, &Blobs::joining(&[&self.inner()?.metadata]))?.remove(0))
    }

    fn tensors(&self) -> Fallible<Vec<Placed<String>>> {
        let tensors = self.inner()?.tensors.iter().cloned();
        Ok(tensors.map(|(name, it)| (name, it.dtype, it.shape, it.start, it.length)).collect())
    }

    /// Begins to fill each memory from its start in the stream on.
    fn read(&self, targets: Vec<(u64, Bound<'_, Memory>)>) -> Fallible<Call> {
        let (targets, loans) = lend_all_for_writing(targets)?;
        Ok(Call::void(self.inner()?.read(targets)?).borrowing(loans))
    }

    fn close(&self, is_loaded: bool) {
        self.0.get().into_iter().for_each(|reader| reader.close(is_loaded));
    }
}
