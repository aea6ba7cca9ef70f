//! The process's one runtime, and the two ways to run a [`Call`] on it.
//!
//! The runtime has no threads of its own. A blocking call drives it from the caller's thread, which saves two thread
//! switches for each round trip. A background thread drives it while asynchronous calls are in flight.

pub(crate) mod lanes;
pub(crate) mod previews;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, ready};
use std::thread::{self, Thread};
use std::time::Duration;

use headrace_memory::fork::{PerProcess, Uninherited};
use headrace_net::{TICK, Waiter, eagerly};
use headrace_protocol::{Error, Result, error};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;

/// How long the background thread keeps driving after the last asynchronous call, in case another follows.
const LINGER: Duration = Duration::from_millis(20);
/// A longer copy would hold up the process's other calls, so it gets a thread.
const INLINE_COPY_BYTES_MAX: u64 = 4 << 20;

static ENGINE: PerProcess<Engine> = PerProcess::new();

thread_local! {
    static IS_FOR_COPIES: Cell<bool> = const { Cell::new(false) };
}

/// Whether this is a task on the runtime, which then gets to run others too. After a copy on a thread of its own, the
/// call may end, and nothing drive the runtime for a while.
pub(crate) fn is_being_driven() -> bool {
    tokio::task::try_id().is_some() && !IS_FOR_COPIES.get()
}

struct Engine {
    runtime: Runtime,
    tasks_in_flight: AtomicUsize,
    last_task_ended: Notify,
    driver: OnceLock<std::io::Result<Thread>>,
}

impl Engine {
    fn get() -> Result<(&'static Self, &'static Thread)> {
        let engine = ENGINE.get_or_try_make(|| {
            headrace_memory::keep_purging();
            let runtime = Builder::new_current_thread().thread_name("headrace-copy").enable_all().build()?;
            Ok::<_, Error>(Self {
                runtime,
                tasks_in_flight: 0.into(),
                last_task_ended: Notify::new(),
                driver: OnceLock::new(),
            })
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
                    match tokio::time::timeout(TICK, self.last_task_ended.notified()).await {
                        Ok(()) => tokio::time::sleep(LINGER).await,
                        Err(_) => headrace_memory::release_idle_buffers(),
                    }
                }
            });
            headrace_memory::release_idle_buffers();
            thread::park_timeout(TICK);
        }
    }
}

/// Work that runs in the background, and is cancelled when this is dropped.
pub struct Task<T>(JoinHandle<T>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T> Future for Task<Result<T>> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let ended = ready!(Pin::new(&mut self.0).poll(context));
        Poll::Ready(ended.map_err(|cause| error!(Unavailable, "the call failed: {cause}"))?)
    }
}

/// Keeps the background thread driving, until it is dropped.
pub(crate) struct Driving(&'static Engine);

impl Driving {
    fn begin() -> Result<Self> {
        let (engine, driver) = Engine::get()?;
        if engine.tasks_in_flight.fetch_add(1, SeqCst) == 0 {
            driver.unpark();
        }
        Ok(Self(engine))
    }
}

impl Drop for Driving {
    fn drop(&mut self) {
        if self.0.tasks_in_flight.fetch_sub(1, SeqCst) == 1 {
            self.0.last_task_ended.notify_one();
        }
    }
}

/// For a task that has to get on while no call is in flight. `None` on a runtime that is not this crate's to drive.
pub(crate) fn keep_driving() -> Option<Driving> {
    ENGINE.get_or_try_make(|| Err(())).ok().and_then(|_| Driving::begin().ok())
}

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<Task<T>> {
    let driving = Driving::begin()?;
    Ok(Task(driving.0.runtime.spawn(async move {
        let _driving = driving;
        work.await
    })))
}

/// Runs a copy of `bytes` bytes. It outlives a call that is cancelled, and is then told so through its argument.
pub(crate) async fn copy<T: Send + 'static>(
    bytes: u64,
    copy: impl FnOnce(&AtomicBool) -> T + Send + 'static,
) -> Result<T> {
    if bytes <= INLINE_COPY_BYTES_MAX {
        return Ok(copy(&AtomicBool::new(false)));
    }
    let cancel = Arc::<AtomicBool>::default();
    let _until_this_returns = scopeguard::guard(Arc::clone(&cancel), |cancel| cancel.store(true, SeqCst));
    on_thread(move || copy(&cancel)).await.map_err(|_| error!(Unavailable, "a copy failed on an internal error"))
}

