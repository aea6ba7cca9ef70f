use std::io;
use std::ops::{Deref, DerefMut};

use rustix::mm::{self, Advice};

use crate::mapping::{HUGE_PAGE_BYTES, Mapping};

/// Zeroed memory that starts on a page. From 2 MiB up it is on huge pages where the kernel allows: a device takes one
/// of those as a single segment, in place of 512.
pub struct AlignedBuffer {
    mapping: Mapping,
    /// From the start of the mapping to the first byte.
    skipped_bytes: usize,
    length: usize,
}

impl AlignedBuffer {
    /// Memory is taken from the system as it is first touched.
    pub fn new(length: usize) -> io::Result<Self> {
        let is_huge = length >= HUGE_PAGE_BYTES;
        // Older kernels do not start a mapping on a huge page, so there is room to skip to one.
        let mapping = Mapping::private(if is_huge { length.saturating_add(HUGE_PAGE_BYTES) } else { length.max(1) })?;
        let skipped_bytes = if is_huge { mapping.start().addr().wrapping_neg() % HUGE_PAGE_BYTES } else { 0 };
        if is_huge {
            _ = mapping.advise(skipped_bytes..skipped_bytes + length, Advice::LinuxHugepage);
        }
        Ok(Self { mapping, skipped_bytes, length })
    }

    /// Keeps the pages out of swap space. That is refused past the limit on locked memory.
    pub fn lock(&self) -> io::Result<()> {
        // SAFETY: the range is inside the mapping, and locking leaves its contents alone.
        Ok(unsafe { mm::mlock(self.start().cast(), self.length) }?)
    }

    /// Gives a forked child zeros. Sharing the pages with it would split the huge ones at the next write.
    pub fn wipe_on_fork(&mut self) {
        _ = self.mapping.advise(0..self.mapping.len(), Advice::LinuxWipeOnFork);
    }

    /// For lending the bytes to foreign code, with no reference to them.
    pub fn start(&self) -> *mut u8 {
        self.mapping.start().wrapping_add(self.skipped_bytes)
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
