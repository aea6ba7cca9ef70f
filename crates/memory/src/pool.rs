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
const IDLE_SHARE: usize = 4;
/// Past one part in this many, the kernel may take their pages whenever it needs some.
const FIRM_SHARE: usize = 16;

static POOL: PerProcess<Mutex<Pool>> = PerProcess::new();

struct Pool {
    /// Oldest first.
    idle: Vec<(Mapping, Instant)>,
    memory_limit: usize,
}

impl Default for Pool {
    fn default() -> Self {
        Self { idle: Vec::new(), memory_limit: host::memory_limit() as usize }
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
    POOL.get().lock().unwrap().keep(mapping);
}

impl Pool {
    fn keep(&mut self, mapping: Mapping) {
        let (idle_bytes, idle_bytes_max) =
            (self.idle.iter().map(|(idle, _)| idle.len()), self.memory_limit / IDLE_SHARE);
        let is_firm = idle_bytes.sum::<usize>() + mapping.len() <= self.memory_limit / FIRM_SHARE;
        if mapping.len() > idle_bytes_max || !is_firm && mapping.offer_pages().is_err() {
            return;
        }
        self.idle.push((mapping, Instant::now()));
        let mut bytes = 0;
        let kept = self.idle.iter().rev().take(IDLE_COUNT_MAX).take_while(|(idle, _)| {
            bytes += idle.len();
            bytes <= idle_bytes_max
        });
        let excess = self.idle.len() - kept.count();
        self.idle.drain(..excess);
    }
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

#[cfg(test)]
mod tests {
    use rustix::mm::Advice;

    use super::*;

    #[test]
    fn the_kernel_may_take_only_what_is_past_the_firm_share() {
        const LENGTH: usize = 1 << 20;
        let mut pool = Pool { idle: Vec::new(), memory_limit: FIRM_SHARE * LENGTH };
        let mut keep_and_reclaim = || {
            let mapping = Mapping::private(LENGTH).unwrap();
            let start = mapping.start();
            // SAFETY: the mapping is that long.
            unsafe { start.write_bytes(1, LENGTH) };
            pool.keep(mapping);
            pool.idle.last().unwrap().0.advise(0..LENGTH, Advice::LinuxPageOut).unwrap();
            // SAFETY: the pool still has the mapping.
            ((0..LENGTH).step_by(4096).all(|offset| unsafe { start.add(offset).read_volatile() } == 1), pool.idle.len())
        };
        let outcomes = [(); 5].map(|()| keep_and_reclaim());
        assert_eq!(outcomes, [(true, 1), (false, 2), (false, 3), (false, 4), (false, 4)]);
    }
}
