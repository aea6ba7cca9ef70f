//! The process's one runtime, and the two ways to run a [`Call`] on it.
//!
//! The runtime has no threads of its own. A blocking call drives it from the caller's thread, which saves two thread
//! switches for each round trip. A background thread drives it while asynchronous calls are in flight.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::thread::{self, Thread};
use std::time::Duration;

use headrace_memory::fork::{PerProcess, Uninherited};
use headrace_net::TICK;
use headrace_protocol::{Error, Result, error};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// How long the background thread keeps driving after the last asynchronous call, in case another follows.
const LINGER: Duration = Duration::from_millis(20);
/// A longer copy would hold up the process's other calls, so it gets a thread.
const INLINE_COPY_BYTES_MAX: u64 = 4 << 20;

static ENGINE: PerProcess<Engine> = PerProcess::new();

struct Engine {
    runtime: Runtime,
    tasks_in_flight: Arc<AtomicUsize>,
    driver: OnceLock<std::io::Result<Thread>>,
}

impl Engine {
    fn get() -> Result<(&'static Self, &'static Thread)> {
        let engine = ENGINE.get_or_try_make(|| {
            let runtime = Builder::new_current_thread().thread_name("headrace-copy").enable_all().build()?;
            Ok::<_, Error>(Self { runtime, tasks_in_flight: Arc::default(), driver: OnceLock::new() })
        })?;
        let start =
            || Ok(thread::Builder::new().name("headrace-client".into()).spawn(|| engine.drive())?.thread().clone());
        let driver = engine.driver.get_or_init(start).as_ref();
        Ok((engine, driver.map_err(|cause| error!(Unavailable, "cannot start a thread: {cause}"))?))
    }

    /// An idle process still runs the runtime now and then, to send what is queued and notice closed connections.
    fn drive(&self) {
        loop {
            self.runtime.block_on(async {
                tokio::task::yield_now().await;
                while self.tasks_in_flight.load(SeqCst) > 0 {
                    tokio::time::sleep(LINGER).await;
                }
            });
            headrace_memory::release_idle_buffers();
            thread::park_timeout(TICK);
        }
    }
}

/// Keeps the background thread driving.
struct InFlight(Arc<AtomicUsize>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Work that runs in the background, and is cancelled when this is dropped.
pub struct Task<T>(JoinHandle<T>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<Task<T>> {
    let (engine, driver) = Engine::get()?;
    if engine.tasks_in_flight.fetch_add(1, SeqCst) == 0 {
        driver.unpark();
    }
    let in_flight = InFlight(Arc::clone(&engine.tasks_in_flight));
    Ok(Task(engine.runtime.spawn(async move {
        let _in_flight = in_flight;
        work.await
    })))
}

/// Runs a copy of `bytes` bytes to its end, even if the call is cancelled.
pub(crate) async fn copy<T: Send + 'static>(bytes: u64, copy: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if bytes <= INLINE_COPY_BYTES_MAX {
        return Ok(copy());
    }
    tokio::task::spawn_blocking(copy).await.map_err(|cause| error!(Unavailable, "a copy failed: {cause}"))
}

/// Lets a cancellation take effect. Unlike `yield_now`, it does not wait for the runtime to poll its sockets.
pub(crate) async fn notice_cancellation() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) || tokio::task::try_id().is_none() {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

type Work<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

enum Progress<T> {
    Here(Work<T>),
    Spawned(Task<Result<T>>),
}

/// A call that has not run yet. Either [`wait`](Self::wait) for it, or `.await` it on any executor.
///
/// Dropping it cancels it. A cancelled put has happened in full or not at all, and a cancelled take takes no rows.
#[must_use = "a call does nothing until it is waited for or awaited"]
pub struct Call<T>(Uninherited<Progress<T>>);

impl<T: Send + 'static> Call<T> {
    #[doc(hidden)]
    pub fn new(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Uninherited::new(Progress::Here(Box::pin(work))))
    }

    pub(crate) fn failed(error: Error) -> Self {
        Self::new(async { Err(error) })
    }

    #[doc(hidden)]
    pub fn map<U: Send + 'static>(mut self, finish: impl FnOnce(T) -> Result<U> + Send + 'static) -> Call<U> {
        Call::new(async move { finish(self.run_here().await?) })
    }

    /// Blocks this thread until the call has ended.
    pub fn wait(mut self) -> Result<T> {
        // A thread that belongs to one runtime may not drive another.
        if Handle::try_current().is_ok() {
            return thread::spawn(|| self.wait()).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        Engine::get()?.0.runtime.block_on(self.run_here())
    }

    /// Blocks for at most `slice`. `None` if the call has not ended yet.
    #[doc(hidden)]
    pub fn wait_for(&mut self, slice: Duration) -> Result<Option<T>> {
        Engine::get()?.0.runtime.block_on(async { tokio::time::timeout(slice, self.run_here()).await.ok().transpose() })
    }

    /// The caller must be on this crate's runtime.
    #[doc(hidden)]
    pub async fn run_here(&mut self) -> Result<T> {
        match self.progress()? {
            Progress::Here(work) => work.await,
            Progress::Spawned(_) => self.await,
        }
    }

    fn progress(&mut self) -> Result<&mut Progress<T>> {
        self.0.get_mut().ok_or_else(|| error!(Unavailable, "the call was made before the process forked"))
    }
}

impl<T: Send + 'static> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let progress = self.progress()?;
        loop {
            match progress {
                Progress::Here(work) => {
                    *progress = Progress::Spawned(spawn(std::mem::replace(work, Box::pin(std::future::pending())))?);
                }
                Progress::Spawned(Task(task)) => {
                    let ended = ready!(Pin::new(task).poll(context));
                    return Poll::Ready(ended.map_err(|cause| error!(Unavailable, "the call failed: {cause}"))?);
                }
            }
        }
    }
}
