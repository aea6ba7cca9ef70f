//! Lists the pieces of all cells, for those who check a data folder.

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
        self.all_existing().into_iter().flat_map(|it| {
            let partition = &it.name;
            it.table.rows.iter().flat_map(move |(id, row)| {
                row.cells().iter().flat_map(move |cell| {
                    let (field, key) = (it.table.field_name(cell.field()), row.key());
                    cell.pieces().map(move |(unit, slice)| StoredCell { partition, row: id, key, field, unit, slice })
                })
            })
        })
    }
}
