//! Draws at random, from a seed.

/// The clock, in mean waits, up to which a float still tells waits apart.
const CLOCK_MAX: f64 = 1e10;

/// Each row group waits an exponential time that is shorter for a heavier one. Such a wait has no memory, so the next
/// to end is a weighted draw among all that are waiting, whenever they came.
#[derive(Default)]
pub struct Lottery {
    pub generator: u64,
    /// When the wait of the last delivered row group ended.
    pub clock: f64,
    /// Whether a wait was drawn that is too short to show on the clock, which very light row groups have run up.
    pub is_blurred: bool,
}

impl Lottery {
    /// The task's `deliveries` so far vary the draws. A moving filter would otherwise repeat the same ones at each step.
    pub fn new(seed: u64, deliveries: u64) -> Self {
        Self { generator: seed ^ deliveries.wrapping_mul(0xd6e8_feb8_6659_fd93), clock: 0.0, is_blurred: false }
    }

    /// When a wait that begins now ends.
    pub fn draw(&mut self, weight: f64) -> f64 {
        // SplitMix64, spelled out because a seed has to give the same order in every version.
        self.generator = self.generator.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.generator ^ (self.generator >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let uniform = (((mixed ^ (mixed >> 31)) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        self.is_blurred |= self.clock * weight > CLOCK_MAX;
        self.clock - uniform.ln() / weight
    }
}
