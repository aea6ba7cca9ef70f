//! Keeps the memory of dropped results for the next read, since faulting in new pages costs more than the copy.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::fork::PerProcess;
use crate::host;
use crate::mapping::{HUGE_PAGE_BYTES, Mapping};

/// Training steps are minutes apart.
const IDLE_TIME_MAX: Duration = Duration::from_secs(15 * 60);
/// Bounds the search, and the number of mappings.
const IDLE_COUNT_MAX: usize = 256;
/// Idle buffers take at most one part in this many of the process's memory limit.
const IDLE_SHARE: u64 = 16;

static POOL: PerProcess<Mutex<Pool>> = PerProcess::new();

struct Pool {
    /// Oldest first.
    idle: Vec<(Mapping, Instant)>,
    idle_bytes_max: usize,
}

impl Default for Pool {
    fn default() -> Self {
        Self { idle: Vec::new(), idle_bytes_max: (host::memory_limit() / IDLE_SHARE) as usize }
    }
}

/// A mapping of at least `length` bytes, and at most about twice that.
pub fn acquire(length: usize) -> io::Result<Mapping> {
    let mut pool = POOL.get().lock().unwrap();
    // The latest is the likeliest to be in the processor's cache.
    if let Some(index) = pool.idle.iter().rposition(|(idle, _)| idle.len() >= length && idle.len() / 2 <= length) {
        return Ok(pool.idle.remove(index).0);
    }
    drop(pool);
    // Rounded up, so that the next batch fits although it is a little larger.
    let step =
        if length >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES.max(1 << (length.ilog2() - 3)) } else { 1 << length.ilog2() };
    Mapping::on_huge_pages(length.checked_next_multiple_of(step).ok_or(io::ErrorKind::OutOfMemory)?)
}

pub fn release(mapping: Mapping) {
    let mut pool = POOL.get().lock().unwrap();
    if mapping.len() > pool.idle_bytes_max {
        return;
    }
    pool.idle.push((mapping, Instant::now()));
    let mut bytes = 0;
    let kept = pool.idle.iter().rev().take(IDLE_COUNT_MAX).take_while(|(idle, _)| {
        bytes += idle.len();
        bytes <= pool.idle_bytes_max
    });
    let excess = pool.idle.len() - kept.count();
    pool.idle.drain(..excess);
}

/// Unmaps the buffers that have been idle for long, or all of them if the host is short of memory.
pub fn release_idle_buffers() {
    let pool = POOL.get();
    if pool.lock().unwrap().idle.is_empty() {
        return;
    }
    let idle_time_max = if host::is_short_of_memory() { Duration::ZERO } else { IDLE_TIME_MAX };
    pool.lock().unwrap().idle.retain(|(_, since)| since.elapsed() < idle_time_max);
}
