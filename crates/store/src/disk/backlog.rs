//! What could be spilled, and where its cells end.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use headrace_protocol::{AllocationId, RangeSet, Result, Slice, ensure};

/// The cells of an allocation: for each run of equal ones, where it ends and their length.
pub struct CellRuns(Box<[(u64, u64)]>);

impl CellRuns {
    /// `runs` are as in a `Reserve`.
    pub fn new(runs: &[u64], total: u64) -> Result<Self> {
        let (runs, mut end) = (runs.as_chunks().0.iter(), 0u64);
        let runs = runs.filter(|&&[count, length]| count > 0 && length > 0).map(|&[count, length]| {
            end = end.saturating_add(count.saturating_mul(length));
            (end, length)
        });
        let runs = Self(runs.collect());
        ensure!(end == total, InvalidInput, "the cells have {end} bytes, and their reservation {total}");
        Ok(runs)
    }
}

/// Ranges that are filled and only in memory. Ids count up, so the first is the oldest.
type Queue = BTreeMap<AllocationId, RangeSet>;

#[derive(Default)]
pub struct Backlog {
    eager_bytes: u64,
    cells: HashMap<AllocationId, CellRuns>,
    eager: Queue,
    lazy: Queue,
}

impl Backlog {
    pub fn new(eager_bytes: Option<u64>) -> Self {
        Self { eager_bytes: eager_bytes.unwrap_or(u64::MAX), ..Self::default() }
    }

    pub fn has_eager(&self) -> bool {
        !self.eager.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.eager.is_empty() && self.lazy.is_empty()
    }

    pub fn describe(&mut self, allocation: AllocationId, cells: CellRuns) {
        self.cells.insert(allocation, cells);
    }

    pub fn forget(&mut self, allocation: AllocationId) {
        self.cells.remove(&allocation);
    }

    pub fn cell_around(&self, allocation: AllocationId, offset: u64) -> Range<u64> {
        let CellRuns(runs) = &self.cells[&allocation];
        let (run_end, length) = runs[runs.partition_point(|&(end, _)| end <= offset)];
        let end = run_end - (run_end - offset - 1) / length * length;
        end - length..end
    }

    /// `slice` must not be in it yet.
    pub fn add(&mut self, slice: Slice) {
        let (runs, mut range) = (&self.cells[&slice.allocation].0, slice.range());
        for &(end, length) in &runs[runs.partition_point(|&(end, _)| end <= range.start)..] {
            let queue = if length >= self.eager_bytes { &mut self.eager } else { &mut self.lazy };
            queue.entry(slice.allocation).or_default().insert(range.start..end.min(range.end));
            range.start = end;
            if range.is_empty() {
                break;
            }
        }
    }

    pub fn subtract(&mut self, slice: Slice) {
        for queue in [&mut self.eager, &mut self.lazy] {
            if queue.get_mut(&slice.allocation).is_some_and(|ranges| {
                ranges.subtract(&slice.range());
                ranges.is_empty()
            }) {
                queue.remove(&slice.allocation);
            }
        }
    }

    /// The start of the cell that is next in turn, or of what is left of it.
    pub fn first(&self, length_max: u64, only_eager: bool) -> Option<Slice> {
        let (&allocation, ranges) =
            self.eager.first_key_value().or(self.lazy.first_key_value().filter(|_| !only_eager))?;
        let Range { start, end } = ranges.runs().next()?;
        Some(Slice::new(allocation, start..end.min(self.cell_around(allocation, start).end).min(start + length_max)))
    }
}
