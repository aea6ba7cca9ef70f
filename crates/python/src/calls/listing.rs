//! Turns a list into dicts, page by page.

use headrace_client_core::{Page, Pages};
use headrace_protocol::messages::Listing;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::Fallible;
use crate::running::{Call, object};
use crate::values::add_tags_by_key;

#[pyclass(frozen, module = "headrace._native")]
pub struct ListPage(Page<Listing>);

/// Gives the page, and the call for the one after it or `None`.
pub fn next_page(pages: Pages<Listing>) -> Call {
    Call::new(pages.next(), |py, (page, rest)| object(py, (ListPage(page), rest.map(next_page))))
}

#[pymethods]
impl ListPage {
    /// To the `{partition: {key: tag}}` of the pages before it.
    fn add_to(&self, partitions: &Bound<'_, PyDict>) -> Fallible<()> {
        if self.0.is_first {
            partitions.clear();
        }
        for part in &self.0.answer.partitions {
            let tags = partitions.call_method1("setdefault", (&part.name, PyDict::new(partitions.py())))?;
            add_tags_by_key(tags.cast().map_err(PyErr::from)?, &part.keys, &part.tags)?;
        }
        Ok(())
    }
}
