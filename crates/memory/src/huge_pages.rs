//! Gives the untouched parts of a large write huge pages, which fault in and are mapped far faster than small ones.
//!
//! By default the kernel has none for shared memory, but from Linux 6.1 on it makes them on request.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rustix::param::page_size;

use crate::mapping::{HUGE_PAGE_BYTES, Mapping};
use crate::{host, threads};

/// Each request waits for every core that has lately faulted, which fewer pages would not make up for.
const PAGES_MIN: usize = 4;
/// In one request, which cannot be cancelled.
const PAGES_AT_ONCE_MAX: usize = 16;
/// Where memory is fragmented, each request may have the kernel compact it in vain.
const PAUSE_PAGES: usize = 512;

/// Where the huge pages start that lie wholly within `extent`. Any other would take memory that is not budgeted.
pub fn within(extent: Range<usize>) -> impl Iterator<Item = usize> {
    (extent.start.div_ceil(HUGE_PAGE_BYTES)..extent.end / HUGE_PAGE_BYTES).map(|index| index * HUGE_PAGE_BYTES)
}

#[derive(Default)]
pub struct HugePages {
    /// How many more to do without, after a refusal.
    pause: AtomicUsize,
}

impl HugePages {
    /// Makes those that start at `pages`, until `cancel` is set or the kernel refuses.
    pub fn make(&self, mapping: &Mapping, pages: &[usize], threads: usize, cancel: &AtomicBool) {
        let pass_over = |pause: usize| (pause > 0).then(|| pause.saturating_sub(pages.len()));
        if pages.len() < PAGES_MIN
            || !host::makes_room_for_huge_pages()
            || self.pause.fetch_update(Relaxed, Relaxed, pass_over).is_ok()
        {
            return;
        }
        let shares = pages.len().div_ceil(threads * PAGES_AT_ONCE_MAX) * threads;
        let share = |index| &pages[index * pages.len() / shares..(index + 1) * pages.len() / shares];
        let next = AtomicUsize::new(0);
        threads::run(threads, || {
            std::iter::from_fn(|| Some(next.fetch_add(1, Relaxed)).filter(|&index| index < shares))
                .flat_map(|index| share(index).chunk_by(|page, next| page + HUGE_PAGE_BYTES == *next))
                .take_while(|_| !cancel.load(Relaxed) && self.pause.load(Relaxed) == 0)
                .for_each(|run| self.make_run(mapping, run));
        });
    }

    fn make_run(&self, mapping: &Mapping, pages: &[usize]) {
        // The kernel only replaces pages that are there.
        pages.iter().for_each(|&page| mapping.populate(page..page + page_size()));
        let outcome = mapping.collapse(pages[0]..pages[0] + pages.len() * HUGE_PAGE_BYTES);
        // A page that was busy says nothing of the next.
        if outcome.is_err_and(|cause| cause.kind() != ErrorKind::WouldBlock) {
            self.pause.store(PAUSE_PAGES, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::mm::Advice;

    use super::*;

    #[test]
    fn a_refusal_is_remembered_for_a_while() {
        let (huge_pages, length) = (HugePages::default(), PAUSE_PAGES / 2 * HUGE_PAGE_BYTES);
        let (mapping, pages) = (Mapping::private(length).unwrap(), Vec::from_iter(within(0..length)));
        _ = mapping.advise(0..length, Advice::LinuxNoHugepage);
        let pauses = [(); 4].map(|()| {
            huge_pages.make(&mapping, &pages, 1, &false.into());
            huge_pages.pause.load(Relaxed)
        });
        let is_asked = host::makes_room_for_huge_pages();
        assert_eq!(pauses, if is_asked { [PAUSE_PAGES, PAUSE_PAGES / 2, 0, PAUSE_PAGES] } else { [0; 4] });
    }
}