/// The work is done whether or not its result is awaited, and at once if no thread can be started.
pub(crate) fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (sender, result) = oneshot::channel();
    let errand = Arc::new(Mutex::new(Some((work, sender))));
    let run_once = move || {
        let errand = errand.lock().unwrap().take();
        errand.into_iter().for_each(|(work, sender)| _ = sender.send(work()));
    };
    let run_here = run_once.clone();
    let run_there = move || {
        IS_FOR_COPIES.set(true);
        run_once();
    };
    // Tokio has no other way of saying that it got no thread.
    if catch_unwind(AssertUnwindSafe(|| tokio::task::spawn_blocking(run_there))).is_err() {
        run_here();
    }
    result
}

/// Lets a cancellation take effect. Unlike `yield_now`, it does not wait for the runtime to poll its sockets.
pub(crate) async fn notice_cancellation() {
    if tokio::task::try_id().is_some() {
        pause().await;
    }
}

/// Is pending once.
async fn pause() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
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
    /// Blocks this thread until the call has ended.
    pub fn wait(mut self) -> Result<T> {
        // A thread that belongs to one runtime may not drive another.
        if Handle::try_current().is_ok() {
            return thread::spawn(|| self.wait()).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        Engine::get()?.0.runtime.block_on(eagerly(Waiter::Caller, run_here(&mut self)))
    }

    pub(crate) fn new(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Uninherited::new(Progress::Here(Box::pin(work))))
    }

    /// For arguments that were refused before there was a call.
    pub(crate) fn or_failed(call: Result<Self>) -> Self {
        call.unwrap_or_else(|error| Self::new(async { Err(error) }))
    }

    pub(crate) fn void(self) -> Call<()> {
        self.map(|_| Ok(()))
    }

    pub(crate) fn map<U: Send + 'static>(mut self, finish: impl FnOnce(T) -> Result<U> + Send + 'static) -> Call<U> {
        Call::new(async move { finish(run_here(&mut self).await?) })
    }

    /// After a success it also waits for `epilogue`, whose failure changes nothing.
    pub(crate) fn lasting_through<U: Send + 'static>(mut self, mut epilogue: Call<U>) -> Self {
        Self::new(async move {
            let outcome = run_here(&mut self).await?;
            _ = run_here(&mut epilogue).await;
            Ok(outcome)
        })
    }

    fn progress(&mut self) -> Result<&mut Progress<T>> {
        self.0.get_mut().ok_or_else(|| error!(Unavailable, "the call was made before the process forked"))
    }

    pub(crate) fn move_to_background(&mut self) -> Result<&mut Task<Result<T>>> {
        let progress = self.progress()?;
        if let Progress::Here(work) = progress {
            *progress = Progress::Spawned(spawn(std::mem::replace(work, Box::pin(std::future::pending())))?);
        }
        let Progress::Spawned(task) = progress else { unreachable!("it was just spawned") };
        Ok(task)
    }
}

pub fn map<T: Send + 'static, U: Send + 'static>(
    call: Call<T>,
    finish: impl FnOnce(T) -> U + Send + 'static,
) -> Call<U> {
    call.map(|result| Ok(finish(result)))
}

/// Blocks for at most `slice`. If the call has not ended by then, it goes on in the background, so that it does not
/// stall while its caller waits for the GIL.
pub fn wait_for<T: Send + 'static>(call: &mut Call<T>, slice: Duration) -> Result<Option<T>> {
    let waiting = async { tokio::time::timeout(slice, eagerly(Waiter::Caller, run_here(call))).await };
    match Engine::get()?.0.runtime.block_on(waiting) {
        Ok(ended) => ended.map(Some),
        Err(_) => call.move_to_background().map(|_| None),
    }
}

/// The caller must be on this crate's runtime.
pub async fn run_here<T: Send + 'static>(call: &mut Call<T>) -> Result<T> {
    match call.progress()? {
        Progress::Here(work) => work.await,
        Progress::Spawned(_) => call.await,
    }
}

impl<T: Send + 'static> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(self.move_to_background()?).poll(context)
    }
}
