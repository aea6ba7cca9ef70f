//! The `headrace` command, of which Python carries out `show` and `export`.

use std::ffi::OsString;

use headrace_cli::viewing::{Export, Selection, Show, Viewing};
use headrace_protocol::size;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Returns the exit code, or else the name and the options of a command that is for the caller to run.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<Bound<'_, PyAny>> {
    let viewing = match py.detach(|| headrace_cli::run(arguments)) {
        Ok(code) => return Ok(code.into_pyobject(py)?.into_any()),
        Err(viewing) => viewing,
    };
    let options = PyDict::new(py);
    let (name, selection) = match *viewing {
        Viewing::Show(Show { selection, key, rows }) => {
            options.set_item("key", key)?;
            options.set_item("rows", rows)?;
            ("show", selection)
        }
        Viewing::Export(Export { selection, file, full_speed }) => {
            options.set_item("file", file)?;
            options.set_item("full_speed", full_speed)?;
            ("export", selection)
        }
    };
    let Selection { partition, address, checkpoint, fields, conditions, json } = selection;
    options.set_item("as_json", json)?;
    Ok((name, (partition, address, checkpoint, fields, conditions), options).into_pyobject(py)?.into_any())
}

#[pyfunction]
pub fn assumed_address(arguments: Vec<OsString>) -> Option<String> {
    headrace_cli::assumed_address(arguments)
}

#[pyfunction]
pub fn display_size(bytes: u64) -> String {
    size::display(bytes).to_string()
}
