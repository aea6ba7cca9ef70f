//! The pickler that the Python package lends to this module.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

type Function = Py<PyAny>;

static PICKLER: PyOnceLock<Pickler> = PyOnceLock::new();

pub struct Pickler {
    /// Takes any object.
    pub dumps: Function,
    /// Takes built-in values only, and is faster.
    pub dumps_plain: Function,
    pub loads: Function,
    /// Gives the built-in scalar that an object in a tag compares as, or `None`.
    pub stand_in: Function,
    /// Gives a dict with these names, to be copied.
    pub blank_tag: Function,
}

#[pyfunction]
pub fn install_pickler(
    py: Python<'_>,
    dumps: Function,
    dumps_plain: Function,
    loads: Function,
    stand_in: Function,
    blank_tag: Function,
) {
    _ = PICKLER.set(py, Pickler { dumps, dumps_plain, loads, stand_in, blank_tag });
}

pub fn pickler(py: Python<'_>) -> PyResult<&'static Pickler> {
    PICKLER.get(py).ok_or_else(|| PyRuntimeError::new_err("import headrace before its extension module"))
}
