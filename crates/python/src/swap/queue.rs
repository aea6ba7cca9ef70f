use std::collections::VecDeque;
use std::fmt;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use headrace_disk::{Access, Engine, File, Progress, Settings, Silence};
use headrace_memory::fork::Uninherited;
use headrace_protocol::{ensure, error};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rustix::io::Errno;

use super::path_thread::PathThread;
use super::worker::{Transfer, Worker};
use crate::arguments;
use crate::errors::Fallible;
use crate::values::Memory;

/// Each holds a file open, and a process often may have only 1024.
const UNFINISHED_MAX: usize = 64;
/// A wait looks for Ctrl-C this often.
const WAIT_STEP: Duration = Duration::from_millis(50);

#[derive(Clone, FromPyObject)]
enum Place {
    Descriptor(u32),
    Path(PathBuf),
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Descriptor(number) => write!(formatter, "descriptor {number}"),
            Self::Path(path) => write!(formatter, "{path:?}"),
        }
    }
}

/// A transfer whose outcome has not been taken.
struct Loan {
    _memory: Py<Memory>,
    /// The caller's name for it.
    token: Py<PyAny>,
    place: Place,
}

/// An `errno` and a message.
type Failure = (i32, String);

/// Transfers that run in the background, in order. A forked child makes a queue of its own.
#[pyclass(frozen, module = "headrace._native")]
pub struct SwapQueue {
    worker: Uninherited<Worker>,
    /// Taken out while in use, and not put back by a wait that fails, since the thread may be stuck.
    path_thread: Uninherited<Mutex<Option<PathThread>>>,
    loans: Mutex<VecDeque<Loan>>,
    progress: Progress,
    /// That of the last wait that ran out of time.
    silence: Mutex<Silence>,
    timeout: Duration,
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
        timeout: &Bound<'_, PyAny>,
    ) -> Fallible<Self> {
        let timeout = arguments::seconds("`timeout`", timeout)?;
        ensure!(!timeout.is_zero(), InvalidInput, "`timeout` must be more than 0 seconds");
        headrace_cli::log_to_stderr(false);
        let settings = Settings { block_bytes, queue_depth, threads, single_submit, overlap };
        let engine = Engine::new(settings).map_err(|cause| error!(InvalidInput, "{cause}"))?;
        let progress = Progress::default();
        Ok(Self {
            worker: Uninherited::new(Worker::start(engine, progress.clone()).map_err(no_thread)?),
            path_thread: Uninherited::new(Mutex::default()),
            loans: Mutex::default(),
            silence: Mutex::new(Silence::new(&progress)),
            progress,
            timeout,
        })
    }

    /// `None` unless the path names a regular file.
    fn size_of(&self, py: Python<'_>, path: PathBuf) -> Fallible<Option<u64>> {
        let place = Place::Path(path.clone());
        self.on_path_thread(py, &place, move || path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len()))
    }

    /// Opens the file and queues the transfer, or returns why the file cannot be opened.
    #[expect(clippy::too_many_arguments, reason = "Python passes them one by one")]
    fn submit(
        &self,
        token: Bound<'_, PyAny>,
        memory: Py<Memory>,
        place: Place,
        offset: u64,
        is_write: bool,
        validate: bool,
        truncate: bool,
    ) -> Fallible<Option<Failure>> {
        let py = token.py();
        let worker = self.wait_until_at_most(py, UNFINISHED_MAX - 1)?;
        let access = if is_write { Access::Write } else { Access::Read };
        let opened = place.clone();
        let file = match self.on_path_thread(py, &place, move || open(&opened, access))? {
            Ok(file) => file.reporting_to(&self.progress),
            Err(cause) => return Ok(Some(describe(&cause))),
        };
        let (address, length) = memory.get().span();
        self.loans.lock().unwrap().push_back(Loan { _memory: memory, token: token.unbind(), place });
        // SAFETY: the loan is kept until the outcome is taken, or else `drop` hands it to the worker. `Memory` is writable.
        unsafe { worker.submit(Transfer { file, access, offset, address, length, validate, truncate }) };
        Ok(None)
    }

    /// Waits for every transfer, and adds their tokens and failures to the deque `ended`, in order. They are not
    /// returned, since an interrupt can strike between a return and the use of its value.
    fn wait(&self, ended: &Bound<'_, PyAny>) -> Fallible<()> {
        let outcomes = self.wait_until_at_most(ended.py(), 0)?.take_outcomes();
        // Dropped after the lock is, since a destructor can run any Python code.
        let loans = Vec::from_iter(self.loans.lock().unwrap().drain(..outcomes.len()));
        let failures = outcomes.iter().map(|outcome| outcome.as_ref().err().map(describe));
        let pairs = Vec::from_iter(loans.iter().map(|loan| &loan.token).zip(failures));
        Ok(ended.call_method1("extend", (pairs,)).map(drop)?)
    }

    /// Starts nothing further. What the kernel has been handed cannot be called back, so its memory is kept.
    fn abandon(&self) {
        self.progress.abandon();
    }

    /// Whether a wait has failed for lack of progress, and there has been none since.
    fn is_stuck(&self) -> bool {
        self.silence.lock().unwrap().after(Duration::ZERO) >= self.timeout
    }
}

