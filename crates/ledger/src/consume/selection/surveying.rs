//! Looks at all of a selection's rows, with pauses.

use roaring::RoaringTreemap;

use super::{Place, Selection};
use crate::consume::incomplete::{IncompleteGroups, Member};
use crate::consume::marks::Marks;
use crate::rows::{Row, Table};
use crate::sets::take_first;

impl Selection {
    pub fn is_paused(&self) -> bool {
        self.paused_with.is_some()
    }

    /// It makes up for the rows that have come meanwhile, so no writer outruns it. `ready` are the queue's rows.
    pub fn resume(&mut self, ready: &RoaringTreemap, marks: &Marks, table: &Table) {
        let Some([unexamined, stale]) = self.paused_with.take() else { return };
        self.examine_first(self.unexamined.len().saturating_sub(unexamined) as usize, table);
        self.recount_first(self.stale_rows().saturating_sub(stale) as usize, ready, marks, table);
    }

    /// Returns whether the [findings](Self::findings) are up to date. If not, it is paused.
    pub fn survey(&mut self, step_rows: usize, ready: &RoaringTreemap, marks: &Marks, table: &Table) -> bool {
        self.examine_all(step_rows, table);
        if self.rule.group_size.is_some() && !self.is_paused() {
            self.incomplete.get_or_insert_with(|| IncompleteGroups::among(marks.unmarked(table.ids.clone())));
            self.recount_first(step_rows, ready, marks, table);
            if self.stale_rows() > 0 {
                self.pause();
            }
        }
        !self.is_paused()
    }

    /// How many rows have passed, and the groups that have too few.
    pub fn findings(&self) -> (u64, Option<&IncompleteGroups>) {
        (self.places.len() as u64, self.incomplete.as_ref())
    }

    pub(super) fn pause(&mut self) {
        self.paused_with = Some([self.unexamined.len(), self.stale_rows()]);
    }

    fn stale_rows(&self) -> u64 {
        self.incomplete.as_ref().map_or(0, |incomplete| incomplete.stale.len())
    }

    fn recount_first(&mut self, count: usize, ready: &RoaringTreemap, marks: &Marks, table: &Table) {
        let Some(incomplete) = &mut self.incomplete else { return };
        for id in take_first(&mut incomplete.stale, count) {
            let row = table.rows.get(&id).filter(|_| !marks.has(id));
            let member = match ready.contains(id) {
                true => matches!(self.places.get(&id), Some(Place::Loose(_))).then_some(Member::Ready),
                false => row.is_some_and(|row| self.rule.passes(row)).then_some(Member::Unready),
            };
            incomplete.recount(id, row.and_then(Row::group).zip(member));
        }
    }
}
