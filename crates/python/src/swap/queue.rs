use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use headrace_disk::{Access, Engine, File, Settings};
use headrace_memory::fork::Uninherited;
use headrace_protocol::error;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rustix::io::Errno;

use super::worker::{Transfer, Worker};
use crate::errors::Fallible;
use crate::memory::Memory;

/// Each holds a file open, and a process often may have only 1024.
const UNFINISHED_MAX: usize = 64;
/// A wait looks for Ctrl-C this often.
const WAIT_STEP: Duration = Duration::from_millis(50);

#[derive(FromPyObject)]
enum Place {
    Descriptor(u32),
    Path(PathBuf),
}

/// An `errno` and a message.
type Failure = (i32, String);

/// Transfers that run in the background, in order. A forked child makes a queue of its own.
#[pyclass(frozen, module = "headrace._native")]
pub struct SwapQueue {
    worker: Uninherited<Worker>,
    /// The memory of each transfer whose outcome has not been taken, and the caller's name for it.
    loans: Mutex<VecDeque<(Py<Memory>, Py<PyAny>)>>,
}

#[pymethods]
impl SwapQueue {
    #[new]
    fn new(
        block_bytes: usize,
        queue_depth: usize,
        single_submit: bool,
        overlap: bool,
        threads: usize,
    ) -> Fallible<Self> {
        headrace_cli::log_to_stderr(false);
        let settings = Settings { block_bytes, queue_depth, threads, single_submit, overlap };
        let engine = Engine::new(settings).map_err(|cause| error!(InvalidInput, "{cause}"))?;
        let worker = Worker::start(engine).map_err(|cause| error!(Unavailable, "cannot start a thread: {cause}"))?;
        Ok(Self { worker: Uninherited::new(worker), loans: Mutex::default() })
    }

    /// Opens the file and queues the transfer, or returns why the file cannot be opened.
    fn submit(
        &self,
        token: Bound<'_, PyAny>,
        memory: Py<Memory>,
        place: Place,
        offset: u64,
        is_write: bool,
        validate: bool,
    ) -> PyResult<Option<Failure>> {
        let py = token.py();
        let worker = self.wait_until_at_most(py, UNFINISHED_MAX - 1)?;
        let access = if is_write { Access::Write } else { Access::Read };
        let file = match py.detach(|| open(&place, access)) {
            Ok(file) => file,
            Err(cause) => return Ok(Some(describe(&cause))),
        };
        let (address, length) = memory.get().span();
        self.loans.lock().unwrap().push_back((memory, token.unbind()));
        // SAFETY: the loan is kept until the outcome is taken, or until `drop` has waited for it. `Memory` is writable.
        unsafe { worker.submit(Transfer { file, access, offset, address, length, validate }) };
        Ok(None)
    }

    /// Waits for every transfer, and adds their tokens and failures to the deque `ended`, in order. They are not
    /// returned, since an interrupt can strike between a return and the use of its value.
    fn wait(&self, ended: &Bound<'_, PyAny>) -> PyResult<()> {
        let outcomes = self.wait_until_at_most(ended.py(), 0)?.take_outcomes();
        // Dropped after the lock is, since a destructor can run any Python code.
        let loans = Vec::from_iter(self.loans.lock().unwrap().drain(..outcomes.len()));
        let failures = outcomes.iter().map(|outcome| outcome.as_ref().err().map(describe));
        let pairs = Vec::from_iter(loans.iter().map(|(_, token)| token).zip(failures));
        ended.call_method1("extend", (pairs,)).map(drop)
    }
}

impl SwapQueue {
    fn wait_until_at_most(&self, py: Python<'_>, count: usize) -> PyResult<&Worker> {
        let worker = self.worker.get().ok_or_else(|| PyRuntimeError::new_err("this queue is a parent process's"))?;
        let mut is_reached = worker.wait_until_at_most(count, Duration::ZERO);
        while !is_reached {
            py.check_signals()?;
            is_reached = py.detach(|| worker.wait_until_at_most(count, WAIT_STEP));
        }
        Ok(worker)
    }
}

impl Drop for SwapQueue {
    fn drop(&mut self) {
        // The handle has already waited without the GIL, unless that was interrupted.
        while self.worker.get().is_some_and(|worker| !worker.wait_until_at_most(0, WAIT_STEP)) {}
    }
}

fn open(place: &Place, access: Access) -> io::Result<File> {
    match *place {
        Place::Path(ref path) => File::open(path, access),
        Place::Descriptor(number) => {
            let number = RawFd::try_from(number).map_err(|_| Errno::BADF)?;
            // SAFETY: it is not negative, and is only asked for its flags. If it is not open, that is an error.
            File::reopen_for_writing(unsafe { BorrowedFd::borrow_raw(number) })
        }
    }
}

fn describe(cause: &io::Error) -> Failure {
    let stand_in = match cause.kind() {
        io::ErrorKind::InvalidInput => Errno::INVAL,
        io::ErrorKind::UnexpectedEof => Errno::NODATA,
        _ => Errno::IO,
    };
    let code = cause.raw_os_error().unwrap_or(stand_in.raw_os_error());
    // Python shows the number itself.
    (code, cause.to_string().replace(&format!(" (os error {code})"), ""))
}
