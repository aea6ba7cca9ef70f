//! Where the bytes of a stream lie.

use std::collections::BTreeMap;
use std::ops::Range;

use headrace_memory::Piece;
use headrace_protocol::messages::Stretch;
use headrace_protocol::{Result, Slice, ensure};

/// Each stretch, with where it ends.
#[derive(Default)]
pub struct Stream(Vec<(u64, Stretch)>);

/// What to read of one stretch, and where it goes.
pub type Errand = (Stretch, Vec<(Slice, Piece)>);

impl Stream {
    pub fn length(&self) -> u64 {
        self.0.last().map_or(0, |&(end, _)| end)
    }

    pub fn push(&mut self, stretch: Stretch) {
        self.0.push((self.length().saturating_add(stretch.length), stretch));
    }

    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        self.0.iter().map(|&(_, stretch)| stretch)
    }

    /// Each slice of the range, with its stretch and the index of that.
    pub fn locate(&self, range: Range<u64>) -> impl Iterator<Item = (usize, Stretch, Slice)> {
        let first = self.0.partition_point(|&(end, _)| end <= range.start);
        (first..self.0.len()).map_while(move |index| {
            let (end, stretch) = self.0[index];
            let start = end - stretch.length;
            let (from, to) = (range.start.max(start), range.end.min(end));
            (from < to).then(|| (index, stretch, Slice::new(stretch.allocation, from - start..to - start)))
        })
    }

    /// For filling each target with the bytes from its start on. The errands are in the stream's order.
    pub fn errands(&self, targets: Vec<(u64, Piece)>) -> Result<Vec<Errand>> {
        let mut errands = BTreeMap::<usize, Errand>::new();
        for (start, mut target) in targets {
            let end = start.saturating_add(target.length() as u64);
            ensure!(end <= self.length(), InvalidInput, "a tensor lies outside its version");
            for (index, stretch, slice) in self.locate(start..end) {
                let errand = errands.entry(index).or_insert_with(|| (stretch, Vec::new()));
                errand.1.push((slice, target.split_to(slice.length as usize)));
            }
        }
        Ok(errands.into_values().collect())
    }
}
