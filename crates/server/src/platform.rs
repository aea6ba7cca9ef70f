//! What a server needs of its machine, apart from sockets. A simulation has its own.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use headrace_journal::{Files, LocalFiles};
use headrace_ledger::STEP_READS;
use headrace_memory::host::core_count;
use headrace_protocol::{Error, error};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::disk::segment::{Device, DirectIo};

/// A thread that is stuck in a hung disk for longer is left behind.
const STOP_TIME_MAX: Duration = Duration::from_secs(30);

pub type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

pub trait Platform: Send + Sync {
    fn files(&self) -> Arc<dyn Files>;
    fn device(&self) -> io::Result<Box<dyn Device>>;
    /// It lasts until the server has stopped.
    fn runtime(&self, name: &str, threads: usize) -> io::Result<Handle>;
    /// For work that blocks on files. It has to end by itself once the server stops.
    fn spawn(&self, name: &str, work: Work) -> io::Result<()>;
    /// How long to let others run around each piece of such work, where that has no thread of its own.
    fn lag(&self) -> Option<Duration> {
        None
    }
    /// Whether to act as if another thread had the ledger, where there are no other threads.
    fn feigns_contention(&self) -> bool {
        false
    }
    fn scale(&self) -> Scale {
        Scale {
            restated_bytes: 128 << 10,
            compacted_bytes_min: 256 << 10,
            waste_bytes_min: 512 << 10,
            step_reads: STEP_READS,
            socket_threads_max: (core_count() / 3).clamp(2, 8),
        }
    }
}

/// Sizes that a simulation shrinks, so that a short run has compactions and steps too.
#[derive(Clone, Copy)]
pub struct Scale {
    /// How much of a compaction goes into one entry. Requests wait while that is put together.
    pub restated_bytes: usize,
    /// A shorter journal is not worth compacting.
    pub compacted_bytes_min: u64,
    /// Less waste in a unit's segments is left alone.
    pub waste_bytes_min: u64,
    /// How many rows the ledger reads before it serves others again.
    pub step_reads: usize,
    /// Of the controller.
    pub socket_threads_max: usize,
}

pub fn crashed() -> Error {
    error!(Unavailable, "the server stopped on an internal error")
}

/// For work that was [spawned](Platform::spawn).
pub async fn on_disk<T>(platform: &dyn Platform, work: impl FnOnce() -> T) -> T {
    let lag = || futures_util::future::OptionFuture::from(platform.lag().map(tokio::time::sleep));
    lag().await;
    let outcome = work();
    lag().await;
    outcome
}

#[derive(Default)]
pub struct ThisMachine {
    runtimes: Mutex<Vec<Runtime>>,
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl ThisMachine {
    /// Not to be called from within a runtime.
    pub fn wind_down(&self) {
        drop(std::mem::take(&mut *self.runtimes.lock().unwrap()));
        let (threads, started) = (std::mem::take(&mut *self.threads.lock().unwrap()), Instant::now());
        while !threads.iter().all(thread::JoinHandle::is_finished) && started.elapsed() < STOP_TIME_MAX {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Platform for ThisMachine {
    fn files(&self) -> Arc<dyn Files> {
        Arc::new(LocalFiles)
    }

    fn device(&self) -> io::Result<Box<dyn Device>> {
        Ok(Box::new(DirectIo::new()?))
    }

    fn runtime(&self, name: &str, threads: usize) -> io::Result<Handle> {
        let runtime = Builder::new_multi_thread().worker_threads(threads).thread_name(name).enable_all().build()?;
        let handle = runtime.handle().clone();
        self.runtimes.lock().unwrap().push(runtime);
        Ok(handle)
    }

    fn spawn(&self, name: &str, work: Work) -> io::Result<()> {
        let run = || Builder::new_current_thread().enable_time().build().expect("it opens nothing").block_on(work);
        self.threads.lock().unwrap().push(thread::Builder::new().name(name.into()).spawn(run)?);
        Ok(())
    }
}
