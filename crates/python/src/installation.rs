//! The check of `headrace doctor` that only Python can make.

use headrace_observe::Finding;
use pyo3::prelude::*;

pub fn examine() -> Finding {
    let found: PyResult<(String, Option<String>, bool)> =
        Python::attach(|py| py.import("headrace._installation")?.call_method0("examine")?.extract());
    match found {
        Ok((detail, None, _)) => Finding::fine(detail),
        Ok((detail, Some(remedy), false)) => Finding::warning(detail, remedy),
        Ok((detail, Some(remedy), true)) => Finding::broken(detail, remedy),
        Err(cause) => Finding::broken(cause, "install Headrace again"),
    }
}
