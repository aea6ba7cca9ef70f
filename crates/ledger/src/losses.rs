//! Rows that have a cell in a unit that is gone, or a damaged one.

use std::collections::BTreeSet;

use headrace_protocol::messages::{Blame, ListLost, RowList};
use headrace_protocol::{Result, RowId, Slice, UnitId, error};

use crate::Ledger;
use crate::rows::{Table, list_rows};
use crate::units::Units;

/// An error names no more damaged cells than this.
const NAMED_MAX: usize = 64;

impl Table {
    /// Takes lost cells out of the ready sets, and puts regained ones back. Returns the rows for which that is news.
    pub fn note_losses(&mut self, units: &Units, only: Option<UnitId>) -> Vec<RowId> {
        let mut changed = Vec::new();
        for (&id, row) in &self.rows {
            let changes = row.cells().iter().filter(|cell| only.map_or(cell.unit != 0, |unit| unit == cell.unit));
            let changes = changes.filter(|cell| {
                let ready = &mut self.fields[cell.field as usize].ready;
                if units.is_lost_or_damaged(cell) { ready.remove(id) } else { ready.insert(id) }
            });
            changed.extend((changes.count() > 0).then_some(id));
        }
        changed
    }
}

impl Ledger {
    pub(crate) fn review_losses(&mut self, unit: UnitId) {
        for partition in self.partitions.values_mut() {
            let changed = partition.table.note_losses(&self.shared.units, Some(unit));
            partition.census.count_losses(changed.iter().copied(), &partition.table, &self.shared.units);
            partition.reconsider(&changed, false, &mut self.shared);
            partition.settle(&mut self.shared);
        }
    }

    /// It looks at every row, which spares the ledger an index that only a failing disk would need.
    pub(crate) fn blame(&mut self, Blame { unit, damage }: &Blame) -> Result<()> {
        let starts: BTreeSet<_> = damage.slices.iter().map(|it| (it.allocation, it.offset, it.range().end)).collect();
        let is_damaged = |slice: Slice| {
            let mut before = starts.range((slice.allocation, 0, 0)..(slice.allocation, slice.range().end, 0));
            before.next_back().is_some_and(|&(_, _, end)| end > slice.offset)
        };
        let (mut named, mut unnamed, mut is_news) = (Vec::new(), 0, false);
        for (partition, table) in self.partitions.iter().map(|(name, partition)| (name, &partition.table)) {
            for (&id, row) in &table.rows {
                for cell in
                    row.cells().iter().filter(|cell| cell.unit == *unit && cell.unit != 0 && is_damaged(cell.slice))
                {
                    is_news |= self.shared.units.note_damage(cell);
                    match table.fields.get_index(cell.field as usize).filter(|_| named.len() < NAMED_MAX) {
                        Some((field, _)) => named.push(format!("field {field:?} of {} in {partition:?}", row.name(id))),
                        None => unnamed += 1,
                    }
                }
            }
        }
        is_news.then(|| self.review_losses(*unit));
        named.extend((unnamed > 0).then(|| format!("and {unnamed} more cells")));
        if named.is_empty() { Ok(()) } else { Err(error!(CorruptData, "{}", named.join(", "))) }
    }

    pub(crate) fn list_lost(&mut self, request: &ListLost) -> Result<RowList> {
        let (partition, shared) = self.open(&request.partition)?;
        let rows = partition.census.damaged_rows();
        let listed = list_rows(&partition.table, &rows, shared);
        if request.clear {
            partition.remove_rows(&rows, shared);
        }
        self.settle(&request.partition);
        Ok(listed)
    }
}
