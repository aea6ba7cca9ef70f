//! Works through much memory on several threads.

use std::thread;

use crate::host::core_count;

/// Starting a thread costs about as much as copying half a mebibyte.
const BYTES_PER_THREAD_MIN: usize = 4 << 20;
/// More would only compete for memory bandwidth.
const THREADS_MAX: usize = 8;

pub fn count_for(bytes: usize) -> usize {
    match bytes / BYTES_PER_THREAD_MIN {
        0 | 1 => 1,
        wanted => wanted.min(THREADS_MAX).min(core_count()),
    }
}

/// Runs `work` on up to `count` threads, of which this is one.
pub fn run(count: usize, work: impl Fn() + Sync) {
    if count == 1 {
        return work();
    }
    thread::scope(|scope| {
        for _ in 1..count {
            // Without the helper, this thread does its share.
            _ = thread::Builder::new().name("headrace-copy".into()).spawn_scoped(scope, &work);
        }
        work();
    });
}
