use pyo3::prelude::*;

use crate::arguments::{Any, text};
use crate::errors::Fallible;

#[pyclass(frozen, module = "headrace._native")]
pub struct Exporter(headrace_observe::Exporter);

#[pymethods]
impl Exporter {
    #[new]
    fn new(py: Python<'_>, controller: Any, token: Option<Any>, listen: Any) -> Fallible<Self> {
        let (controller, listen) = (text("the address", controller)?, text("`metrics`", listen)?);
        let token = token.map(|token| text("the token", token)).transpose()?;
        Ok(Self(py.detach(|| headrace_observe::Exporter::start(controller, token, listen))?))
    }

    #[getter]
    fn address(&self) -> String {
        self.0.address().to_string()
    }

    fn stop(&self, py: Python<'_>) {
        py.detach(|| self.0.stop());
    }
}
