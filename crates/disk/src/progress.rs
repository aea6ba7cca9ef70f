//! Tells a slow disk from a stuck one. A thread that is stuck in the kernel cannot say so, so another has to watch.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::io::Errno;

/// What transfers share with their watcher. Its clones are the same one.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    steps: AtomicU64,
    is_abandoned: AtomicBool,
}

impl Progress {
    pub fn note(&self) {
        self.0.steps.fetch_add(1, Relaxed);
    }

    /// Makes the transfers fail at their next step. Going on after a long stall could overwrite newer data.
    pub fn abandon(&self) {
        self.0.is_abandoned.store(true, Relaxed);
    }

    /// Ends a step, unless there is to be no other.
    pub(crate) fn step(&self) -> io::Result<()> {
        self.note();
        if self.0.is_abandoned.load(Relaxed) { Err(Errno::CANCELED.into()) } else { Ok(()) }
    }
}

/// How long there has been no progress. It counts waits in place of reading a clock, so that a process which was
/// stopped and continued does not blame the disk.
pub struct Silence {
    progress: Progress,
    seen: u64,
    length: Duration,
}

impl Silence {
    pub fn new(progress: &Progress) -> Self {
        Self { progress: progress.clone(), seen: progress.0.steps.load(Relaxed), length: Duration::ZERO }
    }

    /// Its length after one more wait.
    pub fn after(&mut self, wait: Duration) -> Duration {
        let count = self.progress.0.steps.load(Relaxed);
        self.length =
            if std::mem::replace(&mut self.seen, count) == count { self.length + wait } else { Duration::ZERO };
        self.length
    }
}
