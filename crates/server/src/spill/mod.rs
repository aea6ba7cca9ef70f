//! The disk tier: threads that carry out the store's jobs on segment files.

mod folder;
mod owner;
pub mod segment;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use headrace_protocol::{Result, error};
use headrace_store::Job;

pub use self::folder::Folders;
use self::segment::SegmentIo;
use crate::unit::Unit;

const STOP_TIME_MAX: Duration = Duration::from_secs(30);

/// Each has a buffer, and waits for its own I/O, so several keep a disk busy while they checksum and copy.
fn worker_count(folders: usize) -> usize {
    (2 + 2 * folders).min(8)
}

/// Stops the workers when dropped. The last of them removes the files.
pub struct Workers {
    unit: Arc<Unit>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(unit: &Arc<Unit>, folders: Folders) -> Result<Self> {
        let (folders, mut workers) = (Arc::new(folders), Self { unit: Arc::clone(unit), threads: Vec::new() });
        for index in 0..worker_count(folders.paths().len()) {
            let io = SegmentIo::new().map_err(|cause| error!(Unavailable, "cannot start disk I/O: {cause}"))?;
            let (unit, folders) = (Arc::clone(unit), Arc::clone(&folders));
            let thread = thread::Builder::new().name("headrace-disk".into());
            workers.threads.push(thread.spawn(move || work(&unit, &folders, io, index % 2 == 0))?);
        }
        Ok(workers)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.unit.dismiss_workers();
        // One that is stuck in a hung disk is left behind.
        let started = Instant::now();
        while !self.threads.iter().all(JoinHandle::is_finished) && started.elapsed() < STOP_TIME_MAX {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn work(unit: &Unit, folders: &Folders, mut io: SegmentIo, prefers_loads: bool) {
    while let Some(job) = unit.await_job(prefers_loads) {
        match job {
            Job::Spill(spill) => {
                let folder = &folders.paths()[spill.place.segment.folder];
                let written = without_panic(|| io.write(folders.paths(), &unit.arena, &spill));
                let checksums = written.map_err(|cause| format!("cannot spill to {folder:?}: {cause}"));
                let failure = checksums.as_ref().err().cloned();
                if unit.change(|state| state.store.finish_spill(spill, checksums)) {
                    match failure {
                        Some(failure) => tracing::warn!("{failure}; the cells stay in memory"),
                        None => tracing::info!("spilling to {folder:?} works again"),
                    }
                }
            }
            Job::Load(load) => {
                let outcome = without_panic(|| io.read(folders.paths(), &unit.arena, &load.reads));
                let outcome = outcome.map_err(|cause| error!(Unavailable, "cannot read spilled cells: {cause}"));
                unit.change(|state| state.store.finish_load(load, outcome));
            }
            Job::Cleanup(cleanup) => {
                let outcome = segment::clean(folders.paths(), &cleanup);
                // Holes that cannot be punched go with their file. Nothing makes up for a file that stays.
                if let Err(cause) = &outcome
                    && cleanup.holes.is_none()
                    && cause.kind() != io::ErrorKind::NotFound
                {
                    let folder = &folders.paths()[cleanup.segment.folder];
                    tracing::warn!("cannot remove a file from {folder:?}: {cause}; it no longer counts as held");
                }
                unit.change(|state| state.store.finish_cleanup(cleanup, outcome.is_ok()));
            }
        }
    }
}

/// A job that was never handed back would keep its memory, and its client waiting.
fn without_panic<T>(job: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| Err(io::Error::other("an internal error")))
}
