//! Arguments, checked on their way in, so that a wrong one gets an error that names it.

use std::fmt::Display;
use std::time::Duration;

use headrace::raw::Issuer;
use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::{BlobsBuilder, Result, ensure, error, messages};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyString};

use crate::hooks::{Fallible, wrong_type};

#[pyclass(frozen, module = "headrace._native")]
pub struct Rows {
    pub rows: messages::Rows,
    pub issuer: Issuer,
}

#[pymethods]
impl Rows {
    #[staticmethod]
    fn by_key(keys: &Bound<'_, PyAny>) -> Fallible<Self> {
        let mut builder = BlobsBuilder::default();
        for (row, key) in strings("keys", keys)?.enumerate() {
            builder.push_key(text(format_args!("the key of row {row}"), &key?)?)?;
        }
        Ok(Self { rows: messages::Rows::by_key(builder.finish()), issuer: None })
    }

    fn __len__(&self) -> usize {
        self.rows.len()
    }
}

/// A lone string is refused, since it would pass for a list of its letters.
fn strings<'py>(what: &str, values: &Bound<'py, PyAny>) -> Fallible<Bound<'py, PyIterator>> {
    let is_string = values.is_instance_of::<PyString>() || values.is_instance_of::<PyBytes>();
    let items = values.try_iter().ok().filter(|_| !is_string);
    let items = items.ok_or_else(|| wrong_type(what, "a list of strings", values))?;
    check_batch(values.len().unwrap_or(0), 0)?;
    Ok(items)
}

pub fn text<'a>(what: impl Display, value: &'a Bound<'_, PyAny>) -> Result<&'a str> {
    let string = value.cast::<PyString>().map_err(|_| wrong_type(&what, "a string", value))?;
    string.to_str().map_err(|_| error!(InvalidInput, "{what} is not valid Unicode"))
}

/// `what` is "partition", "field" or "task".
pub fn name(what: &str, value: &Bound<'_, PyAny>) -> Result<String> {
    let name = text(format_args!("a {what} name"), value)?;
    check_name(what, name).map(|()| name.to_owned())
}

pub fn field_names(fields: &Bound<'_, PyAny>) -> Fallible<Vec<String>> {
    let names = strings("fields", fields)?.enumerate().map(|(position, field)| {
        check_batch(position, 0)?;
        Ok(name("field", &field?)?)
    });
    names.collect()
}

/// Infinity waits for ever.
pub fn seconds(what: &str, value: &Bound<'_, PyAny>) -> Result<Duration> {
    let seconds: f64 = value.extract().map_err(|_| wrong_type(what, "a number of seconds", value))?;
    ensure!(seconds >= 0.0, InvalidInput, "{what} must be 0 or more seconds, not {seconds}");
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub fn count(what: &str, value: &Bound<'_, PyAny>) -> Result<u64> {
    let number: i128 = value.extract().map_err(|_| wrong_type(what, "an integer", value))?;
    u64::try_from(number).map_err(|_| error!(InvalidInput, "{what} cannot be {number}"))
}
