//! What writers have needed of a unit's memory, for the thread that keeps it warm.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::Thread;

use headrace_protocol::messages::Usage;

pub fn headroom(used: u64) -> u64 {
    (used / 4).clamp(1 << 20, 32 << 20)
}

/// What writers have needed since the page warmer last looked.
#[derive(Default)]
pub struct Demand {
    pub peak: AtomicU64,
    pub page_warmer: OnceLock<Thread>,
}

impl Demand {
    pub fn note(&self, usage: &Usage) {
        self.peak.fetch_max(usage.used, Relaxed);
        if usage.resident - usage.used < headroom(usage.used) / 2 {
            self.page_warmer.get().into_iter().for_each(Thread::unpark);
        }
    }
}
