//! Copies tables' rows into the pages of a checkpoint.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use headrace_protocol::messages::{Chunk, LocatedColumn, Page, Pieces, SavedPartition, Share, WrittenColumn};
use headrace_protocol::{CellsBuilder, Format, Kind, Result, RowId};

use super::reading::{Finder, describe_rows};
use super::{Row, Table};
use crate::agenda::{Scrap, scrap};
use crate::cell::{FieldIndex, Place};
use crate::history::History;
use crate::units::Units;

/// A page is closed once its cells, keys and tags reach this size. It bounds the memory of a client that saves or loads.
const PAGE_BYTES: u64 = 32 << 20;
/// Roughly what a row, and each of its cells, adds to a page's description.
const DESCRIPTION_BYTES: u64 = 256;

#[derive(Default)]
pub struct Pager {
    pages: VecDeque<Page>,
    /// Of the shared pieces that the pages have so far.
    numbers: BTreeMap<Place, u64>,
}

/// Where rows are from.
pub struct Source<'a> {
    /// As it was at the cut.
    pub partition: &'a SavedPartition,
    /// As it is now.
    pub table: &'a Table,
    /// Pieces that may have been shared at the cut, and no longer be.
    pub once_shared: &'a BTreeSet<Place>,
    pub history: &'a History,
    pub units: &'a Units,
}

#[derive(Default)]
struct OpenPage<'a> {
    ids: Vec<RowId>,
    rows: Vec<&'a Row>,
    bytes: u64,
}

impl Pager {
    pub fn add_rows(&mut self, rows: &[(RowId, &Row)], with_cells: bool, source: &Source<'_>) -> Result<()> {
        // One page is open for each set of fields.
        let (mut open, mut fields) = (BTreeMap::<Vec<FieldIndex>, OpenPage<'_>>::new(), Vec::new());
        for &(id, row) in rows {
            let cells = if with_cells { row.cells() } else { &[] };
            fields.splice(.., cells.iter().map(|cell| cell.field()));
            let page = match open.get_mut(&fields) {
                Some(page) => page,
                None => open.entry(fields.clone()).or_default(),
            };
            page.ids.push(id);
            page.rows.push(row);
            page.bytes += cells.iter().map(|cell| cell.length().min(PAGE_BYTES) + DESCRIPTION_BYTES).sum::<u64>();
            page.bytes += row.listed_bytes() as u64 + DESCRIPTION_BYTES;
            if page.bytes >= PAGE_BYTES {
                self.add_page(&fields, &std::mem::take(page), source)?;
            }
        }
        let mut rest = open.iter().filter(|(_, page)| !page.ids.is_empty());
        rest.try_for_each(|(fields, page)| self.add_page(fields, page, source))
    }

    pub fn finish(self) -> (VecDeque<Page>, Scrap) {
        (self.pages, Box::new(scrap(self.numbers)))
    }

    fn add_page(&mut self, fields: &[FieldIndex], page: &OpenPage<'_>, source: &Source<'_>) -> Result<()> {
        let mut carried = Vec::new();
        let columns =
            fields.iter().map(|&field| self.describe(field, page, source, &mut carried)).collect::<Result<_>>()?;
        let (put_positions, put_sizes) = page.rows.iter().map(|row| row.place_in_put()).unzip();
        let rows = describe_rows(&page.ids, &page.rows, source.history);
        let chunk = Chunk { partition: source.partition.name.clone(), rows, put_positions, put_sizes, columns };
        self.pages.push_back(Page { chunk, bytes: as_one_cell(carried) });
        Ok(())
    }

    /// `carried` gets the pieces whose bytes come with the column, each in the unit that serves it.
    fn describe(
        &mut self,
        field: FieldIndex,
        page: &OpenPage<'_>,
        source: &Source<'_>,
        carried: &mut Vec<Place>,
    ) -> Result<WrittenColumn> {
        let name = &source.partition.fields[field as usize].name;
        let mut column = WrittenColumn { field: name.clone(), ..WrittenColumn::default() };
        let (mut cells, mut pieces, mut has_shares) = (CellsBuilder::default(), Pieces::default(), false);
        let mut finder = Finder::new(source.units);
        for (position, (&id, row)) in (0..).zip(page.ids.iter().zip(&page.rows)) {
            let cell = row.cell(field).expect("the row has the field");
            let format = cells.format(&cell.form().format);
            cells.push(format, &cell.form().shape, cell.length());
            column.unfinished.extend(cell.is_unfinished().then_some(position));
            column.tethers.extend(cell.tether().map(|key| (position, key.to_string())));
            let mut last = None;
            for place @ (home, slice) in cell.pieces() {
                let (unit, share) = (finder.server_of(home, name, id, row)?, self.share_of(place, source));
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

    fn share_of(&mut self, place: Place, source: &Source<'_>) -> Share {
        if let Some(&number) = self.numbers.get(&place) {
            return Share::Again(number);
        }
        if !source.table.holdings.is_shared(place, source.units) && !source.once_shared.contains(&place) {
            return Share::Sole;
        }
        let number = self.numbers.len() as u64 + 1;
        self.numbers.insert(place, number);
        Share::First(number)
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
