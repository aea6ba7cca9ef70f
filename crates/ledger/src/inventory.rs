//! Lists the cells that have bytes in a unit, for those who check a data folder.

use headrace_protocol::{RowId, Slice, UnitId};

use crate::Ledger;

pub struct StoredCell<'a> {
    pub partition: &'a str,
    pub row: RowId,
    pub key: Option<&'a str>,
    pub field: &'a str,
    /// The one that it was put in.
    pub unit: UnitId,
    pub slice: Slice,
}

impl Ledger {
    /// Partition after partition, and row after row.
    pub fn stored_cells(&self) -> impl Iterator<Item = StoredCell<'_>> {
        self.partitions.iter().flat_map(|(partition, it)| {
            it.table.rows.iter().flat_map(move |(&id, row)| {
                row.cells().iter().filter(|cell| cell.unit != 0).map(move |cell| {
                    let (field, _) = it.table.fields.get_index(cell.field as usize).expect("a field is never removed");
                    StoredCell {
                        partition,
                        row: id,
                        key: row.key.as_deref(),
                        field,
                        unit: cell.unit,
                        slice: cell.slice,
                    }
                })
            })
        })
    }
}
