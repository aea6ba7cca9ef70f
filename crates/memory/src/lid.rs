//! Keeps the C heap's pages under dropped strings, so that the next read need not fault them in again.
//!
//! The allocator gives back only the top of its heap. So a block that lies above the strings holds all their pages, which
//! any allocation of the process can then use.

use std::time::Instant;

/// Too large for the holes that the strings have left, and too small for a mapping of its own. It is never written.
const BLOCK_BYTES: usize = 120 << 10;

pub struct Lid {
    block: Vec<u8>,
    /// Of the values that have made it rise.
    covered_bytes: usize,
    pub last_use: Instant,
}

impl Lid {
    pub fn new() -> Self {
        Self { block: Vec::new(), covered_bytes: 0, last_use: Instant::now() }
    }

    /// Rises above values of so many bytes that this thread has just made, unless it would then cover too much.
    pub fn cover(&mut self, bytes: usize, covered_bytes_max: usize) {
        let block = Vec::<u8>::with_capacity(BLOCK_BYTES);
        // The others have gone into pages that it holds already.
        let new_bytes = bytes.min(block.as_ptr().addr().saturating_sub(self.block.as_ptr().addr()));
        if new_bytes > 0 && self.covered_bytes + new_bytes <= covered_bytes_max {
            (self.block, self.covered_bytes) = (block, self.covered_bytes + new_bytes);
        }
        self.last_use = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_covers_no_more_than_it_may() {
        let mut lid = Lid::new();
        lid.cover(1001, 1000);
        assert_eq!((lid.block.capacity(), lid.covered_bytes), (0, 0));
        lid.cover(1000, 1000);
        let first = lid.block.as_ptr();
        (0..8).for_each(|_| lid.cover(1000, 1000));
        assert_eq!((lid.block.as_ptr(), lid.block.capacity(), lid.covered_bytes), (first, BLOCK_BYTES, 1000));
    }
}
