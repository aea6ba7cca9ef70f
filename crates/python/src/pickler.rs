//! The pickler that the Python package lends to this module.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

static PICKLER: PyOnceLock<Pickler> = PyOnceLock::new();

pub struct Pickler {
    /// Takes any object.
    pub dumps: Py<PyAny>,
    /// Takes built-in values only, and is faster.
    pub dumps_plain: Py<PyAny>,
    pub loads: Py<PyAny>,
    /// Gives the built-in scalar that an object in a tag compares as, or `None`.
    pub stand_in: Py<PyAny>,
}

#[pyfunction]
pub fn install_pickler(
    py: Python<'_>,
    dumps: Py<PyAny>,
    dumps_plain: Py<PyAny>,
    loads: Py<PyAny>,
    stand_in: Py<PyAny>,
) {
    _ = PICKLER.set(py, Pickler { dumps, dumps_plain, loads, stand_in });
}

pub fn pickler(py: Python<'_>) -> PyResult<&'static Pickler> {
    PICKLER.get(py).ok_or_else(|| PyRuntimeError::new_err("import headrace before its extension module"))
}
