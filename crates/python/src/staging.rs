//! What `headrace._device` needs to move bytes through pinned buffers. It drives the device itself, through torch.

use std::sync::{Mutex, MutexGuard};

use headrace_client_core::{Deferred, Gathered};
use headrace_memory::fork::Uninherited;
use headrace_memory::{Fence, Filling, ReleaseLimits, ReleaseQueue as Queue};
use headrace_protocol::{Result, ensure, error, size};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyList;

use crate::errors::Fallible;
use crate::running::{Call, Mailbox};
use crate::values::{Memory, lend_for_writing};

/// The tensor columns that a get or take has left unread. The store frees nothing until it is closed or dropped.
#[pyclass(frozen, module = "headrace._native")]
pub struct Reader {
    /// Each column's field and length.
    #[pyo3(get)]
    lengths: Vec<(String, usize)>,
    columns: Mutex<Vec<Deferred>>,
}

impl Reader {
    pub fn out_of(columns: &mut [Gathered]) -> Self {
        let deferred = columns.iter_mut().filter_map(|column| Some((column.deferred.take()?, column.field.clone())));
        let (lengths, columns) = deferred.map(|(column, field)| ((field, column.length()), column)).unzip();
        Self { lengths, columns: Mutex::new(columns) }
    }
}

#[pymethods]
impl Reader {
    /// Begins to fill `target`. A part is a column's index, a start in it, a start in `target`, and a length.
    fn read(&self, parts: Vec<(usize, usize, usize, usize)>, target: Bound<'_, Memory>) -> Fallible<Call> {
        let room = target.get().span().1;
        let (mut filling, loan) = lend_for_writing(target);
        let (columns, mut end) = (self.columns.lock().unwrap(), 0);
        let parts = parts.into_iter().map(|(index, start, place, length)| {
            let column = columns.get(index).ok_or_else(|| error!(Unavailable, "the read was given up"))?;
            ensure!(end <= place && place.saturating_add(length) <= room, InvalidInput, "the parts do not fit");
            end = place + length;
            Ok((column, start, filling.piece(place..end)))
        });
        Ok(Call::void(Deferred::read(parts.collect::<Result<_>>()?)?).borrowing(loan))
    }

    fn close(&self) {
        self.columns.lock().unwrap().clear();
    }
}

/// One of torch's events.
struct Event(Py<PyAny>);

impl Fence for Event {
    type Stream = Py<PyAny>;
    type Error = PyErr;

    fn record(stream: &Py<PyAny>) -> PyResult<Self> {
        Python::attach(|py| stream.call_method0(py, "record_event").map(Self))
    }

    fn has_fired(&self) -> PyResult<bool> {
        Python::attach(|py| self.0.call_method0(py, "query")?.is_truthy(py))
    }

    fn wait(&self) -> PyResult<()> {
        Python::attach(|py| self.0.call_method0(py, "synchronize").map(drop))
    }

    fn is_interruption(error: &PyErr) -> bool {
        Python::attach(|py| !error.is_instance_of::<PyException>(py))
    }
}

/// A buffer that joins the idle ones when it is released.
struct Pooled {
    buffer: Py<PyAny>,
    idle: Py<PyList>,
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // Failing that, it is freed.
        Python::attach(|py| _ = self.idle.bind(py).append(&self.buffer));
    }
}

/// Holds the buffers that one of torch's streams may still read, and then appends them to `idle`.
#[pyclass(frozen, module = "headrace._native")]
pub struct ReleaseQueue {
    /// A forked child must not wait for its parent's events.
    queue: Uninherited<Mutex<Queue<Pooled, Event>>>,
    idle: Py<PyList>,
}

impl ReleaseQueue {
    fn lock(&self, py: Python<'_>) -> Result<MutexGuard<'_, Queue<Pooled, Event>>> {
        let queue = self.queue.get().ok_or_else(|| error!(Unavailable, "the device was opened before the fork"))?;
        // The holder lets go of the GIL while it waits for an event, and needs it back.
        Ok(queue.lock_py_attached(py).unwrap())
    }
}

#[pymethods]
impl ReleaseQueue {
    #[new]
    fn new(stream: Py<PyAny>, idle: Py<PyList>, flush_buffers: u64, flush_bytes: u64, held_bytes_max: u64) -> Self {
        let queue = Queue::new(stream, ReleaseLimits { flush_buffers, flush_bytes, held_bytes_max });
        Self { queue: Uninherited::new(Mutex::new(queue)), idle }
    }

    fn push(&self, py: Python<'_>, buffer: Py<PyAny>, bytes: u64) -> Fallible<()> {
        Ok(self.lock(py)?.push(Pooled { buffer, idle: self.idle.clone_ref(py) }, bytes)?)
    }

    fn flush(&self, py: Python<'_>) -> Fallible<()> {
        Ok(self.lock(py)?.flush()?)
    }

    fn release_finished(&self, py: Python<'_>) -> Fallible<()> {
        Ok(self.lock(py)?.release_finished()?)
    }

    fn release_oldest(&self, py: Python<'_>) -> Fallible<bool> {
        Ok(self.lock(py)?.release_oldest()?)
    }

    fn drain(&self, py: Python<'_>) -> Fallible<()> {
        Ok(self.lock(py)?.drain()?)
    }
}

/// Ordinary memory from the pool of result buffers, which is warm.
#[pyfunction]
pub fn allocate(length: usize) -> Fallible<Memory> {
    let refusal = |cause| error!(StoreFull, "cannot allocate {}: {cause}", size::display(length as u64));
    Ok(Memory::of_result(&Filling::new(length).map_err(refusal)?.share(), 0..length))
}

/// Copies on several threads, whatever torch's own count of threads is.
#[pyfunction]
pub fn copy_memory(py: Python<'_>, target: &Memory, source: &Memory) -> Fallible<()> {
    let ((to, length), (from, source_length)) = (target.span(), source.span());
    ensure!(length == source_length && to.abs_diff(from) >= length, InvalidInput, "the memories do not match");
    py.detach(|| {
        let (from, to) = (std::ptr::with_exposed_provenance(from), std::ptr::with_exposed_provenance_mut(to));
        // SAFETY: each `Memory` keeps its bytes valid and writable while it is borrowed, and they do not overlap.
        unsafe { headrace_memory::copy_in_parallel(from, to, length) }
    });
    Ok(())
}

#[pyfunction]
pub fn parse_size(text: &str) -> Fallible<u64> {
    Ok(size::parse(text)?)
}

/// Lets one of Python's threads wake whoever watches the mailbox.
#[pyfunction]
pub fn post(mailbox: &Mailbox, number: u64) {
    mailbox.0.get().into_iter().for_each(|slot| slot.post(number));
}
