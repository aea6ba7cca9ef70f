use std::ops::Range;

/// A seeded source of choices: SplitMix64.
#[derive(Default)]
pub struct Dice(pub u64);

impl Dice {
    pub fn number(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn within(&mut self, range: Range<u64>) -> u64 {
        range.start + self.number() % (range.end - range.start)
    }

    pub fn percent(&mut self, chance: u64) -> bool {
        self.within(0..100) < chance
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.within(0..items.len() as u64) as usize].clone()
    }

    /// Mostly small, and now and then up to `most`.
    pub fn skewed(&mut self, most: u64) -> u64 {
        let bits = self.within(0..u64::from(u64::BITS - most.leading_zeros()) + 1);
        self.within(0..(1 << bits).min(most + 1))
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        bytes.chunks_mut(8).for_each(|chunk| chunk.copy_from_slice(&self.number().to_le_bytes()[..chunk.len()]));
    }

    pub fn fork(&mut self) -> Self {
        Self(self.number())
    }
}
