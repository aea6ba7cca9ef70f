//! Threads that carry the parts of a large TCP transfer side by side, since one moves only a few gigabytes a second.

use std::cell::Cell;
use std::io;
use std::sync::Mutex;

use futures_util::future::try_join_all;
use headrace_memory::fork::PerProcess;
use headrace_memory::host::core_count;
use headrace_net::simulated;
use headrace_protocol::{Result, error};
use tokio::runtime::{Builder, Handle, Runtime};

use super::Task;

const LANES_MAX: usize = 8;
/// Less is not worth waking a thread for.
const PART_BYTES_MIN: u64 = 4 << 20;

static RUNTIME: PerProcess<Mutex<Option<Runtime>>> = PerProcess::new();

thread_local! {
    static IS_LANE: Cell<bool> = const { Cell::new(false) };
}

fn count() -> usize {
    core_count().min(LANES_MAX)
}

/// How long the parts of a transfer should be. `None` if it is better left whole.
pub fn part_bytes(length: u64) -> Option<u64> {
    let parts = (length / PART_BYTES_MIN).min(count() as u64);
    (parts > 1 && !simulated::is_active()).then(|| length.div_ceil(parts))
}

/// Whether this thread is one of them.
pub fn is_current() -> bool {
    IS_LANE.get()
}

/// The first failure cancels the rest.
pub async fn run_all<T: Send + 'static>(
    parts: Vec<impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    let runtime = runtime()?;
    let tasks = Vec::from_iter(parts.into_iter().map(|part| Task(runtime.spawn(part))));
    let finish = |mut task: Task<Result<T>>| async move {
        (&mut task.0).await.map_err(|cause| error!(Unavailable, "a transfer failed: {cause}"))?
    };
    try_join_all(tasks.into_iter().map(finish)).await
}

/// It is started by the first such transfer.
fn runtime() -> io::Result<Handle> {
    let slot = &mut *RUNTIME.get().lock().unwrap();
    let start = || {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(count()).thread_name("headrace-lane").on_thread_start(|| IS_LANE.set(true));
        builder.enable_all().build()
    };
    let runtime = slot.take().map_or_else(start, Ok)?;
    Ok(slot.insert(runtime).handle().clone())
}
