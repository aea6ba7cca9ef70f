use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Zeroed memory that starts on a page. From 2 MiB up it is on huge pages where the kernel allows: a device takes one
/// of those as a single segment, in place of 512.
pub struct AlignedBuffer {
    mapping: *mut u8,
    mapped_bytes: usize,
    /// From the start of the mapping to the first byte.
    skipped_bytes: usize,
    length: usize,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for AlignedBuffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for AlignedBuffer {}

impl AlignedBuffer {
    /// Memory is taken from the system as it is first touched.
    pub fn new(length: usize) -> io::Result<Self> {
        let is_huge = length >= HUGE_PAGE_BYTES;
        // Older kernels do not start a mapping on a huge page, so there is room to skip to one.
        let mapped_bytes = if is_huge { length.saturating_add(HUGE_PAGE_BYTES) } else { length.max(1) };
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let mapping = unsafe { mm::mmap_anonymous(null_mut(), mapped_bytes, protection, MapFlags::PRIVATE) }?;
        let skipped_bytes = if is_huge { mapping.addr().wrapping_neg() % HUGE_PAGE_BYTES } else { 0 };
        let buffer = Self { mapping: mapping.cast(), mapped_bytes, skipped_bytes, length };
        if is_huge {
            // SAFETY: the range is inside the mapping, and this advice leaves its contents alone.
            _ = unsafe { mm::madvise(buffer.start().cast(), length, Advice::LinuxHugepage) };
        }
        Ok(buffer)
    }

    /// Keeps the pages out of swap space. That is refused past the limit on locked memory.
    pub fn lock(&self) -> io::Result<()> {
        // SAFETY: the range is inside the mapping, and locking leaves its contents alone.
        Ok(unsafe { mm::mlock(self.start().cast(), self.length) }?)
    }

    /// Gives a forked child zeros. Sharing the pages with it would split the huge ones at the next write.
    pub fn wipe_on_fork(&mut self) {
        // SAFETY: the range is the mapping, whose contents stay as they are in this process.
        _ = unsafe { mm::madvise(self.mapping.cast(), self.mapped_bytes, Advice::LinuxWipeOnFork) };
    }

    /// For lending the bytes to foreign code, with no reference to them.
    pub fn start(&self) -> *mut u8 {
        self.mapping.wrapping_add(self.skipped_bytes)
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped, initialised, and borrowed along with `self`.
        unsafe { std::slice::from_raw_parts(self.start(), self.length) }
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.length) }
    }
}

impl Drop for AlignedBuffer {
    fn drop(&mut self) {
        // SAFETY: the range is the mapping, and no borrow of it remains.
        _ = unsafe { mm::munmap(self.mapping.cast(), self.mapped_bytes) };
    }
}
