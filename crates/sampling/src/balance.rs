//! Splits weighted items into bins of nearly equal weight, by Karmarkar and Karp's largest differencing.
//!
//! Ties are settled as verl and TransferQueue settle them, so that ranks get the same rows here as there.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

#[derive(Clone, Copy, Default, PartialEq)]
struct Weight(f64);

impl Eq for Weight {}

impl Ord for Weight {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Weight {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Bin {
    total: Weight,
    count: usize,
    positions: Vec<usize>,
}

/// A split of some of the items.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    gap: Weight,
    /// Heaviest first.
    bins: Vec<Bin>,
}

impl Candidate {
    fn new(mut bins: Vec<Bin>) -> Self {
        bins.sort_by(|a, b| b.cmp(a));
        Self { gap: Weight(bins[0].total.0 - bins[bins.len() - 1].total.0), bins }
    }

    fn merge(mut self, other: Self) -> Self {
        for (bin, added) in self.bins.iter_mut().zip(other.bins.into_iter().rev()) {
            (bin.total.0, bin.count) = (bin.total.0 + added.total.0, bin.count + added.count);
            bin.positions.extend(added.positions);
        }
        Self::new(self.bins)
    }
}

/// The ascending positions of each bin's items. With `equal_counts`, the bins' counts differ by at most one.
pub fn balance(weights: &[f64], bins: usize, equal_counts: bool) -> Vec<Vec<usize>> {
    if bins == 0 {
        return Vec::new();
    }
    let mut positions: Vec<_> = (0..weights.len()).collect();
    positions.sort_by_key(|&position| Weight(weights[position]));
    let bin_of = |&position: &usize| Bin { total: Weight(weights[position]), count: 1, positions: vec![position] };
    let runs = positions.rchunks(if equal_counts { bins } else { 1 });
    let padded = |run: &[usize]| run.iter().map(bin_of).chain(std::iter::repeat(Bin::default())).take(bins).collect();
    let mut candidates: BinaryHeap<_> = runs.map(|run| Candidate::new(padded(run))).collect();

    while let Some(widest) = candidates.pop() {
        let Some(next) = candidates.pop() else {
            let mut split: Vec<_> = widest.bins.into_iter().map(|bin| bin.positions).collect();
            split.iter_mut().for_each(|positions| positions.sort_unstable());
            return split;
        };
        candidates.push(widest.merge(next));
    }
    vec![Vec::new(); bins]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_items_are_paired_with_light_ones() {
        assert_eq!(balance(&[1.0, 2.0, 8.0, 9.0], 2, true), [[0, 3], [1, 2]]);
        assert_eq!(balance(&[1.0, 2.0, 3.0, 9.0], 2, false), [vec![3], vec![0, 1, 2]]);
    }

    #[test]
    fn too_few_items_leave_bins_short() {
        assert_eq!(balance(&[5.0], 3, true), [vec![0], vec![], vec![]]);
        assert_eq!(balance(&[], 2, true), [[], []]);
    }
}
