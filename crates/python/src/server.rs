use std::ffi::OsString;

use headrace_protocol::{Result, error, size};
use headrace_server::{Config, Role};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::arguments::{count, seconds, text};
use crate::hooks::{Fallible, wrong_type};

type Any<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[pyclass(frozen, module = "headrace._native")]
pub struct Server(headrace_server::Server);

fn bytes(size: &Bound<'_, PyAny>) -> Result<u64> {
    if size.is_instance_of::<PyString>() {
        return size::parse(text("`memory`", size)?);
    }
    size.extract::<i128>().map_err(|_| wrong_type("`memory`", "a size such as \"4GiB\", or an integer", size))?;
    count("`memory`", size)
}

#[pymethods]
impl Server {
    #[new]
    #[pyo3(signature = (role, *, listen = None, memory = None, keep_warm = None, token = None))]
    fn new(py: Python<'_>, role: &str, listen: Any, memory: Any, keep_warm: Any, token: Any) -> Fallible<Self> {
        let defaults = Config::default();
        let config = Config {
            role: match role {
                "all" => Role::AllInOne,
                "controller" => Role::Controller,
                "unit" => Role::UnattachedUnit,
                _ => return Err(error!(InvalidInput, "no such role: {role:?}").into()),
            },
            listen: listen.map_or(Ok(defaults.listen.as_str()), |listen| text("`listen`", listen))?.to_owned(),
            memory: memory.map(bytes).transpose()?,
            keep_warm: keep_warm.map_or(Ok(defaults.keep_warm), |time| seconds("`keep_warm`", time))?,
            token: token.map(|token| text("the token", token).map(str::to_owned)).transpose()?,
        };
        headrace_cli::log_to_stderr(false);
        Ok(Self(py.detach(|| headrace_server::Server::start(config))?))
    }

    #[getter]
    fn address(&self) -> String {
        self.0.address().to_string()
    }

    fn stop(&self, py: Python<'_>) {
        py.detach(|| self.0.stop());
    }
}

/// Runs the `headrace` command, and returns its exit code.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| headrace_cli::run(arguments))
}
