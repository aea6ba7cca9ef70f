//! Views of an arena: its own pages, mapped so that a write goes to a private copy.
//!
//! Entering pages into a new mapping takes longer than copying them, so a mapping covers the whole arena, and is used
//! again unless something has been written to it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use rustix::mm::Advice;
use rustix::param::page_size;

use crate::fork::{CopiedOnFork, Uninherited};
use crate::mapping::{Mapping, pages_of};
use crate::{Arena, Buffer, Filling};

/// Each takes as much address space as the arena.
const MAPPINGS_MAX: usize = 32;
/// A loop that prefetches has three batches at a time.
const IDLE_MAPPINGS_MAX: usize = 4;

/// Those of one arena, in this process.
#[derive(Default)]
pub(crate) struct PrivateMappings {
    idle: Vec<Mapping>,
    count: usize,
}

/// Makes the views of one read. It has a mapping to itself, until it and they are all dropped.
pub struct Viewer {
    borrowed: Arc<Borrowed>,
    viewed: Vec<Range<usize>>,
}

struct Borrowed {
    mapping: Option<Mapping>,
    has_copies: AtomicBool,
    lender: Uninherited<Weak<Mutex<PrivateMappings>>>,
}

struct View<K> {
    /// Nothing would keep the arena's bytes as they are for a child.
    pages: Uninherited<CopiedOnFork>,
    borrowed: Arc<Borrowed>,
    _keeper: Uninherited<K>,
}

impl Viewer {
    /// `None` if there are too many, or the system does not allow another.
    pub fn of(arena: &Arena) -> Option<Self> {
        let mappings = &mut *arena.private_mappings.lock().unwrap();
        let mapping = match mappings.idle.pop() {
            Some(idle) => idle,
            None if mappings.count == MAPPINGS_MAX => return None,
            None => {
                let mapping = Mapping::copy_on_write(arena.file(), arena.len()).ok()?;
                // Before Linux 5.14, there would be no way to give a forked child its own copy.
                mapping.advise(0..0, Advice::LinuxPopulateWrite).ok()?;
                mappings.count += 1;
                mapping
            }
        };
        _ = mapping.advise(0..mapping.len(), Advice::LinuxDoFork);
        let lender = Uninherited::new(Arc::downgrade(&arena.private_mappings));
        let borrowed = Arc::new(Borrowed { mapping: Some(mapping), has_copies: false.into(), lender });
        Some(Self { borrowed, viewed: Vec::new() })
    }

    /// `None` if the extent overlaps an earlier one, since a write to either would show in both, or if the mapping is spoilt.
    ///
    /// No process may write to the extent while `keeper` lives, and nobody to a view before the viewer's last is made.
    pub fn view(&mut self, extent: Range<u64>, keeper: impl Send + Sync + 'static) -> Option<Buffer> {
        let (mapping, range) = (self.borrowed.mapping.as_ref()?, extent.start as usize..extent.end as usize);
        let overlaps = |other: &Range<usize>| other.start < range.end && range.start < other.end;
        if range.is_empty() || range.end > mapping.len() || self.viewed.iter().any(overlaps) {
            return None;
        }
        let start = NonNull::new(mapping.start().wrapping_add(range.start))?;
        // Not only a view's user can have caused a copy, which would now be stale: `mlockall` copies every page.
        if self.borrowed.look_for_copies(pages_of(start.as_ptr().addr(), range.len())) {
            return None;
        }
        self.viewed.push(range.clone());
        // SAFETY: the view ends this before it lets go of the mapping, which is a private one.
        let pages = Uninherited::new(unsafe { CopiedOnFork::new(start.as_ptr(), range.len()) });
        let view = Box::new(View { pages, borrowed: Arc::clone(&self.borrowed), _keeper: Uninherited::new(keeper) });
        // SAFETY: the view keeps the mapping alive, of which no other view has these bytes, and its keeper holds off
        // those who could change them through the arena.
        Some(unsafe { Filling::lent(start, range.len(), view) }.finish())
    }
}

impl<K> Drop for View<K> {
    fn drop(&mut self) {
        if let Some(pages) = self.pages.get_mut().map(CopiedOnFork::end) {
            self.borrowed.look_for_copies(pages);
        }
    }
}

impl Borrowed {
    /// If there are any, or may be, the mapping is not used again.
    fn look_for_copies(&self, pages: Range<usize>) -> bool {
        let has_any = has_private_pages(pages).unwrap_or(true);
        self.has_copies.fetch_or(has_any, Relaxed);
        has_any
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let Some((lender, mapping)) = self.lender.get().and_then(Weak::upgrade).zip(self.mapping.take()) else {
            return;
        };
        let mappings = &mut *lender.lock().unwrap();
        if self.has_copies.load(Relaxed) || mappings.idle.len() >= IDLE_MAPPINGS_MAX {
            mappings.count -= 1;
        } else {
            // Or a child would keep the arena alive.
            _ = mapping.advise(0..mapping.len(), Advice::LinuxDontFork);
            mappings.idle.push(mapping);
        }
    }
}

/// Whether any of the pages at these addresses has been copied.
fn has_private_pages(addresses: Range<usize>) -> io::Result<bool> {
    const IS_PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    const IS_OF_A_FILE: u64 = 1 << 61;
    let mut entries = vec![[0; 8]; addresses.len() / page_size()];
    File::open("/proc/self/pagemap")?
        .read_exact_at(entries.as_flattened_mut(), (addresses.start / page_size() * size_of::<u64>()) as u64)?;
    Ok(entries.into_iter().map(u64::from_ne_bytes).any(|it| it & IS_PRESENT_OR_SWAPPED != 0 && it & IS_OF_A_FILE == 0))
}
