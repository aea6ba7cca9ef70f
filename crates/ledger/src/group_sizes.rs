//! Counts the ready rows of each group, to tell which groups are incomplete.

use std::collections::BTreeMap;

use headrace_protocol::RowId;
use headrace_protocol::messages::Groups;
use roaring::RoaringTreemap;

use crate::agenda::{Scrap, scrap};
use crate::rows::Row;

pub struct GroupSizes {
    group_size: u64,
    ready: RoaringTreemap,
    /// By label: its first row, and how many are ready.
    counts: BTreeMap<Box<[u8]>, (RowId, u64)>,
    /// By their first rows: the labels, and the rows that are left over.
    incomplete: BTreeMap<RowId, (Box<[u8]>, u64)>,
}

impl GroupSizes {
    pub fn new(group_size: u64, ready: RoaringTreemap) -> Self {
        Self { group_size, ready, counts: BTreeMap::new(), incomplete: BTreeMap::new() }
    }

    /// The ids ascend, also from one call to the next.
    pub fn add(&mut self, rows: &[(RowId, &Row)]) {
        for run in rows.chunk_by(|(_, one), (_, next)| one.group() == next.group()) {
            let Some(label) = run[0].1.group() else { continue };
            let (first, count) = self.counts.entry(label.into()).or_insert((run[0].0, 0));
            *count += run.iter().filter(|&&(id, _)| self.ready.contains(id)).count() as u64;
            match *count % self.group_size {
                0 if *count > 0 => self.incomplete.remove(first),
                left_over => self.incomplete.insert(*first, (label.into(), left_over)),
            };
        }
    }

    pub fn answer(&self) -> Groups {
        let labels = self.incomplete.values().map(|(label, _)| label).collect();
        Groups { labels, counts: self.incomplete.values().map(|&(_, left_over)| left_over).collect() }
    }

    pub fn into_scrap(self) -> Scrap {
        Box::new(scrap(self.counts).chain(scrap(self.incomplete)))
    }
}
