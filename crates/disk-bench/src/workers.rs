use std::path::{Path, PathBuf};
use std::sync::RwLock;
use std::time::{Duration, Instant};
use std::{io, thread};

use headrace_disk::{Access, Engine, Progress, Settings};
use headrace_memory::host;
use headrace_protocol::{Error, ErrorKind, Result, ensure, error, size};

use crate::worker::Worker;

pub const WORKERS_MAX: usize = 256;

/// Times summed over rounds.
#[derive(Default)]
pub struct Timing {
    pub bytes: u64,
    by_worker: Vec<Duration>,
    /// From the start of each round to the end of its slowest worker.
    pub end_to_end: Duration,
}

impl Timing {
    pub fn slowest_worker(&self) -> Duration {
        self.by_worker.iter().copied().max().unwrap_or_default()
    }

    /// In GiB a second. Zero if nothing was timed.
    pub fn speed(&self, time: Duration) -> f64 {
        if self.bytes == 0 { 0.0 } else { self.bytes as f64 / f64::from(1 << 30) / time.as_secs_f64() }
    }
}

/// Workers that transfer at the same time, each on a thread and an engine of its own.
pub struct Workers {
    all: Vec<Worker>,
    engines: Vec<Engine>,
    bytes_each: u64,
}

impl Workers {
    /// One worker for each folder.
    pub fn new(
        folders: &[PathBuf],
        bytes_each: u64,
        is_unpinned: bool,
        settings: Settings,
        progress: &Progress,
    ) -> Result<Self> {
        let count = folders.len();
        ensure!(count <= WORKERS_MAX, InvalidInput, "{count} workers are more than the limit of {WORKERS_MAX}");
        ensure!(bytes_each > 0, InvalidInput, "--io-size must be at least one byte");
        let limit = host::memory_limit();
        ensure!(
            bytes_each.saturating_mul(count as u64) <= limit,
            InvalidInput,
            "{count} x {} of buffers do not fit in {} of memory",
            size::display(bytes_each),
            size::display(limit)
        );
        let mut workers = Self { all: Vec::new(), engines: start_engines(count, settings)?, bytes_each };
        for (index, folder) in folders.iter().enumerate() {
            let worker = Worker::new(index, folder, bytes_each as usize, is_unpinned, progress);
            workers.all.push(worker.map_err(|cause| failure(folder, &cause))?);
        }
        Ok(workers)
    }

    pub fn configure(&mut self, settings: Settings) -> Result<()> {
        self.engines = start_engines(self.all.len(), settings)?;
        Ok(())
    }

    pub fn uring_refusal(&self) -> Option<&str> {
        self.engines.iter().find_map(Engine::uring_refusal)
    }

    pub fn direct_refusal(&self) -> Option<&str> {
        self.all.iter().find_map(|worker| worker.file.direct_refusal())
    }

    /// Figures from a fallback say little about the drive.
    pub fn warn_of_fallbacks(&self) {
        if let Some(refusal) = self.uring_refusal() {
            eprintln!("headrace: measuring threads in place of io_uring: {refusal}");
        }
        if let Some(refusal) = self.direct_refusal() {
            eprintln!("headrace: measuring the page cache in place of O_DIRECT: {refusal}");
        }
    }

    /// Untimed work between rounds.
    pub fn for_each(&mut self, mut action: impl FnMut(&mut Worker) -> io::Result<()>) -> Result<()> {
        self.all.iter_mut().try_for_each(|worker| action(worker).map_err(|cause| failure(&worker.folder, &cause)))
    }

    /// Every worker makes one transfer, and all start together.
    pub fn round(&mut self, access: Access, timing: &mut Timing) -> Result<()> {
        // Unlike a `Barrier`, this lets the others go if a thread cannot be started.
        let barrier = &RwLock::new(());
        let times = thread::scope(|scope| {
            let closed = barrier.write();
            let threads = self.all.iter_mut().zip(&mut self.engines).map(|(worker, engine)| {
                thread::Builder::new().spawn_scoped(scope, move || {
                    drop(barrier.read());
                    worker.transfer(engine, access).map_err(|cause| failure(&worker.folder, &cause))
                })
            });
            let threads = threads.collect::<io::Result<Vec<_>>>()?;
            let started = Instant::now();
            drop(closed);
            let times = threads.into_iter().map(|thread| thread.join().expect("a worker does not panic"));
            let times = times.collect::<Result<Vec<_>>>();
            timing.end_to_end += started.elapsed();
            times
        })?;
        timing.bytes += self.bytes_each * times.len() as u64;
        timing.by_worker.resize(times.len(), Duration::ZERO);
        timing.by_worker.iter_mut().zip(times).for_each(|(sum, time)| *sum += time);
        Ok(())
    }
}

fn start_engines(count: usize, settings: Settings) -> Result<Vec<Engine>> {
    (0..count).map(|_| Engine::new(settings).map_err(|cause| error!(InvalidInput, "{cause}"))).collect()
}

fn failure(folder: &Path, cause: &io::Error) -> Error {
    let kind = if cause.kind() == io::ErrorKind::InvalidData { ErrorKind::CorruptData } else { ErrorKind::Unavailable };
    Error::new(kind, format!("in {folder:?}: {cause}"))
}
