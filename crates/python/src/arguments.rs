//! Arguments, checked on their way in, so that a wrong one gets an error that names it.

use std::fmt::Display;
use std::time::Duration;

use headrace_client_core::{Window, Windows, encode_each, whole_millis};
use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::tag::Token;
use headrace_protocol::{Blobs, Result, ensure, error, size};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFrozenSet, PyIterator, PyMapping, PySet, PySlice, PyString};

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
    encode_each(items("groups", "a list of strings or integers", &listed(groups)?)?, |writer, row, label| {
        let (label, what) = (label?, format_args!("the group of row {row}"));
        Ok(writer.push(match label.is_instance_of::<PyString>() {
            true => Token::Text(text(what, &label)?),
            false => Token::Int(label.extract().map_err(|_| wrong_type(what, "a string or a 64-bit integer", &label))?),
        })?)
    })
}

/// Of rows in a batch. A mask is refused, since its entries would pass for 0 and 1.
pub fn positions(rows: Any) -> Fallible<Vec<usize>> {
    let positions = items("`rows`", "a list of positions", &listed(rows)?)?.enumerate().map(|(index, position)| {
        let position = listed(&position?)?;
        check_batch(index, 0)?;
        ensure!(!position.is_instance_of::<PyBool>(), InvalidInput, "`rows` must be positions, not a mask");
        Ok(count("a row's position", &position)? as usize)
    });
    positions.collect()
}

/// A `slices`.
pub fn windows(slices: Option<Any>) -> Fallible<Windows> {
    let Some(slices) = slices else { return Ok(Windows::default()) };
    let by_field = slices.cast::<PyMapping>().map_err(|_| wrong_type("`slices`", "a dict of slices", slices))?;
    let windows = by_field.items()?.iter().map(|entry| {
        let (field, given) = (entry.get_item(0)?, entry.get_item(1)?);
        let windows = match given.is_instance_of::<PySlice>() {
            true => vec![window(&given)?],
            false => {
                check_ordered("slices", &given)?;
                items("a field's slices", "a slice or a list of them", &given)?
                    .map(|it| window(&it?))
                    .collect::<Fallible<_>>()?
            }
        };
        Ok((name("field", &field)?.to_owned(), windows))
    });
    windows.collect::<Fallible<_>>().map(Windows)
}

fn window(slice: Any) -> Fallible<Window> {
    ensure!(slice.is_instance_of::<PySlice>(), InvalidInput, "{}", wrong_type("a row's slice", "a slice", slice));
    let bound = |part: &str| -> Fallible<Option<i64>> {
        let value = slice.getattr(part)?;
        let number: Option<i128> =
            value.extract().map_err(|_| wrong_type(format_args!("a slice's {part}"), "an integer", &value))?;
        Ok(number.map(|number| number.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
    };
    ensure!(bound("step")?.is_none_or(|step| step == 1), InvalidInput, "a slice must have a step of 1");
    Ok(Window { start: bound("start")?, stop: bound("stop")? })
}

/// What a tensor or an array holds.
fn listed<'py>(value: Any<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
    if value.hasattr("tolist")? { value.call_method0("tolist") } else { Ok(value.clone()) }
}

pub fn bytes(what: &str, size: &Bound<'_, PyAny>) -> Result<u64> {
    if size.is_instance_of::<PyString>() {
        return size::parse(text(what, size)?).map_err(|error| error.context(what));
    }
    size.extract::<i128>().map_err(|_| wrong_type(what, "a size such as \"4GiB\", or an integer", size))?;
    count(what, size)
}

pub fn flag(what: impl Display, value: Any) -> Result<bool> {
    value.extract().map_err(|_| wrong_type(what, "a bool", value))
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
