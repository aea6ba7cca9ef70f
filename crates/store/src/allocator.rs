//! Hands out ranges of the arena, warm ones first: touching a page for the first time costs more than filling it.

use std::collections::BTreeSet;
use std::ops::Range;

use headrace_protocol::RangeSet;
use headrace_protocol::limits::{CELL_ALIGNMENT, VIEW_BYTES_MIN};

use crate::allocation::length_of;

/// Smaller holes go to requests that fit in them, and to others only when nothing else is left.
const CRUMB_BYTES_MAX: u64 = 4096;

#[derive(Default)]
pub struct Allocator {
    capacity: u64,
    block_bytes: u64,
    /// Free, and backed by pages.
    warm: RangeSet,
    /// The runs of `warm` as (length, start).
    warm_by_length: BTreeSet<(u64, u64)>,
    /// Free whole blocks that have no pages. The arena's last block may be short.
    cold: RangeSet,
    warm_bytes: u64,
    cold_bytes: u64,
}

impl Allocator {
    pub fn new(capacity: u64, block_bytes: u64) -> Self {
        let mut cold = RangeSet::default();
        cold.insert(0..capacity);
        Self { capacity, block_bytes, cold, cold_bytes: capacity, ..Self::default() }
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn used_bytes(&self) -> u64 {
        self.resident_bytes() - self.warm_bytes
    }

    pub fn resident_bytes(&self) -> u64 {
        self.capacity - self.cold_bytes
    }

    /// Succeeds whenever `length` bytes are free, however they lie.
    pub fn allocate(&mut self, length: u64) -> Option<Vec<Range<u64>>> {
        if length > self.warm_bytes + self.cold_bytes {
            return None;
        }
        let mut extents = Vec::new();
        let mut wanted = length;
        while wanted > 0 {
            // What is aligned within a large allocation is so in the arena, where there is room, and can then be viewed.
            // A short run counts too, since cold memory may continue it.
            let padding = |&(run, start): &(u64, u64)| match wanted >= VIEW_BYTES_MIN && run > CRUMB_BYTES_MAX {
                true => (length - wanted).wrapping_sub(start) % CELL_ALIGNMENT,
                false => 0,
            };
            let best_fit = self.warm_by_length.range((wanted, 0)..).find(|&it| it.0 - padding(it) >= wanted);
            let largest = self.warm_by_length.last().filter(|&&(run, _)| run > CRUMB_BYTES_MAX || self.cold.is_empty());
            let extent = match best_fit.or(largest) {
                Some(it @ &(run, start)) => start + padding(it)..start + run.min(padding(it) + wanted),
                None => self.warm_up(wanted).map(|run| run.start..run.end.min(run.start + wanted))?,
            };
            self.remove_warm(&extent);
            wanted -= length_of(&extent);
            extents.push(extent);
        }
        Some(extents)
    }

    pub fn free(&mut self, extent: Range<u64>) {
        self.warm_bytes += length_of(&extent);
        let run = self.warm.insert(extent.clone());
        self.warm_by_length.remove(&(extent.start - run.start, run.start));
        self.warm_by_length.remove(&(run.end - extent.end, extent.end));
        self.warm_by_length.insert((length_of(&run), run.start));
    }

    /// Counts about `length` more bytes as warm, and returns them.
    pub fn warm_up(&mut self, length: u64) -> Option<Range<u64>> {
        let run = self.cold.runs().next()?;
        let blocks = run.start..run.end.min(run.start + length.next_multiple_of(self.block_bytes));
        self.make_warm(&blocks);
        Some(blocks)
    }

    /// Counts those blocks of `range` as warm that are cold.
    pub fn rewarm(&mut self, range: Range<u64>) {
        Vec::from_iter(self.cold.runs_within(range)).iter().for_each(|blocks| self.make_warm(blocks));
    }

    /// Counts free whole blocks, about `length` bytes at most, as cold, and returns them.
    pub fn cool_down(&mut self, length: u64) -> Option<Range<u64>> {
        let block = self.block_bytes;
        let runs = self.warm_by_length.iter().rev().take_while(|&&(run, _)| run >= block);
        let blocks = runs
            .map(|&(run, start)| start.next_multiple_of(block)..(start + run) / block * block)
            .find(|blocks| !blocks.is_empty())?;
        let blocks = blocks.start.max(blocks.end.saturating_sub(length.next_multiple_of(block)))..blocks.end;
        self.remove_warm(&blocks);
        self.cold_bytes += length_of(&blocks);
        self.cold.insert(blocks.clone());
        Some(blocks)
    }

    fn make_warm(&mut self, blocks: &Range<u64>) {
        self.cold.remove(blocks);
        self.cold_bytes -= length_of(blocks);
        self.free(blocks.clone());
    }

    fn remove_warm(&mut self, extent: &Range<u64>) {
        let run = self.warm.remove(extent).expect("the extent is warm");
        self.warm_bytes -= length_of(extent);
        self.warm_by_length.remove(&(length_of(&run), run.start));
        for rest in [run.start..extent.start, extent.end..run.end] {
            if !rest.is_empty() {
                self.warm_by_length.insert((length_of(&rest), rest.start));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BLOCK: u64 = 2048;
    const CAPACITY: u64 = 12 * BLOCK + 100;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Byte {
        Cold,
        Warm,
        Used,
    }

    #[derive(Clone, Debug)]
    enum Step {
        Allocate(u64),
        /// Frees part of a held extent.
        Free(Index, Index, Index),
        WarmUp(u64),
        CoolDown(u64),
        /// Three blocks from that one on.
        Rewarm(u64),
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let step = prop_oneof![
            2 => (1..100u64).prop_map(Step::Allocate),
            2 => (1..CAPACITY / 2).prop_map(Step::Allocate),
            8 => any::<(Index, Index, Index)>().prop_map(|(extent, from, to)| Step::Free(extent, from, to)),
            1 => (1..3 * BLOCK).prop_map(Step::WarmUp),
            1 => (1..3 * BLOCK).prop_map(Step::CoolDown),
            1 => (0..CAPACITY / BLOCK - 3).prop_map(Step::Rewarm),
        ];
        prop::collection::vec(step, 0..60)
    }

    fn bytes<'a>(model: &'a mut [Byte], range: &Range<u64>) -> &'a mut [Byte] {
        &mut model[range.start as usize..range.end as usize]
    }

    fn count(model: &[Byte], state: Byte) -> u64 {
        model.iter().filter(|&&byte| byte == state).count() as u64
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, ..Default::default() })]

