//! Turns a list into dicts, page by page.

use headrace_client_core::Pages;
use headrace_protocol::messages::Listing;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::running::{Call, object};
use crate::values::add_tags_by_key;

/// `earlier` has the pages before it.
pub fn next_page(pages: Pages<Listing>, earlier: Option<Py<PyDict>>) -> Call {
    Call::new(pages.next(), |py, (page, rest)| {
        let partitions = earlier.filter(|_| !page.is_first).map_or_else(|| PyDict::new(py), |it| it.into_bound(py));
        for part in &page.answer.partitions {
            let tags = partitions.call_method1("setdefault", (&part.name, PyDict::new(py)))?;
            add_tags_by_key(tags.cast().map_err(PyErr::from)?, &part.keys, &part.tags)?;
        }
        object(py, (&partitions, rest.map(|rest| next_page(rest, Some(partitions.clone().unbind())))))
    })
}
