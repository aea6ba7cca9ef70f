//! Finds the rows that pass a filter, in steps. It is told of changes, so it is right at the moment of its last step.

use headrace_protocol::RowId;
use roaring::RoaringTreemap;

use crate::rows::{Filter, Table};
use crate::sets::take_first;

pub struct Sieve {
    pub partition: String,
    /// Some of them may have gone since.
    pub passing: RoaringTreemap,
    filter: Filter,
    unexamined: RoaringTreemap,
}

impl Sieve {
    pub fn new(partition: &str, filter: Filter, rows: RoaringTreemap) -> Self {
        let (passing, unexamined) =
            if filter.is_empty() { (rows, RoaringTreemap::new()) } else { (RoaringTreemap::new(), rows) };
        Self { partition: partition.into(), passing, filter, unexamined }
    }

    /// Examines that many rows, and returns whether they were the last.
    pub fn sift(&mut self, count: usize, table: &Table) -> bool {
        let rows = take_first(&mut self.unexamined, count);
        self.examine(&rows, table);
        self.unexamined.is_empty()
    }

    /// Also to be called with rows that have changed.
    pub fn examine(&mut self, rows: &[RowId], table: &Table) {
        for &id in rows {
            let passes = table.rows.get(&id).is_some_and(|row| self.filter.passes(row.tag()));
            _ = if passes { self.passing.insert(id) } else { self.passing.remove(id) };
        }
    }
}
