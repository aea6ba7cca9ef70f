//! Gives the untouched parts of a large write huge pages, which fault in and are mapped far faster than small ones.
//!
//! By default the kernel has none for shared memory, but from Linux 6.1 on it makes them on request.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use rustix::param::page_size;

use crate::mapping::{HUGE_PAGE_BYTES, Mapping};
use crate::{host, threads};

/// Each request waits for every core that has lately faulted, which fewer pages would not make up for.
const PAGES_MIN: usize = 4;
/// In one request, which cannot be cancelled.
const PAGES_AT_ONCE_MAX: usize = 16;

/// Where the huge pages start that lie wholly within `extent`. Any other would take memory that is not budgeted.
pub fn within(extent: Range<usize>) -> impl Iterator<Item = usize> {
    (extent.start.div_ceil(HUGE_PAGE_BYTES)..extent.end / HUGE_PAGE_BYTES).map(|index| index * HUGE_PAGE_BYTES)
}

/// Makes those of `pages` that `file` has no memory for yet, until `cancel` is set or the kernel refuses.
pub fn make(file: BorrowedFd<'_>, mapping: &Mapping, mut pages: Vec<usize>, threads: usize, cancel: &AtomicBool) {
    if pages.len() < PAGES_MIN || !host::makes_room_for_huge_pages() {
        return;
    }
    pages.retain(|&page| is_hole(file, page..page + HUGE_PAGE_BYTES));
    if pages.len() < PAGES_MIN {
        return;
    }
    let shares = pages.len().div_ceil(threads * PAGES_AT_ONCE_MAX) * threads;
    let share = |index| &pages[index * pages.len() / shares..(index + 1) * pages.len() / shares];
    let next = AtomicUsize::new(0);
    threads::run(threads, || {
        let claim = || Some(next.fetch_add(1, Relaxed)).filter(|&index| index < shares && !cancel.load(Relaxed));
        let mut runs = std::iter::from_fn(claim).flat_map(|it| share(it).chunk_by(|a, b| a + HUGE_PAGE_BYTES == *b));
        _ = runs.try_for_each(|run| {
            // The kernel only replaces pages that are there.
            run.iter().for_each(|&page| mapping.populate(page..page + page_size()));
            mapping.collapse(run[0]..run[0] + run.len() * HUGE_PAGE_BYTES)
        });
    });
}

fn is_hole(file: BorrowedFd<'_>, range: Range<usize>) -> bool {
    match seek(file, SeekFrom::Data(range.start as u64)) {
        Ok(data) => data >= range.end as u64,
        Err(cause) => cause == Errno::NXIO,
    }
}
