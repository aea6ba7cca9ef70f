//! A get or take in two stages, so that Python builds its tensors while their bytes arrive.

use headrace_client_core::{Previewer, Stage, until_preview};
use headrace_protocol::Result;
use pyo3::prelude::*;

use crate::errors::Fallible;
use crate::running::{Call, object};
use crate::values::{Column, Memory};

#[pyclass(frozen, get_all, module = "headrace._native")]
pub struct Preview {
    /// Each has no bytes, and comes with the memory that will. Nobody may touch that before `rest` has succeeded.
    columns: Py<PyAny>,
    rest: Py<Call>,
}

/// If `previews`, the call may give a [`Preview`] in place of its result.
pub fn reading_call<T: Send + 'static>(
    previews: bool,
    make: impl FnOnce(Previewer<headrace_client_core::Preview>) -> Result<headrace::Call<T>>,
    convert: impl for<'py> FnOnce(Python<'py>, T) -> Fallible<Bound<'py, PyAny>> + Send + 'static,
) -> Fallible<Call> {
    if !previews {
        return Ok(Call::new(make(Previewer::default())?, convert));
    }
    Ok(Call::new(until_preview(make)?, |py, stage| match stage {
        Stage::Ended(result) => convert(py, result),
        Stage::Preview(columns, rest) => {
            let columns = columns.into_iter().map(|(column, site)| (Column::from(column), Memory::of_site(site)));
            let columns = object(py, Vec::from_iter(columns))?.unbind();
            object(py, Preview { columns, rest: Py::new(py, Call::new(rest, convert))? })
        }
    }))
}