impl SwapQueue {
    fn wait_until_at_most(&self, py: Python<'_>, count: usize) -> Fallible<&Worker> {
        let worker = own(&self.worker)?;
        if self.wait_for(py, |time| worker.wait_until_at_most(count, time).then_some(()))?.is_none() {
            let (loans, ended) = (self.loans.lock().unwrap(), worker.ended_count());
            // The last one may just have ended.
            if let Some(Loan { place, .. }) = loans.get(ended) {
                let (pending, stall) = (loans.len() - ended, self.describe_stall(place));
                return Err(error!(Deadline, "{stall}. Transfers that still use their buffers: {pending}").into());
            }
        }
        Ok(worker)
    }

    fn on_path_thread<T: Send + 'static>(
        &self,
        py: Python<'_>,
        place: &Place,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Fallible<T> {
        let slot = own(&self.path_thread)?;
        let idle = slot.lock().unwrap().take();
        let thread = idle.map_or_else(PathThread::start, Ok).map_err(no_thread)?;
        let result = self.wait_for(py, thread.send(call))?;
        let result = result.ok_or_else(|| error!(Deadline, "{}. It was not opened", self.describe_stall(place)))?;
        *slot.lock().unwrap() = Some(thread);
        Ok(result)
    }

    /// `attempt` waits up to the time that it is given. `None` once the disk has been silent for too long.
    fn wait_for<T: Send>(&self, py: Python<'_>, attempt: impl Fn(Duration) -> Option<T> + Sync) -> PyResult<Option<T>> {
        let (mut silence, mut result) = (Silence::new(&self.progress), attempt(Duration::ZERO));
        while result.is_none() {
            py.check_signals()?;
            result = py.detach(|| attempt(WAIT_STEP));
            if result.is_none() && silence.after(WAIT_STEP) >= self.timeout {
                *self.silence.lock().unwrap() = silence;
                break;
            }
        }
        Ok(result)
    }

    fn describe_stall(&self, place: &Place) -> String {
        let seconds = self.timeout.as_secs_f64();
        format!("the disk has made no progress on {place} for {seconds} s; check it, or raise the handle's `timeout`")
    }
}

impl Drop for SwapQueue {
    /// Loans are left only if the handle's last wait has failed or was interrupted.
    fn drop(&mut self) {
        let loans = std::mem::take(self.loans.get_mut().unwrap());
        if let Some(worker) = self.worker.get().filter(|_| !loans.is_empty()) {
            self.abandon();
            worker.keep_until_done(loans);
        }
    }
}

fn own<T>(value: &Uninherited<T>) -> PyResult<&T> {
    value.get().ok_or_else(|| PyRuntimeError::new_err("this queue is a parent process's"))
}

fn no_thread(cause: io::Error) -> headrace_protocol::Error {
    error!(Unavailable, "cannot start a thread: {cause}")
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
