//! One operation, which Python either waits for or starts on an event loop.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use headrace_client_core::{Task, map, run_here, spawn, wait_for};
use headrace_memory::fork::Uninherited;
use headrace_protocol::{Error, Result, error};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::mailbox::{Mailbox, Slot};
use crate::errors::Fallible;
use crate::values::{Outstanding, release_returned};

/// How soon a blocked call yields to Ctrl-C, or to a cancellation.
const SIGNAL_CHECK_PERIOD: Duration = Duration::from_millis(100);

/// Turns the result into Python objects, once the GIL is held again.
type Finish = Box<dyn FnOnce(Python<'_>) -> Fallible<Py<PyAny>> + Send>;
type Outcome = Arc<Mutex<Option<Result<Finish>>>>;

enum State {
    Ready(headrace::Call<Finish>),
    Started { outcome: Outcome, _task: Task<()>, slot: Arc<Slot>, number: u64 },
    Spent,
}

#[pyclass(frozen, module = "headrace._native")]
pub struct Call {
    state: Uninherited<Mutex<State>>,
    /// The caller's memory that it copies.
    loans: Outstanding,
    is_cancelled: AtomicBool,
}

fn spent() -> Error {
    error!(Unavailable, "the call has already ended or been cancelled, or was made before the process forked")
}

impl Call {
    pub fn new<T: Send + 'static>(
        call: headrace::Call<T>,
        convert: impl for<'py> FnOnce(Python<'py>, T) -> Fallible<Bound<'py, PyAny>> + Send + 'static,
    ) -> Self {
        let call = map(call, |result| Box::new(|py: Python<'_>| Ok(convert(py, result)?.unbind())) as Finish);
        let state = Uninherited::new(Mutex::new(State::Ready(call)));
        Self { state, loans: Outstanding::default(), is_cancelled: false.into() }
    }

    pub fn borrowing(self, loans: Outstanding) -> Self {
        Self { loans, ..self }
    }

    /// A call that returns `None`.
    pub fn void<T: Send + 'static>(call: headrace::Call<T>) -> Self {
        Self::new(call, |py, _| Ok(py.None().into_bound(py)))
    }

    fn replace(&self, state: State) -> State {
        self.state.get().map_or(State::Spent, |current| std::mem::replace(&mut *current.lock().unwrap(), state))
    }
}

/// Converts what a call returns.
pub fn object<'py>(py: Python<'py>, value: impl IntoPyObject<'py>) -> Fallible<Bound<'py, PyAny>> {
    Ok(value.into_bound_py_any(py)?)
}

fn wait_for_end(py: Python<'_>, mut call: headrace::Call<Finish>, is_cancelled: &AtomicBool) -> Fallible<Finish> {
    while !is_cancelled.load(SeqCst) {
        match py.detach(|| wait_for(&mut call, SIGNAL_CHECK_PERIOD))? {
            Some(finish) => return Ok(finish),
            None => py.check_signals()?,
        }
    }
    Err(spent().into())
}

#[pymethods]
impl Call {
    fn wait(&self, py: Python<'_>) -> Fallible<Py<PyAny>> {
        let State::Ready(call) = self.replace(State::Spent) else { return Err(spent().into()) };
        let ended = wait_for_end(py, call, &self.is_cancelled);
        self.cancel(py);
        ended?(py)
    }

    /// Runs it in the background, and posts `number` when it has ended or is cancelled.
    fn start(&self, mailbox: &Mailbox, number: u64) -> Fallible<()> {
        let (State::Ready(mut call), Some(slot)) = (self.replace(State::Spent), mailbox.0.get().cloned()) else {
            return Err(spent().into());
        };
        let outcome = Outcome::default();
        let (shared, own_slot) = (Arc::clone(&outcome), Arc::clone(&slot));
        let task = spawn(async move {
            // Whatever happens, the loop has to hear of it.
            let ended = std::panic::AssertUnwindSafe(run_here(&mut call)).catch_unwind().await;
            drop(call);
            *shared.lock().unwrap() = Some(ended.unwrap_or_else(|_| Err(error!(Unavailable, "an internal error"))));
            own_slot.post(number);
        })?;
        self.replace(State::Started { outcome, _task: task, slot, number });
        Ok(())
    }

    /// Of a call whose number has been posted.
    fn result(&self, py: Python<'_>) -> Fallible<Py<PyAny>> {
        let State::Started { outcome, .. } = self.replace(State::Spent) else { return Err(spent().into()) };
        release_returned(py);
        let ended = outcome.lock().unwrap().take();
        ended.ok_or_else(spent)??(py)
    }

    /// Whoever waits for it gets an error.
    fn cancel(&self, py: Python<'_>) {
        self.is_cancelled.store(true, SeqCst);
        if let State::Started { slot, number, .. } = &self.replace(State::Spent) {
            slot.post(*number);
        }
        if self.state.get().is_some() {
            self.loans.recall(py);
        }
    }
}
