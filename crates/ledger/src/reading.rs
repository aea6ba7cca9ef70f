//! Answers about a table's rows. Nothing here changes them.

use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{ListedPartition, LocatedColumn, Published, Resolve, Resolved, Taken};
use headrace_protocol::{BlobsBuilder, CellsBuilder, Result, RowId, ensure, error};
use indexmap::IndexSet;

use crate::row::{FieldIndex, Row};
use crate::table::Table;
use crate::units::Units;

/// Some rows of a table, in the order that a request named them.
pub struct Selection<'a> {
    table: &'a Table,
    ids: &'a [RowId],
    rows: Vec<&'a Row>,
}

impl<'a> Selection<'a> {
    /// All of the rows must exist.
    pub fn new(table: &'a Table, ids: &'a [RowId]) -> Self {
        Self { table, ids, rows: ids.iter().map(|id| &table.rows[id]).collect() }
    }

    pub fn describe(&self) -> Published {
        let fields = self.common_fields().into_iter().map(str::to_owned).collect();
        Published { tags: self.rows.iter().map(|row| row.tag()).collect(), fields }
    }

    pub fn resolve(&self, request: &Resolve, units: &Units) -> Result<Resolved> {
        let mut resolved = Resolved { share_a_field: self.shared_indexes().next().is_some(), ..Default::default() };
        let names: IndexSet<&str> = match &request.fields {
            Some(fields) => fields.names.iter().map(String::as_str).collect(),
            None => self.common_fields().into_iter().collect(),
        };
        check_batch(self.rows.len(), names.len())?;
        for name in names {
            let index = self.table.field(name).map(|(index, _)| index);
            let has_it = |row: &&Row| index.is_some_and(|index| row.cell(index).is_some());
            match self.rows.iter().position(|row| !has_it(row)) {
                None => resolved.columns.push(self.locate(name, units)?),
                Some(_) if request.lenient => {
                    resolved.partial_fields.extend(self.rows.iter().any(has_it).then(|| name.to_owned()));
                }
                Some(position) => return Err(error!(NotFound, "{} has no field {name:?}", self.name_of(position))),
            }
        }
        Ok(resolved)
    }

    /// All of the rows must be ready in all of the fields.
    pub fn deliver(&self, fields: &[String], units: &Units) -> Taken {
        Taken {
            ids: self.ids.to_vec(),
            has_key: self.rows.iter().map(|row| row.key.is_some()).collect(),
            keys: self.rows.iter().map(|row| row.key.as_deref().unwrap_or_default()).collect(),
            tags: self.rows.iter().map(|row| row.tag()).collect(),
            columns: fields.iter().map(|name| self.locate(name, units).expect("ready cells are not lost")).collect(),
        }
    }

    fn shared_indexes(&self) -> impl Iterator<Item = FieldIndex> {
        let candidates = self.rows.first().into_iter().flat_map(|row| row.cells()).map(|cell| cell.field);
        candidates.filter(|&index| self.rows.iter().all(|row| row.cell(index).is_some()))
    }

    /// Sorted by name. A lost cell counts, so that reading it fails rather than leaving its field out.
    fn common_fields(&self) -> Vec<&'a str> {
        let names = self.shared_indexes().filter_map(|index| self.table.fields.get_index(index as usize));
        let mut names: Vec<_> = names.map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// All of the rows must have the field.
    fn locate(&self, name: &str, units: &Units) -> Result<LocatedColumn> {
        let mut column = LocatedColumn { field: name.to_owned(), ..Default::default() };
        let Some((index, field)) = self.table.field(name) else { return Ok(column) };
        let mut cells = CellsBuilder::default();
        for (position, row) in self.rows.iter().enumerate() {
            let cell = row.cell(index).expect("the row has the field");
            ensure!(
                !units.has_lost(cell),
                Unavailable,
                "field {name:?} of {} was lost with storage unit {}",
                self.name_of(position),
                cell.unit
            );
            let format = cells.format(&cell.format);
            cells.push(format, &cell.shape, cell.slice.length);
            column.units.push(cell.unit);
            column.allocations.push(cell.slice.allocation);
            column.offsets.push(cell.slice.offset);
        }
        Ok(LocatedColumn { cells: cells.finish(), ragged_axis: field.ragged_axis(), ..column })
    }

    fn name_of(&self, position: usize) -> String {
        match &self.rows[position].key {
            Some(key) => format!("key {key:?}"),
            None => format!("row {}", self.ids[position]),
        }
    }
}

pub fn list(name: &str, table: &Table) -> ListedPartition {
    let (mut keys, mut tags) = (BlobsBuilder::default(), BlobsBuilder::default());
    for (key, row) in table.rows.values().filter_map(|row| Some((row.key.as_ref()?, row))) {
        keys.push(key.as_bytes());
        tags.push(row.tag());
    }
    ListedPartition { name: name.to_owned(), keys: keys.finish(), tags: tags.finish() }
}
