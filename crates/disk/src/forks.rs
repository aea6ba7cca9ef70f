//! Notices forks. One can move the parent's memory off the pages that a direct read is filling: see `open(2)`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

static BEGUN: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);

extern "C" fn before_fork() {
    BEGUN.fetch_add(1, SeqCst);
}

extern "C" fn in_parent() {
    ENDED.fetch_add(1, SeqCst);
}

extern "C" fn in_child() {
    ENDED.store(BEGUN.load(SeqCst), SeqCst);
}

/// A point in time.
pub struct ForkMark(u64);

impl ForkMark {
    pub fn now() -> Self {
        // Not a `Once`: a child that inherited one in mid-call would wait for ever.
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        if !IS_WATCHING.load(SeqCst) && !IS_WATCHING.swap(true, SeqCst) {
            // SAFETY: the handlers live as long as the process, and touch only atomics.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
        Self(ENDED.load(SeqCst))
    }

    /// Whether a fork was under way then, or has begun since.
    pub fn has_forked(&self) -> bool {
        BEGUN.load(SeqCst) != self.0
    }
}
