//! The heap of Headrace's own programs: mimalloc, since the C library is slow to free what another thread has allocated.
//!
//! A forked child uses the C library's instead. There mimalloc would take over the lists of the threads that are gone,
//! which the fork may have caught in mid-change, and could then hand out a block twice.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use mimalloc::MiMalloc;

use crate::fork::FirstTime;

/// Well within the 4 s after which mimalloc would do it by itself.
const PURGE_PERIOD: Duration = Duration::from_secs(1);

static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub struct Allocator;

/// Unlike [`is_child`](crate::fork::is_child), it counts every fork since the first allocation.
fn is_forked() -> bool {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Relaxed);
    }
    // A program first allocates before it has threads, and a Python module while it holds the GIL.
    static WATCHING: FirstTime = FirstTime::new();
    if WATCHING.is_now() {
        // SAFETY: the handler lives as long as the process, and only sets a flag.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    IS_FORKED.load(Relaxed)
}

/// Has a thread give freed pages back to the system, from now on.
///
/// Left alone, mimalloc does so only as part of a later allocation: never in an idle process, and in a busy one all at
/// once, on a thread that others may be waiting for.
pub fn keep_purging() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    let purge = || {
        loop {
            thread::sleep(PURGE_PERIOD);
            // SAFETY: any thread may call it at any time.
            unsafe { mimalloc::sys::mi_arenas_purge() };
        }
    };
    if !is_forked() && !HAS_STARTED.swap(true, Relaxed) {
        HAS_STARTED.store(thread::Builder::new().name("headrace-purge".into()).spawn(purge).is_ok(), Relaxed);
    }
}

fn is_mimallocs(block: *const u8) -> bool {
    // SAFETY: it takes any address, and only reads a table in which a live block's entry does not change.
    unsafe { mimalloc::sys::mi_any_heap_contains(block.cast()) }
}

// SAFETY: each block comes from one of two allocators, and goes back to the same or to none.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { if is_forked() { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { if is_forked() { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise. Only a forked child has blocks of both, and it leaks those that it inherited.
        unsafe {
            if !IS_FORKED.load(Relaxed) {
                MiMalloc.dealloc(block, layout);
            } else if !is_mimallocs(block) {
                System.dealloc(block, layout);
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `dealloc`. The caller vouches for the new layout, and both blocks have the bytes that are copied.
        unsafe {
            if !IS_FORKED.load(Relaxed) {
                return MiMalloc.realloc(block, layout, size);
            }
            if !is_mimallocs(block) {
                return System.realloc(block, layout, size);
            }
            let moved = System.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                block.copy_to_nonoverlapping(moved, layout.size().min(size));
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_keeps_what_it_inherited_and_allocates_elsewhere() {
        for (size, alignment) in [(8, 8), (1000, 64), (300 << 10, 4096), (80 << 20, 16)] {
            let layout = |size| Layout::from_size_align(size, alignment).unwrap();
            // SAFETY: each block is used within its layout, and freed once. The child only allocates, and then exits.
            unsafe {
                let (grown, freed) = (Allocator.alloc(layout(size)), Allocator.alloc_zeroed(layout(size)));
                assert!(is_mimallocs(grown) && is_mimallocs(freed));
                grown.add(size - 1).write(7);
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    Allocator.dealloc(freed, layout(size));
                    let moved = Allocator.realloc(grown, layout(size), 2 * size);
                    let moved = Allocator.realloc(moved, layout(2 * size), 3 * size);
                    let fresh = Allocator.alloc(layout(size));
                    let is_right = moved.add(size - 1).read() == 7 && !is_mimallocs(moved) && !is_mimallocs(fresh);
                    Allocator.dealloc(moved, layout(3 * size));
                    Allocator.dealloc(fresh, layout(size));
                    libc::_exit(i32::from(!is_right));
                }
                assert_eq!((libc::waitpid(child, &raw mut status, 0), status), (child, 0));
                [grown, freed].into_iter().for_each(|block| Allocator.dealloc(block, layout(size)));
            }
        }
    }
}
