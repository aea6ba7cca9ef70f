//! Which of the live cells' bytes have been found intact.

use std::ops::Range;

use headrace_protocol::{RangeSet, Slice, Slices};

pub struct Coverage {
    /// Ascending and apart, each with where it starts if all are laid end to end.
    live: Vec<(Slice, u64)>,
    /// In those terms.
    unfound: RangeSet,
}

impl Coverage {
    pub fn of(cells: impl Iterator<Item = Slice>) -> Self {
        let mut live = Vec::from_iter(Slices::union(cells.collect()).iter().map(|slice| (slice, 0)));
        let (mut end, mut unfound) = (0u64, RangeSet::default());
        for (slice, start) in &mut live {
            (*start, end) = (end, end.saturating_add(slice.length));
        }
        if end > 0 {
            unfound.insert(0..end);
        }
        Self { live, unfound }
    }

    pub fn is_whole(&self) -> bool {
        self.unfound.is_empty()
    }

    /// Whether it is live, and some of it has not been found.
    pub fn lacks(&self, slice: Slice) -> bool {
        self.place_of(slice).is_some_and(|place| self.unfound.runs_within(place).next().is_some())
    }

    pub fn note_found(&mut self, slice: Slice) {
        self.place_of(slice).into_iter().for_each(|place| self.unfound.subtract(&place));
    }

    fn place_of(&self, slice: Slice) -> Option<Range<u64>> {
        let after = self.live.partition_point(|(it, _)| (it.allocation, it.offset) <= (slice.allocation, slice.offset));
        let is_around = |it: &Slice| it.allocation == slice.allocation && slice.range().end <= it.range().end;
        let (around, start) = self.live[..after].last().filter(|(it, _)| is_around(it))?;
        let start = start.saturating_add(slice.offset - around.offset);
        Some(start..start.saturating_add(slice.length))
    }
}
