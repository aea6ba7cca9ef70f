use std::panic::{RefUnwindSafe, catch_unwind};

/// A seeded source of choices.
pub struct Dice(u64);

/// Names the seed of a run that fails. `SEED_FACTOR` in the environment multiplies their number.
pub fn for_each_seed(seeds: u64, run: impl Fn(Dice) + RefUnwindSafe) {
    let factor = std::env::var("SEED_FACTOR").map_or(1, |factor| factor.parse().expect("SEED_FACTOR is a number"));
    for seed in 0..seeds * factor {
        assert!(catch_unwind(|| run(Dice(seed.wrapping_mul(0x2545_f491_4f6c_dd1d)))).is_ok(), "seed {seed} fails");
    }
}

impl Dice {
    pub fn below(&mut self, end: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % end
    }

    pub fn one_to(&mut self, last: u64) -> u64 {
        1 + self.below(last)
    }

    pub fn percent(&mut self, chance: u64) -> bool {
        self.below(100) < chance
    }

    pub fn maybe<T>(&mut self, chance: u64, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.percent(chance).then(|| make(self))
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u64) as usize].clone()
    }

    /// From `least` to `most` of the items, in any order.
    pub fn some<T: Clone>(&mut self, items: &[T], least: u64, most: u64) -> Vec<T> {
        let (mut left, count) = (items.to_vec(), least + self.below(most - least + 1));
        (0..count).map(|_| left.swap_remove(self.below(left.len() as u64) as usize)).collect()
    }
}
