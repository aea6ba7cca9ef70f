//! Where each byte is, and that it is freed once, when the last row or reader lets go of it.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::messages::{LocatedColumn, Stripe, WrittenColumn};
use headrace_protocol::{Slice, UnitId};

use super::World;
use super::state::{Byte, Row};
use crate::support::Name;

/// Each field with each row's dtype and bytes.
pub type Columns = Vec<(String, Vec<(String, Vec<Byte>)>)>;

pub fn bytes_at((unit, slice): (UnitId, Slice)) -> impl Iterator<Item = Byte> {
    slice.range().map(move |offset| (unit, slice.allocation, offset))
}

pub fn distinct_bytes<'a>(rows: impl IntoIterator<Item = &'a Row>) -> BTreeSet<Byte> {
    rows.into_iter().flat_map(|row| row.cells.values()).flat_map(|cell| &cell.bytes).copied().collect()
}

pub fn located_bytes(columns: &[LocatedColumn]) -> Columns {
    let cells = |column: &LocatedColumn| {
        column.check(column.cells.len()).unwrap();
        let mut bytes = column.places().flat_map(bytes_at);
        let has_repeats = BTreeSet::from_iter(column.places()).len() < column.lengths.len();
        assert!(column.may_repeat || !has_repeats, "a shared piece would be fetched twice");
        let cells = column.cells.iter().map(|cell| {
            (column.cells.formats()[cell.format].dtype.clone(), bytes.by_ref().take(cell.length as usize).collect())
        });
        cells.collect()
    };
    columns.iter().map(|column| (column.field.clone(), cells(column))).collect()
}

pub fn stored_bytes(rows: &[&Row], fields: &[Name]) -> Columns {
    let cells =
        |field| rows.iter().map(|row| &row.cells[field]).map(|it| (it.dtype.into(), it.bytes.clone())).collect();
    fields.iter().map(|&field| (field.into(), cells(field))).collect()
}

impl World {
    /// Writes to the unit the bytes that come with the columns. Returns them by column and then by row.
    pub fn occupy(&mut self, columns: &[WrittenColumn], stripes: &[Stripe]) -> Vec<Vec<Vec<Byte>>> {
        let mut free: Vec<_> = stripes.iter().map(|it| (0..).map(|offset| (it.unit, it.allocation, offset))).collect();
        let mut fill = |(row, &length): (u64, &u64)| {
            let stripe = stripes.iter().rposition(|stripe| stripe.first_row <= row);
            let bytes: Vec<_> = (0..length).filter_map(|_| free[stripe?].next()).collect();
            self.space.extend(&bytes);
            bytes
        };
        columns.iter().map(|column| (0..).zip(column.carried_lengths().iter()).map(&mut fill).collect()).collect()
    }

    /// The unit holds the bytes of the stored cells, of open reads and of an open cut, and no others.
    pub fn check_space(&mut self) {
        for (unit, orders) in self.bench.ledger.drain_orders() {
            self.space.retain(|(_, allocation, _)| !orders.abort.contains(allocation));
            let mut freed = orders.free.iter().flat_map(|slice| bytes_at((unit, slice)));
            assert!(freed.all(|byte| self.space.remove(&byte)), "freed twice");
        }
        let mut needed = distinct_bytes(&self.store.rows);
        needed.extend(self.checkpoint.iter().flat_map(|checkpoint| checkpoint.bytes_of_open_cut()));
        needed.extend(self.readers.iter().flat_map(|(_, bytes)| bytes));
        needed.retain(|byte| byte.0 == self.bench.unit);
        assert!(self.space.is_superset(&needed), "space that is in use was freed");
        assert!(self.space.len() == needed.len(), "space was not freed");
    }

    /// Also those that nobody reads.
    pub fn check_cells(&self) {
        let mut told = BTreeMap::<_, Vec<_>>::new();
        for piece in self.bench.ledger.stored_cells() {
            told.entry((piece.row, piece.field)).or_default().extend(bytes_at((piece.unit, piece.slice)));
        }
        for row in &self.store.rows {
            for (&field, cell) in &row.cells {
                assert_eq!(told.remove(&(row.id, field)).unwrap_or_default(), cell.bytes, "{field} of {}", row.id);
            }
        }
        assert_eq!(told, BTreeMap::new());
    }
}
