//! Facts about a table's rows, kept up to date as they change so that reporting them scans nothing.

use std::collections::BTreeMap;

use headrace_protocol::{RowId, UnitId};
use roaring::RoaringTreemap;

use super::{Row, Table};
use crate::cell::Cell;
use crate::units::Units;

/// The unit of a row's first cell that has bytes, 0 if none has, and `None` if the row has no cells.
type Home = Option<UnitId>;

fn home_of(row: &Row) -> Home {
    row.cells().iter().flat_map(Cell::pieces).map(|(unit, _)| unit).next().or(row.cells().first().map(|_| 0))
}

#[derive(Default)]
pub struct Census {
    pub lost_cells: u64,
    pub removed_rows: u64,
    homes: BTreeMap<Home, RoaringTreemap>,
    /// How many cells each damaged row has lost.
    losses: BTreeMap<RowId, u64>,
}

impl Census {
    pub fn of(table: &Table, units: &Units) -> Self {
        let mut census = Self::default();
        for (id, row) in table.rows.iter() {
            census.homes.entry(home_of(row)).or_default().insert(id);
            census.note_losses(id, row, units);
        }
        census
    }

    pub fn note_written(&mut self, rows: &[RowId], table: &Table, units: &Units) {
        let mut moved = BTreeMap::<Home, RoaringTreemap>::new();
        for &id in rows {
            let home = home_of(&table.rows[&id]);
            if self.homes.entry(home).or_default().insert(id) && self.homes.len() > 1 {
                moved.entry(home).or_default().insert(id);
            }
        }
        for (home, rows) in moved {
            self.homes.iter_mut().filter(|(other, _)| **other != home).for_each(|(_, others)| *others -= &rows);
        }
        self.homes.retain(|_, rows| !rows.is_empty());
        let mended: Vec<_> = rows.iter().copied().filter(|row| self.losses.contains_key(row)).collect();
        self.count_losses(mended, table, units);
    }

    pub fn count_losses(&mut self, rows: impl IntoIterator<Item = RowId>, table: &Table, units: &Units) {
        rows.into_iter().for_each(|id| self.note_losses(id, &table.rows[&id], units));
    }

    fn note_losses(&mut self, id: RowId, row: &Row, units: &Units) {
        let lost = row.cells().iter().filter(|cell| units.is_lost_or_damaged(cell)).count() as u64;
        let before = if lost == 0 { self.losses.remove(&id) } else { self.losses.insert(id, lost) };
        self.lost_cells = self.lost_cells + lost - before.unwrap_or(0);
    }

    /// `count` of the rows were stored.
    pub fn note_removed(&mut self, rows: &[RowId], count: u64) {
        self.removed_rows += count;
        self.lost_cells -= rows.iter().filter_map(|row| self.losses.remove(row)).sum::<u64>();
        let rows = RoaringTreemap::from_iter(rows);
        self.homes.values_mut().for_each(|home| *home -= &rows);
    }

    pub fn damaged_rows(&self) -> Vec<RowId> {
        self.losses.keys().copied().collect()
    }

    pub fn bare_rows(&self) -> u64 {
        self.homes.get(&None).map_or(0, RoaringTreemap::len)
    }

    pub fn rows_by_unit(&self) -> impl Iterator<Item = (UnitId, u64)> {
        self.homes.iter().filter_map(|(home, rows)| Some((home.filter(|&unit| unit != 0)?, rows.len())))
    }
}