        #[test]
        fn it_agrees_with_a_map_of_every_byte(steps in steps()) {
            let mut allocator = Allocator::new(CAPACITY, BLOCK);
            let mut model = vec![Byte::Cold; CAPACITY as usize];
            let mut held: Vec<Range<u64>> = Vec::new();
            for step in steps {
                match step {
                    Step::Allocate(length) => {
                        let fits_warm = model.split(|&byte| byte != Byte::Warm).any(|run| run.len() as u64 >= length);
                        let extents = allocator.allocate(length);
                        prop_assert_eq!(extents.is_some(), length <= CAPACITY - count(&model, Byte::Used));
                        let Some(extents) = extents else { continue };
                        prop_assert_eq!(extents.iter().map(length_of).sum::<u64>(), length);
                        prop_assert!(!fits_warm || (extents.len() == 1 && !bytes(&mut model, &extents[0]).contains(&Byte::Cold)));
                        for extent in extents {
                            prop_assert!(!bytes(&mut model, &extent).contains(&Byte::Used));
                            let blocks = extent.start / BLOCK * BLOCK..extent.end.next_multiple_of(BLOCK).min(CAPACITY);
                            bytes(&mut model, &blocks).iter_mut().filter(|byte| **byte == Byte::Cold).for_each(|byte| *byte = Byte::Warm);
                            bytes(&mut model, &extent).fill(Byte::Used);
                            held.push(extent);
                        }
                    }
                    Step::Free(_, _, _) if held.is_empty() => {}
                    Step::Free(which, from, to) => {
                        let extent = held.swap_remove(which.index(held.len()));
                        // Half of the bounds fall on the extent's own, so that whole blocks come free too.
                        let inward = |index: Index, room: u64| (index.index(2 * room as usize) as u64).saturating_sub(room);
                        let start = extent.start + inward(from, length_of(&extent));
                        let end = extent.end - inward(to, extent.end - start);
                        allocator.free(start..end);
                        bytes(&mut model, &(start..end)).fill(Byte::Warm);
                        held.extend([extent.start..start, end..extent.end].into_iter().filter(|rest| !rest.is_empty()));
                    }
                    Step::WarmUp(length) => match allocator.warm_up(length) {
                        Some(range) => {
                            prop_assert_eq!(count(bytes(&mut model, &range), Byte::Cold), length_of(&range));
                            bytes(&mut model, &range).fill(Byte::Warm);
                        }
                        None => prop_assert_eq!(count(&model, Byte::Cold), 0),
                    },
                    Step::Rewarm(block) => {
                        let range = block * BLOCK..(block + 3) * BLOCK;
                        bytes(&mut model, &range).iter_mut().filter(|byte| **byte == Byte::Cold).for_each(|byte| *byte = Byte::Warm);
                        allocator.rewarm(range);
                    }
                    Step::CoolDown(length) => match allocator.cool_down(length) {
                        Some(range) => {
                            prop_assert_eq!((range.start % BLOCK, range.end % BLOCK), (0, 0));
                            prop_assert_eq!(count(bytes(&mut model, &range), Byte::Warm), length_of(&range));
                            bytes(&mut model, &range).fill(Byte::Cold);
                        }
                        None => prop_assert!(model.chunks(BLOCK as usize).all(|block| count(block, Byte::Warm) < BLOCK)),
                    },
                }
                prop_assert_eq!(allocator.used_bytes(), count(&model, Byte::Used));
                prop_assert_eq!(allocator.resident_bytes(), CAPACITY - count(&model, Byte::Cold));
            }
        }
    }
}
