//! Errors, and how they become the Python package's exceptions.

use std::fmt::Display;

use headrace_protocol::{Error, error};
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

/// The base class, and then one for each error code.
static ERRORS: PyOnceLock<Vec<Py<PyType>>> = PyOnceLock::new();

#[pyfunction]
pub fn install_errors(py: Python<'_>, classes: Vec<Py<PyType>>) {
    _ = ERRORS.set(py, classes);
}

fn exception(py: Python<'_>, code: usize, message: String) -> PyErr {
    match ERRORS.get(py).and_then(|classes| classes.get(code)) {
        Some(class) => PyErr::from_type(class.bind(py).clone(), message),
        None => PyRuntimeError::new_err(message),
    }
}

/// An error from either side, so that `?` works on both.
pub enum Failure {
    Headrace(Error),
    Python(PyErr),
}

pub type Fallible<T> = Result<T, Failure>;

impl Failure {
    /// For a caller's value that cannot be stored.
    pub fn refusing(self, py: Python<'_>, place: impl Display) -> Self {
        self.at(py, place, headrace_protocol::ErrorKind::InvalidInput as usize)
    }

    /// For a stored value that this process cannot rebuild.
    pub fn unreadable(self, py: Python<'_>, place: impl Display) -> Self {
        self.at(py, format_args!("cannot rebuild {place}"), 0)
    }

    fn at(self, py: Python<'_>, place: impl Display, code: usize) -> Self {
        match self {
            Self::Headrace(error) => error.context(place).into(),
            Self::Python(cause) if cause.is_instance_of::<PyException>(py) && !is_machine_failure(py, &cause) => {
                let wrapped = exception(py, code, format!("{place}: {cause}"));
                wrapped.set_cause(py, Some(cause));
                wrapped.into()
            }
            passed_on => passed_on,
        }
    }
}

/// Whether memory or a device failed, which is no fault of the value. Only Python knows torch's errors.
fn is_machine_failure(py: Python<'_>, error: &PyErr) -> bool {
    let ask = || py.import("headrace._device.failures")?.call_method1("is_machine_failure", (error.value(py),));
    ask().and_then(|answer| answer.is_truthy()).unwrap_or(true)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Headrace(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Headrace(error) => Python::attach(|py| {
                let raised = exception(py, error.kind() as usize, error.to_string());
                if error.rows_left_over() > 0 {
                    _ = raised.value(py).setattr("rows_left_over", error.rows_left_over());
                }
                if error.is_outage() {
                    _ = raised.value(py).setattr("_is_outage", true);
                }
                raised
            }),
            Failure::Python(error) => error,
        }
    }
}

/// `what` is the role of the value, and `expected` what would do in its place.
pub fn wrong_type(what: impl Display, expected: &str, value: &Bound<'_, PyAny>) -> Error {
    let found = value.get_type().name().map_or_else(|_| "something else".into(), |name| name.to_string());
    error!(InvalidInput, "{what} must be {expected}, not {found}")
}
