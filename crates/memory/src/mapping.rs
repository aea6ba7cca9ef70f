use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::param::page_size;

pub const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Not in `libc` for musl.
const MADV_COLLAPSE: libc::c_int = 25;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// The addresses of the pages that these bytes lie in.
pub fn pages_of(address: usize, length: usize) -> Range<usize> {
    address / page_size() * page_size()..(address + length).next_multiple_of(page_size())
}

/// Readable and writable address space, unmapped on drop.
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping belongs to no thread, and hands out only raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeroed memory.
    pub fn private(length: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap_anonymous(null_mut(), length, READ_WRITE, MapFlags::PRIVATE) }?;
        Ok(Self::adopt(start.cast(), length))
    }

    /// Zeroed memory, on huge pages where the kernel allows: they fault in several times faster.
    pub fn on_huge_pages(length: usize) -> io::Result<Self> {
        Self::private(length).inspect(|mapping| _ = mapping.advise(0..length, Advice::LinuxHugepage))
    }

    /// A file's bytes. Forked children do not inherit the mapping, so they cannot keep the file alive.
    pub fn shared(file: BorrowedFd<'_>, length: usize) -> io::Result<Self> {
        // Only a mapping that starts on a huge page can have any.
        let wish = Self::reserved(length + HUGE_PAGE_BYTES)
            .map_or(null_mut(), |vacated| vacated.start().map_addr(|it| it.next_multiple_of(HUGE_PAGE_BYTES)));
        // SAFETY: the kernel chooses another address if that one is taken, so nothing is replaced.
        let start = unsafe { mm::mmap(wish.cast(), length, READ_WRITE, MapFlags::SHARED, file, 0) }?;
        let mapping = Self::adopt(start.cast(), length);
        _ = mapping.advise(0..length, Advice::LinuxDontFork);
        _ = mapping.advise(0..length, Advice::LinuxDontDump);
        Ok(mapping)
    }

    /// A file's bytes, which a write does not reach: it makes a private copy of its page.
    pub fn copy_on_write(file: BorrowedFd<'_>, length: usize) -> io::Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap(null_mut(), length, ProtFlags::empty(), flags, file, 0) }?;
        let mapping = Self::adopt(start.cast(), length);
        // In this order, or a process that locks all new mappings would copy every page.
        // SAFETY: the range is the new mapping's, which nothing uses yet.
        unsafe {
            mm::munlock(start, length)
                .and_then(|()| mm::mprotect(start, length, MprotectFlags::READ | MprotectFlags::WRITE))
        }?;
        _ = mapping.advise(0..length, Advice::LinuxDontDump);
        Ok(mapping)
    }

    /// Addresses with no memory behind them.
    fn reserved(length: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap_anonymous(null_mut(), length, ProtFlags::empty(), MapFlags::PRIVATE) }?;
        Ok(Self::adopt(start.cast(), length))
    }

    fn adopt(start: *mut u8, length: usize) -> Self {
        Self { start: NonNull::new(start).expect("mmap does not return null"), length }
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Enters the pages in the page table with one call, not one fault each. Kernels before 5.14 ignore it.
    pub fn populate(&self, range: Range<usize>) {
        // Shared memory is mapped writable even for a read, and reads map many pages at a time.
        _ = self.advise(range, Advice::LinuxPopulateRead);
    }

    /// Moves the range onto huge pages. Kernels before 6.1 refuse.
    pub fn collapse(&self, range: Range<usize>) -> io::Result<()> {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is inside the mapping, and keeps its contents.
        let outcome = unsafe { libc::madvise(self.start().add(range.start).cast(), range.len(), MADV_COLLAPSE) };
        if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    /// Lets the kernel take the pages back, each until it is next written to. One that it takes reads as zeros.
    pub fn offer_pages(&self) -> io::Result<()> {
        // SAFETY: the range is the mapping's, and zeros are as valid as any other bytes.
        Ok(unsafe { mm::madvise(self.start().cast(), self.length, Advice::LinuxFree) }?)
    }

    pub fn advise(&self, range: Range<usize>, advice: Advice) -> io::Result<()> {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is inside the mapping, and no advice that this crate gives changes its contents here.
        Ok(unsafe { mm::madvise(self.start().add(range.start).cast(), range.len(), advice) }?)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and whoever holds pointers into it also holds the mapping.
        _ = unsafe { mm::munmap(self.start().cast(), self.length) };
    }
}
