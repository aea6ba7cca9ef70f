//! Looks at all of a selection's rows, with pauses, and tells what a take is waiting for.

use indexmap::IndexSet;
use roaring::RoaringTreemap;

use super::{Place, Selection};
use crate::agenda::MAKE_UP_FACTOR;
use crate::consume::marks::Marks;
use crate::rows::Table;

/// To word a timeout, no more rows than this are looked at for their groups.
const ROWS_SEEN_MAX: usize = 512;

/// The groups that have too few rows.
pub struct IncompleteGroups<'a> {
    /// Each with its rows that are ready. Those that have any come first, and among them the older.
    pub some: Vec<(&'a [u8], usize)>,
    pub count: usize,
    /// There may be more, of which no row is ready.
    pub is_lower_bound: bool,
}

impl Selection {
    pub fn is_paused(&self) -> bool {
        self.arrivals.is_some()
    }

    /// It makes up for the rows that have come meanwhile, so no writer outruns it.
    ///
    /// Its takes go on from there, and pause it again. Unless they `may_go_on`, it stays paused for the next step.
    pub fn resume(&mut self, may_go_on: bool, step_rows: usize, marks: &Marks, table: &Table) {
        let Some(arrivals) = self.arrivals.take() else { return };
        self.rewound.rank(step_rows, |row| marks.turn_after_rewind(row));
        self.examine_first(MAKE_UP_FACTOR * arrivals, table);
        if !may_go_on {
            self.pause();
        }
    }

    /// Returns whether all ready rows have been examined. If not, it is paused.
    pub fn survey(&mut self, step_rows: usize, table: &Table) -> bool {
        self.examine_all(step_rows, table);
        !self.is_paused()
    }

    /// After a survey.
    pub fn passed_rows(&self) -> u64 {
        self.places.len() as u64
    }

    /// After a survey. `unready` are the task's other rows, and `some_max` is how many groups to name.
    pub fn incomplete_groups<'a>(
        &'a self,
        unready: &RoaringTreemap,
        some_max: usize,
        table: &'a Table,
    ) -> IncompleteGroups<'a> {
        let oldest = self.places.values().take(ROWS_SEEN_MAX).filter_map(|place| match place {
            Place::Loose(group) => Some(group),
            Place::RowGroup(..) => None,
        });
        let (mut begun, mut loose) = (IndexSet::new(), oldest.chain(self.loose.keys()));
        while begun.len() < some_max.min(self.loose.len()) {
            begun.extend(loose.next());
        }
        let rows = unready.iter().take(ROWS_SEEN_MAX).map(|id| &table.rows[&id]);
        let mut labels = Vec::from_iter(rows.filter(|row| self.rule.passes(row)).filter_map(|row| row.group()));
        labels.dedup();
        let others = IndexSet::<_>::from_iter(labels.into_iter().filter(|&label| !self.loose.contains_key(label)));
        let begun = begun.into_iter().map(|group| (&group[..], self.loose[group].len()));
        IncompleteGroups {
            some: begun.chain(others.iter().map(|&label| (label, 0))).take(some_max).collect(),
            count: self.loose.len() + others.len(),
            is_lower_bound: unready.len() > ROWS_SEEN_MAX as u64,
        }
    }

    pub fn pause(&mut self) {
        self.arrivals.get_or_insert(0);
    }
}
