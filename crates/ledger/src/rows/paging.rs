//! Copies tables' rows into the pages of a checkpoint.

use std::collections::{BTreeMap, HashMap, VecDeque};

use headrace_protocol::messages::{Chunk, LocatedColumn, Page, Pieces, Share, WrittenColumn};
use headrace_protocol::{CellsBuilder, Format, Kind, Result, RowId};

use super::reading::Finder;
use super::{Table, list_rows};
use crate::cell::{FieldIndex, Place};
use crate::history::History;
use crate::units::Units;

/// A page is closed once its cells, keys and tags reach this size. It bounds the memory of a client that saves or loads.
const PAGE_BYTES: u64 = 32 << 20;
/// Roughly what a row, and each of its cells, adds to a page's description.
const DESCRIPTION_BYTES: u64 = 256;

pub struct Pager<'a> {
    pub pages: VecDeque<Page>,
    history: &'a History,
    units: &'a Units,
    /// Of the shared pieces that the pages have so far.
    numbers: HashMap<Place, u64>,
}

impl<'a> Pager<'a> {
    pub fn new(history: &'a History, units: &'a Units) -> Self {
        Self { pages: VecDeque::new(), history, units, numbers: HashMap::new() }
    }

    pub fn add_table(&mut self, name: &str, table: &Table, with_cells: bool) -> Result<()> {
        // One page is open for each set of fields, with its rows and its size.
        let mut open = BTreeMap::<Vec<FieldIndex>, (Vec<RowId>, u64)>::new();
        for (id, row) in table.rows.iter() {
            let cells = if with_cells { row.cells() } else { &[] };
            let (ids, bytes) = open.entry(cells.iter().map(|cell| cell.field()).collect()).or_default();
            ids.push(id);
            *bytes += cells.iter().map(|cell| cell.length().min(PAGE_BYTES) + DESCRIPTION_BYTES).sum::<u64>();
            *bytes += (row.tag().len() + row.key_bytes().map_or(0, <[u8]>::len)) as u64 + DESCRIPTION_BYTES;
            if *bytes >= PAGE_BYTES {
                self.add_page(
                    name,
                    table,
                    &Vec::from_iter(cells.iter().map(|cell| cell.field())),
                    &std::mem::take(ids),
                )?;
                *bytes = 0;
            }
        }
        let mut rest = open.iter().filter(|(_, (ids, _))| !ids.is_empty());
        rest.try_for_each(|(fields, (ids, _))| self.add_page(name, table, fields, ids))
    }

    fn add_page(&mut self, name: &str, table: &Table, fields: &[FieldIndex], ids: &[RowId]) -> Result<()> {
        let mut carried = Vec::new();
        let columns =
            fields.iter().map(|&field| self.describe(table, field, ids, &mut carried)).collect::<Result<_>>()?;
        let (put_positions, put_sizes) = ids.iter().map(|id| table.rows[id].place_in_put()).unzip();
        let rows = list_rows(table, ids, self.history);
        let chunk = Chunk { partition: name.into(), rows, put_positions, put_sizes, columns };
        self.pages.push_back(Page { chunk, bytes: as_one_cell(carried) });
        Ok(())
    }

    /// `carried` gets the pieces whose bytes come with the column, each in the unit that serves it.
    fn describe(
        &mut self,
        table: &Table,
        field: FieldIndex,
        ids: &[RowId],
        carried: &mut Vec<Place>,
    ) -> Result<WrittenColumn> {
        let mut column = WrittenColumn { field: table.field_name(field).into(), ..WrittenColumn::default() };
        let (mut cells, mut pieces, mut has_shares) = (CellsBuilder::default(), Pieces::default(), false);
        let mut finder = Finder::new(table, self.units);
        for (position, &id) in (0..).zip(ids) {
            let cell = table.rows[&id].cell(field).expect("the row has the field");
            let format = cells.format(&cell.form().format);
            cells.push(format, &cell.form().shape, cell.length());
            column.unfinished.extend(cell.is_unfinished().then_some(position));
            column.tethers.extend(cell.tether().map(|key| (position, key.to_string())));
            let mut last = None;
            for place @ (home, slice) in cell.pieces() {
                let (unit, share) = (finder.server_of(home, id, field)?, self.share_of(place, table));
                carried.extend(share.has_bytes().then_some((unit, slice)));
                has_shares |= share != Share::Sole;
                // Neighbours that nothing shares come back as one piece.
                match (last.replace(share), share, pieces.lengths.last_mut()) {
                    (Some(Share::Sole), Share::Sole, Some(length)) => *length += slice.length,
                    _ => pieces.push(slice.length, share),
                }
            }
        }
        Ok(WrittenColumn { cells: cells.finish(), pieces: has_shares.then_some(pieces), ..column })
    }

    fn share_of(&mut self, place: Place, table: &Table) -> Share {
        if !table.holdings.is_shared(place, self.units) {
            return Share::Sole;
        }
        let new = self.numbers.len() as u64 + 1;
        match *self.numbers.entry(place).or_insert(new) {
            number if number == new => Share::First(number),
            number => Share::Again(number),
        }
    }
}

fn as_one_cell(mut places: Vec<Place>) -> LocatedColumn {
    places.dedup_by(|(next_unit, next), (unit, slice)| {
        let follows = (*next_unit, next.allocation, next.offset) == (*unit, slice.allocation, slice.range().end);
        slice.length += if follows { next.length } else { 0 };
        follows
    });
    let mut cells = CellsBuilder::default();
    let format = cells.format(&Format::plain(Kind::Bytes));
    cells.push(format, &[], places.iter().map(|(_, slice)| slice.length).sum());
    let mut column = LocatedColumn { cells: cells.finish(), ..LocatedColumn::default() };
    places.into_iter().for_each(|(unit, slice)| column.push(unit, slice));
    column
}
