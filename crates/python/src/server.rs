use std::path::PathBuf;
use std::time::Duration;

use headrace_cli::leaving::{DRAIN_TIMEOUT, Occasion, drain, drain_on_request};
use headrace_protocol::{Result, error};
use headrace_server::{Config, Role};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{bytes, flag, seconds, text};
use crate::errors::{Fallible, wrong_type};

#[pyclass(frozen, module = "headrace._native")]
pub struct Server(headrace_server::Server);

fn folders(paths: &Bound<'_, PyAny>) -> Result<Vec<PathBuf>> {
    let folders = paths.extract().map(|one| vec![one]).or_else(|_| paths.extract());
    folders.map_err(|_| wrong_type("`spill_dir`", "a path or a list of paths", paths))
}

fn block_on<T: Send>(py: Python<'_>, work: impl Future<Output = T> + Send) -> PyResult<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    Ok(py.detach(|| runtime.block_on(work)))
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
                "encrypt" => config.encrypt = Some(flag("`encrypt`", &value)?),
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

    /// Blocks until the server has stopped or failed, and says why. A unit stops once it has been drained on request.
    fn wait(&self, py: Python<'_>) -> PyResult<String> {
        let ending = async {
            tokio::select! {
                failure = self.0.failure() => return failure.to_string(),
                () = drain_on_request(&self.0) => self.0.stop(),
            }
            "it has been drained".into()
        };
        block_on(py, ending)
    }

    /// Moves the unit's cells to others, and it is then to be stopped. Only one that must leave waits for room.
    fn drain(&self, py: Python<'_>, must_leave: bool) -> Fallible<()> {
        let (time, occasion) =
            if must_leave { (Duration::MAX, Occasion::Notice) } else { (DRAIN_TIMEOUT, Occasion::Request) };
        let draining = async {
            tokio::select! {
                failure = self.0.failure() => Err(failure),
                drained = drain(&self.0, time, occasion) => drained,
            }
        };
        Ok(block_on(py, draining)??)
    }

    fn announce_end(&self) {
        self.0.announce_end();
    }

    fn stop(&self, py: Python<'_>) {
        py.detach(|| self.0.stop());
    }
}

#[pyfunction]
pub fn default_data_dir() -> Option<PathBuf> {
    headrace_server::default_data_dir()
}

#[pyfunction]
pub fn default_encrypt() -> Fallible<Option<bool>> {
    Ok(headrace_server::Encryption::setting_in_environment()?)
}
