use std::ffi::OsString;
use std::path::PathBuf;

use headrace_protocol::{Result, error};
use headrace_server::{Config, Role};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{bytes, seconds, text};
use crate::errors::{Fallible, wrong_type};

#[pyclass(frozen, module = "headrace._native")]
pub struct Server(headrace_server::Server);

fn folders(paths: &Bound<'_, PyAny>) -> Result<Vec<PathBuf>> {
    let folders = paths.extract().map(|one| vec![one]).or_else(|_| paths.extract());
    folders.map_err(|_| wrong_type("`spill_dir`", "a path or a list of paths", paths))
}

#[pymethods]
impl Server {
    #[new]
    #[pyo3(signature = (role, **settings))]
    fn new(py: Python<'_>, role: &str, settings: Option<&Bound<'_, PyDict>>) -> Fallible<Self> {
        let role = match role {
            "all" => Role::AllInOne,
            "controller" => Role::Controller,
            "unit" => Role::UnattachedUnit,
            _ => return Err(error!(InvalidInput, "no such role: {role:?}").into()),
        };
        let mut config = Config { role, ..Config::default() };
        for (name, value) in settings.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
            match text("a setting's name", &name)? {
                "listen" => config.listen = text("`listen`", &value)?.into(),
                "advertise" => config.advertise = Some(text("`advertise`", &value)?.into()),
                "join" => config.role = Role::Unit { controller: text("`join`", &value)?.into() },
                "wait" => config.patience = Some(seconds("`wait`", &value)?),
                "memory" => config.memory = Some(bytes("`memory`", &value)?),
                "controller_memory" => config.controller_memory = Some(bytes("`controller_memory`", &value)?),
                "spill_dir" => config.spill.folders = folders(&value)?,
                "data_dir" => {
                    config.data_dir = Some(value.extract().map_err(|_| wrong_type("`data_dir`", "a path", &value))?)
                }
                "disk" => config.spill.budget = Some(bytes("`disk`", &value)?),
                "eager_bytes" => config.spill.eager_bytes = Some(bytes("`threshold_bytes`", &value)?),
                "keep_warm" => config.keep_warm = seconds("`keep_warm`", &value)?,
                "token" => config.token = Some(text("the token", &value)?.into()),
                name => return Err(error!(InvalidInput, "no such setting: {name:?}").into()),
            }
        }
        headrace_cli::log_to_stderr(false);
        Ok(Self(py.detach(|| headrace_server::Server::start(config))?))
    }

    #[getter]
    fn address(&self) -> String {
        self.0.address().to_string()
    }

    /// Blocks until the server has stopped or failed, and says why.
    fn wait(&self, py: Python<'_>) -> PyResult<String> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        Ok(py.detach(|| runtime.block_on(self.0.failure()).to_string()))
    }

    fn stop(&self, py: Python<'_>) {
        py.detach(|| self.0.stop());
    }
}

#[pyfunction]
pub fn default_data_dir() -> Option<PathBuf> {
    headrace_server::default_data_dir()
}

/// Runs the `headrace` command, and returns its exit code.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| headrace_cli::run(arguments))
}
