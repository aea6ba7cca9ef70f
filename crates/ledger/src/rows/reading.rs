//! Answers about a table's rows. Nothing here changes them.

use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{LocatedColumn, Resolve, Resolved, RowList};
use headrace_protocol::tag::{self, Token};
use headrace_protocol::{CellsBuilder, Error, Result, RowId, UnitId, error};
use indexmap::IndexSet;

use super::row::Row;
use super::table::Table;
use crate::cell::FieldIndex;
use crate::history::History;
use crate::units::Units;

/// Some rows of a table, in the order that a request named them.
pub struct Picked<'a> {
    table: &'a Table,
    ids: &'a [RowId],
    rows: Vec<&'a Row>,
    /// Cells that are still growing count too.
    pub with_unfinished: bool,
}

impl<'a> Picked<'a> {
    /// All of the rows must exist.
    pub fn new(table: &'a Table, ids: &'a [RowId]) -> Self {
        Self { table, ids, rows: ids.iter().map(|id| &table.rows[id]).collect(), with_unfinished: false }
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
            let has_it = |row: &&Row| index.is_some_and(|index| self.has(row, index));
            match self.rows.iter().position(|row| !has_it(row)) {
                None => resolved.columns.push(self.locate(name, units)?),
                Some(_) if request.lenient => {
                    resolved.partial_fields.extend(self.rows.iter().any(has_it).then(|| name.to_owned()));
                }
                Some(position) => return Err(self.table.lack_of(self.ids[position], name)),
            }
        }
        Ok(resolved)
    }

    /// All of the rows must have all of the fields.
    pub fn locate_all(&self, fields: &[impl AsRef<str>], units: &Units) -> Result<Vec<LocatedColumn>> {
        fields.iter().map(|name| self.locate(name.as_ref(), units)).collect()
    }

    fn shared_indexes(&self) -> impl Iterator<Item = FieldIndex> {
        let candidates = self.rows.first().into_iter().flat_map(|row| row.cells()).map(|cell| cell.field());
        candidates.filter(|&index| self.rows.iter().all(|row| self.has(row, index)))
    }

    fn has(&self, row: &Row, field: FieldIndex) -> bool {
        row.cell(field).is_some_and(|cell| self.with_unfinished || !cell.is_unfinished())
    }

    /// Sorted by name. A lost cell counts, so that reading it fails rather than leaving its field out.
    pub fn common_fields(&self) -> Vec<&'a str> {
        let names = self.shared_indexes().filter_map(|index| self.table.fields.get_index(index as usize));
        let mut names: Vec<_> = names.map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// All of the rows must have the field.
    pub(super) fn locate(&self, name: &str, units: &Units) -> Result<LocatedColumn> {
        let mut column = LocatedColumn { field: name.to_owned(), ..Default::default() };
        let Some((index, field)) = self.table.field(name) else { return Ok(column) };
        let (mut cells, mut finder) = (CellsBuilder::for_rows(self.rows.len()), Finder::new(units));
        column.reserve(self.rows.len());
        for (&id, row) in self.ids.iter().zip(&self.rows) {
            let cell = row.cell(index).expect("the row has the field");
            let format = cells.format(&cell.form().format);
            cells.push(format, &cell.form().shape, cell.length());
            for (home, slice) in cell.pieces() {
                column.push(finder.server_of(home, name, id, row)?, slice);
            }
        }
        let (usual, may_repeat) =
            (self.rows.is_empty().then(|| field.usual_cell()).flatten(), !self.table.holdings.owners.is_empty());
        Ok(LocatedColumn { cells: cells.finish(), ragged_axis: field.ragged_axis(), usual, may_repeat, ..column })
    }
}

/// Finds the units that serve pieces, which are mostly the same from one to the next.
pub struct Finder<'a> {
    units: &'a Units,
    home: UnitId,
    server: UnitId,
}

impl<'a> Finder<'a> {
    pub fn new(units: &'a Units) -> Self {
        Self { units, home: 0, server: 0 }
    }

    /// Fails if the piece, which is of that field and row, is lost.
    pub fn server_of(&mut self, home: UnitId, field: &str, id: RowId, row: &Row) -> Result<UnitId> {
        if home != self.home {
            if self.units.has_lost(home) {
                let row = row.name(id);
                return Err(error!(Unavailable, "field {field:?} of {row} was lost with storage unit {home}").lasting());
            }
            (self.home, self.server) = (home, self.units.server_of(home));
        }
        Ok(self.server)
    }
}

impl Table {
    /// For a row that has no finished cell in the field.
    pub fn lack_of(&self, id: RowId, field: &str) -> Error {
        let row = self.rows[&id].name(id);
        match self.fields.get(field).is_some_and(|field| field.unfinished.contains(id)) {
            true => error!(NotFound, "field {field:?} of {row} is unfinished"),
            false => error!(NotFound, "{row} has no field {field:?}"),
        }
    }
}

/// An id that is only reserved is listed as a row with nothing in it.
pub fn list_rows(table: &Table, ids: &[RowId], history: &History) -> RowList {
    let vacant = Row::default();
    let rows: Vec<_> = ids.iter().map(|id| table.rows.get(id).unwrap_or(&vacant)).collect();
    describe_rows(ids, &rows, history)
}

pub fn describe_rows(ids: &[RowId], rows: &[&Row], history: &History) -> RowList {
    RowList {
        ids: ids.to_vec(),
        has_key: rows.iter().map(|row| row.key_bytes().is_some()).collect(),
        keys: rows.iter().map(|row| row.key_bytes().unwrap_or_default()).collect(),
        tags: rows.iter().map(|row| row.tag()).collect(),
        groups: rows.iter().map(|row| row.group().unwrap_or_default()).collect(),
        issuer: history.issuer,
    }
}

/// A group's label, for a message.
pub fn show_group(label: &[u8]) -> String {
    match tag::comparable(label) {
        Some(Token::Int(number)) => number.to_string(),
        Some(Token::Text(text)) => format!("{text:?}"),
        _ => "?".into(),
    }
}
