//! Keeps a unit's resident memory a little above what has lately been needed.
//!
//! Touching a page for the first time costs ten times as much as filling it, so the page warmer does that ahead of the
//! writers, on a thread of its own, and gives pages back only after they have gone unneeded for a while.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use headrace_memory::{BLOCK_BYTES, host};
use headrace_protocol::messages::Usage;

use crate::demand::headroom;
use crate::unit::Unit;

const PERIOD: Duration = Duration::from_millis(500);
/// Requests wait while pages are discarded, so it is done in steps of this size.
const STEP_BYTES: u64 = 4 << 20;

/// Stops the page warmer when dropped.
pub struct PageWarmer {
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl PageWarmer {
    pub fn start(unit: &Arc<Unit>, keep_warm: Duration) -> io::Result<Self> {
        let is_stopping = Arc::<AtomicBool>::default();
        let mut rounds = Rounds { unit: Arc::clone(unit), keep_warm, needs: VecDeque::new() };
        let stop = Arc::clone(&is_stopping);
        let thread = thread::Builder::new().name("headrace-warmer".into()).spawn(move || {
            while !stop.load(Relaxed) {
                rounds.make_one();
                thread::park_timeout(PERIOD);
            }
        })?;
        unit.demand.page_warmer.get_or_init(|| thread.thread().clone());
        Ok(Self { is_stopping, thread: Some(thread) })
    }
}

impl Drop for PageWarmer {
    fn drop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

struct Rounds {
    unit: Arc<Unit>,
    keep_warm: Duration,
    /// When how many bytes were needed. Later entries are smaller, so the first is the largest.
    needs: VecDeque<(Instant, u64)>,
}

impl Rounds {
    fn make_one(&mut self) {
        let (peak, usage) = (self.unit.demand.peak.swap(0, Relaxed), self.usage());
        let ahead = if peak == 0 { 0 } else { peak + headroom(peak) };
        let needed = ahead.max(usage.used);
        self.needs.retain(|&(when, bytes)| bytes > needed && when.elapsed() < self.keep_warm);
        self.needs.push_back((Instant::now(), needed));

        let has_work = ahead > usage.resident || usage.resident - usage.used >= BLOCK_BYTES;
        if has_work && host::is_short_of_memory() {
            self.needs.clear();
        } else {
            self.warm_up_to(ahead);
        }
        self.cool_down_to(self.needs.front().map_or(0, |&(_, bytes)| bytes), usage.used);
    }

    fn usage(&self) -> Usage {
        self.unit.change(|state| state.store.usage())
    }

    fn warm_up_to(&self, resident: u64) {
        let next_step = || {
            self.unit.change(|state| {
                let lacking = resident.checked_sub(state.store.usage().resident).filter(|&lacking| lacking > 0)?;
                state.store.warm_up(lacking.min(STEP_BYTES))
            })
        };
        std::iter::from_fn(next_step).for_each(|range| self.unit.arena.fault_in(range));
    }

    fn cool_down_to(&self, resident: u64, used: u64) {
        let (arena, mut kept) = (&self.unit.arena, Vec::new());
        let mut step = || {
            self.unit.change(|state| {
                let usage = state.store.usage();
                // A writer that came meanwhile has changed what is needed.
                let is_quiet = usage.used <= used && self.unit.demand.peak.load(Relaxed) == 0;
                let excess = usage.resident.checked_sub(resident).filter(|_| is_quiet)? / BLOCK_BYTES * BLOCK_BYTES;
                let range = (excess > 0).then(|| state.store.cool_down(excess.min(STEP_BYTES)))??;
                state.page_epoch += 1;
                arena.observe_page_epoch(state.page_epoch);
                arena.discard(range.clone()).inspect_err(|cause| tracing::warn!("cannot free memory: {cause}")).ok()?;
                kept.extend(arena.has_pages(range.clone()).then_some(range));
                Some(())
            })
        };
        while step().is_some() {
            thread::yield_now();
        }
        // For the next round. In this one, they would have been chosen again and again.
        kept.into_iter().for_each(|range| self.unit.change(|state| state.store.rewarm(range)));
    }
}
