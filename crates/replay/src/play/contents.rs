//! The bytes of the cells. Each is a stretch of one ring of noise, so making one costs nothing and checking it is a
//! comparison.

use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use headrace_protocol::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::plan::{Cell, Number};

/// A prime, so that a block which lands a power of two from its place is noticed.
const RING_BYTES: usize = 8_388_617;

static RING: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut ring = vec![0; RING_BYTES];
    (0..).zip(ring.as_chunks_mut().0).for_each(|(word, bytes)| *bytes = mix(word, 0).to_le_bytes());
    ring
});

fn mix(number: u64, seed: u64) -> u64 {
    xxh3_64_with_seed(&number.to_le_bytes(), seed)
}

#[derive(Clone, Copy)]
pub struct Contents {
    ring: &'static [u8],
    size_scale: f64,
}

impl Contents {
    pub fn new(size_scale: f64) -> Self {
        Self { ring: &RING, size_scale }
    }

    pub fn parts(self, cell: Cell, copy: Number) -> impl Iterator<Item = Bytes> {
        self.stretches(cell, copy).map(move |stretch| Bytes::from_static(&self.ring[stretch]))
    }

    pub fn verify(self, cell: Cell, copy: Number, mut read: &[u8]) -> Result<()> {
        let (length, expected) = (read.len() as u64, cell.length(self.size_scale));
        ensure!(length == expected, CorruptData, "read {length} bytes where {expected} were written");
        let is_intact = self.stretches(cell, copy).all(|part| read.split_off(..part.len()) == Some(&self.ring[part]));
        ensure!(is_intact, CorruptData, "read other bytes than were written");
        Ok(())
    }

    fn stretches(self, cell: Cell, copy: Number) -> impl Iterator<Item = Range<usize>> {
        let (mut start, mut left) = (mix(cell.seed, copy.into()) as usize % RING_BYTES, cell.length(self.size_scale));
        std::iter::from_fn(move || {
            let length = left.min((RING_BYTES - start) as u64);
            let stretch = start..start + length as usize;
            (start, left) = (0, left - length);
            (length > 0).then_some(stretch)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cell_that_was_written_passes() {
        let (contents, cell) = (Contents::new(2.0), Cell { seed: 7, bytes: RING_BYTES as u64 });
        let mut written = Vec::from_iter(contents.parts(cell, 0)).concat();
        assert_eq!(written.len(), 2 * RING_BYTES);
        assert_eq!(contents.verify(cell, 0, &written), Ok(()));

        assert!(contents.verify(cell, 1, &written).is_err());
        assert!(contents.verify(Cell { seed: 8, ..cell }, 0, &written).is_err());
        assert!(contents.verify(cell, 0, &written[1..]).is_err());
        written[2 * RING_BYTES - 1] ^= 1;
        assert!(contents.verify(cell, 0, &written).is_err());
    }
}
