//! The bytes of the cells. Each piece is an arc of one ring of noise, so making one costs nothing and checking it is a
//! comparison.

use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use headrace_protocol::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::plan::{Number, Stretch};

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
}

impl Contents {
    pub fn new() -> Self {
        Self { ring: &RING }
    }

    pub fn parts(self, stretch: Stretch, copy: Number) -> impl Iterator<Item = Bytes> {
        arcs(stretch, copy).map(move |arc| Bytes::from_static(&self.ring[arc]))
    }

    /// `expected` has the last stretch first.
    pub fn verify(self, expected: impl Iterator<Item = Stretch> + Clone, copy: Number, mut read: &[u8]) -> Result<()> {
        let (length, written) = (read.len() as u64, expected.clone().map(|it| it.length).fold(0, u64::saturating_add));
        ensure!(length == written, CorruptData, "read {length} bytes where {written} were written");
        for stretch in expected {
            let mut last;
            (read, last) = read.split_at(read.len() - stretch.length as usize);
            let is_intact = arcs(stretch, copy).all(|arc| last.split_off(..arc.len()) == Some(&self.ring[arc]));
            ensure!(is_intact, CorruptData, "read other bytes than were written");
        }
        Ok(())
    }
}

fn arcs(Stretch { seed, start, length: mut left }: Stretch, copy: Number) -> impl Iterator<Item = Range<usize>> {
    let mut start = (mix(seed, copy.into()) as usize % RING_BYTES + start as usize % RING_BYTES) % RING_BYTES;
    std::iter::from_fn(move || {
        let length = left.min((RING_BYTES - start) as u64);
        let arc = start..start + length as usize;
        (start, left) = (0, left - length);
        (length > 0).then_some(arc)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stretches_that_were_written_pass() {
        let contents = Contents::new();
        let (first, last) =
            (Stretch { seed: 7, start: 0, length: 2 * RING_BYTES as u64 }, Stretch { seed: 8, start: 0, length: 16 });
        let mut written = Vec::from_iter(contents.parts(first, 0).chain(contents.parts(last, 0))).concat();
        let passes =
            |expected: [Stretch; 2], copy, read: &[u8]| contents.verify(expected.into_iter(), copy, read).is_ok();
        assert_eq!(written.len(), 2 * RING_BYTES + 16);
        assert!(passes([last, first], 0, &written));
        assert!(passes([last, Stretch { start: 5, length: first.length - 5, ..first }], 0, &written[5..]));

        assert!(!passes([last, first], 1, &written));
        assert!(!passes([first, last], 0, &written));
        assert!(!passes([Stretch { seed: 9, ..last }, first], 0, &written));
        assert!(!passes([Stretch { start: 1, ..last }, first], 0, &written));
        assert!(!passes([last, first], 0, &written[1..]));
        written[2 * RING_BYTES - 1] ^= 1;
        assert!(!passes([last, first], 0, &written));
    }
}
