//! Arguments, checked on their way in, so that a wrong one gets an error that names it.

use std::fmt::Display;
use std::time::Duration;

use headrace_client_core::{encode_each, whole_millis};
use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::tag::Token;
use headrace_protocol::{Blobs, Result, ensure, error};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFrozenSet, PyIterator, PySet, PyString};

use crate::errors::{Fallible, wrong_type};

pub type Any<'a, 'py> = &'a Bound<'py, PyAny>;

/// A lone string is refused, since it would pass for a list of its letters.
pub fn items<'py>(what: &str, expected: &str, values: &Bound<'py, PyAny>) -> Fallible<Bound<'py, PyIterator>> {
    let is_string = values.is_instance_of::<PyString>() || values.is_instance_of::<PyBytes>();
    let items = values.try_iter().ok().filter(|_| !is_string);
    let items = items.ok_or_else(|| wrong_type(what, expected, values))?;
    check_batch(values.len().unwrap_or(0), 0)?;
    Ok(items)
}

pub fn text<'a>(what: impl Display, value: &'a Bound<'_, PyAny>) -> Result<&'a str> {
    let string = value.cast::<PyString>().map_err(|_| wrong_type(&what, "a string", value))?;
    string.to_str().map_err(|_| error!(InvalidInput, "{what} is not valid Unicode"))
}

/// `what` is "partition", "field" or "task".
pub fn name<'a>(what: &str, value: &'a Bound<'_, PyAny>) -> Result<&'a str> {
    let name = text(format_args!("a {what} name"), value)?;
    check_name(what, name).map(|()| name)
}

/// `what` is "field" or "task".
pub fn names(what: &str, values: Any) -> Fallible<Vec<String>> {
    let names = items(&format!("{what}s"), "a list of strings", values)?.enumerate().map(|(position, value)| {
        check_batch(position, 0)?;
        Ok(name(what, &value?)?.to_owned())
    });
    names.collect()
}

pub fn optional_names(what: &str, values: Option<Any>) -> Fallible<Option<Vec<String>>> {
    values.map(|values| names(what, values)).transpose()
}

/// For values that are paired with rows by position.
pub fn check_ordered(what: &str, values: Any) -> Result<()> {
    let is_set = values.is_instance_of::<PySet>() || values.is_instance_of::<PyFrozenSet>();
    ensure!(!is_set, InvalidInput, "{what} must be in the order of the rows, and a set has no order");
    Ok(())
}

/// A tensor or an array of labels will do too.
pub fn groups(groups: Any) -> Fallible<Blobs> {
    let listed = if groups.hasattr("tolist")? { groups.call_method0("tolist")? } else { groups.clone() };
    encode_each(items("groups", "a list of strings or integers", &listed)?, |writer, row, label| {
        let (label, what) = (label?, format_args!("the group of row {row}"));
        Ok(writer.push(match label.is_instance_of::<PyString>() {
            true => Token::Text(text(what, &label)?),
            false => Token::Int(label.extract().map_err(|_| wrong_type(what, "a string or a 64-bit integer", &label))?),
        })?)
    })
}

pub fn millis(what: &str, value: Any) -> Result<u64> {
    seconds(what, value).map(whole_millis)
}

/// Infinity waits for ever.
pub fn seconds(what: impl Display, value: &Bound<'_, PyAny>) -> Result<Duration> {
    let seconds: f64 = value.extract().map_err(|_| wrong_type(&what, "a number of seconds", value))?;
    ensure!(seconds >= 0.0, InvalidInput, "{what} must be 0 or more seconds, not {seconds}");
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub fn count(what: impl Display, value: &Bound<'_, PyAny>) -> Result<u64> {
    let number: i128 = value.extract().map_err(|_| wrong_type(&what, "an integer", value))?;
    u64::try_from(number).map_err(|_| error!(InvalidInput, "{what} cannot be {number}"))
}
