//! Views of an arena: its own pages, mapped so that a write goes to a private copy.
//!
//! Entering pages into a new mapping takes longer than copying them, so a mapping covers the whole arena, and is used
//! again unless it has such a copy.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};
use std::{io, thread};

use rustix::mm::Advice;
use rustix::param::page_size;

use crate::fork::{CopiedOnFork, Uninherited};
use crate::mapping::{Mapping, pages_of};
use crate::{Arena, Buffer, Filling};

/// Each takes as much address space as the arena.
const MAPPINGS_MAX: usize = 32;
/// A loop that prefetches has three batches at a time.
const IDLE_MAPPINGS_MAX: usize = 4;
/// To look for copies among more takes longer than to start a thread that does it.
const INLINE_CHECK_BYTES_MAX: usize = 16 << 20;

/// Those of one arena, in this process.
#[derive(Default)]
pub(crate) struct PrivateMappings {
    idle: Vec<Mapping>,
    count: usize,
}

/// Makes the views of one read. It has a mapping to itself, until it and they are all dropped.
pub struct Viewer(Arc<Borrowed>);

struct Borrowed {
    /// `None` once it is on its way back.
    mapping: Option<Mapping>,
    viewed: Mutex<Vec<Range<usize>>>,
    lender: Uninherited<Weak<Mutex<PrivateMappings>>>,
}

/// A mapping whose views have ended. It is checked, and goes back, when this is dropped.
struct Returning {
    mapping: Option<Mapping>,
    viewed: Vec<Range<usize>>,
    lender: Weak<Mutex<PrivateMappings>>,
}

struct View<K> {
    /// Nothing would keep the arena's bytes as they are for a child.
    _pages: Uninherited<CopiedOnFork>,
    _borrowed: Arc<Borrowed>,
    _keeper: Uninherited<K>,
}

impl PrivateMappings {
    fn lend(&mut self, arena: &Arena) -> Option<Mapping> {
        while let Some(idle) = self.idle.pop() {
            // `mlockall` copies every page, from the first on, and those copies would now be stale.
            if !may_have_copies(&idle, &(0..1)) {
                return Some(idle);
            }
            self.count -= 1;
        }
        let mapping = (self.count < MAPPINGS_MAX).then(|| Mapping::copy_on_write(arena.file(), arena.len()))?.ok()?;
        // Before Linux 5.14, there would be no way to give a forked child its own copy.
        mapping.advise(0..0, Advice::LinuxPopulateWrite).ok()?;
        // Where that cannot be found out, each mapping would serve only once.
        (!may_have_copies(&mapping, &(0..1))).then_some(mapping).inspect(|_| self.count += 1)
    }
}

impl Viewer {
    /// `None` if there are too many, or the system does not allow another.
    pub fn of(arena: &Arena) -> Option<Self> {
        let mapping = arena.private_mappings.lock().unwrap().lend(arena)?;
        let is_inherited = mapping.advise(0..mapping.len(), Advice::LinuxDoFork).is_ok();
        let lender = Uninherited::new(Arc::downgrade(&arena.private_mappings));
        let borrowed = Borrowed { mapping: Some(mapping), viewed: Mutex::default(), lender };
        is_inherited.then(|| Self(Arc::new(borrowed)))
    }

    /// `None` if the extent overlaps an earlier one, since a write to either would show in both.
    ///
    /// No process may write to the extent from before the viewer was made until `keeper` is dropped.
    pub fn view(&mut self, extent: Range<u64>, keeper: impl Send + Sync + 'static) -> Option<Buffer> {
        let (mapping, range) = (self.0.mapping.as_ref()?, extent.start as usize..extent.end as usize);
        let viewed = &mut *self.0.viewed.lock().unwrap();
        let overlaps = |other: &Range<usize>| other.start < range.end && range.start < other.end;
        if range.is_empty() || range.end > mapping.len() || viewed.iter().any(overlaps) {
            return None;
        }
        viewed.push(range.clone());
        let start = NonNull::new(mapping.start().wrapping_add(range.start))?;
        // SAFETY: the view drops this before the mapping, which is a private one, and no other view has these bytes.
        let _pages = Uninherited::new(unsafe { CopiedOnFork::new(start.as_ptr(), range.len()) });
        let view = Box::new(View { _pages, _borrowed: Arc::clone(&self.0), _keeper: Uninherited::new(keeper) });
        // SAFETY: the view keeps the mapping alive, and its keeper holds off those who could change the bytes through
        // the arena.
        Some(unsafe { Filling::lent(start, range.len(), view) }.finish())
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let Some((lender, mapping)) = self.lender.get().cloned().zip(self.mapping.take()) else { return };
        // Or a child would keep the arena alive.
        _ = mapping.advise(0..mapping.len(), Advice::LinuxDontFork);
        let viewed = std::mem::take(&mut *self.viewed.lock().unwrap());
        let returning = Returning { mapping: Some(mapping), viewed, lender };
        if returning.viewed.iter().map(Range::len).sum::<usize>() > INLINE_CHECK_BYTES_MAX {
            // Without the thread, it is dropped here.
            _ = thread::Builder::new().name("headrace-copy".into()).spawn(|| drop(returning));
        }
    }
}

impl Drop for Returning {
    fn drop(&mut self) {
        let clean = self.mapping.take().filter(|it| !self.viewed.iter().any(|range| may_have_copies(it, range)));
        let Some(lender) = self.lender.upgrade() else { return };
        let mappings = &mut *lender.lock().unwrap();
        match clean {
            Some(mapping) if mappings.idle.len() < IDLE_MAPPINGS_MAX => mappings.idle.push(mapping),
            _ => mappings.count -= 1,
        }
    }
}

fn may_have_copies(mapping: &Mapping, range: &Range<usize>) -> bool {
    has_private_pages(pages_of(mapping.start().addr() + range.start, range.len())).unwrap_or(true)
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
