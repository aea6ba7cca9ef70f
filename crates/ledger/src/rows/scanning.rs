//! Pages through a table's rows, and remembers nothing between pages.

use std::collections::{BTreeMap, HashSet};

use headrace_protocol::messages::{Holders, LocatedColumn, PageLoad, Rows, Scan, ScanCursor, ScanPage};
use headrace_protocol::{Blobs, CellsBuilder, Result, RowId, ensure};

use super::{Filter, Picked, Row, Table, list_rows};
use crate::cell::{Cell, FieldIndex};
use crate::history::History;
use crate::units::Units;

/// For one page, which keeps other requests waiting.
const ROWS_PASSED_OVER_MAX: usize = 32_768;

impl Table {
    pub fn scan(&self, scan: &Scan, history: &History, units: &Units) -> Result<ScanPage> {
        let (cursor, filter) = (self.start_of(scan, history)?, Filter::parse(&scan.filter)?);
        let named = HashSet::<_>::from_iter(scan.named_fields().iter().filter_map(|name| Some(self.field(name)?.0)));
        let is_wanted = |cell: &&Cell| {
            (scan.with_unfinished || !cell.is_unfinished()) && (scan.fields.is_none() || named.contains(&cell.field()))
        };
        let needed = if scan.needs_all_fields { scan.named_fields().len() } else { 0 };
        let passes = |row: &Row| row.cells().iter().filter(is_wanted).count() >= needed && filter.passes(row.tag());

        let (mut page, mut load, mut passed_over) = (ScanPage::default(), PageLoad::default(), 0);
        let (mut ids, mut by_field) = (Vec::new(), BTreeMap::<FieldIndex, Holders>::new());
        for (id, row) in self.rows.range(cursor.row..cursor.end.max(cursor.row)) {
            if load.fills(scan) || passed_over >= ROWS_PASSED_OVER_MAX {
                page.next = Some(ScanCursor { row: id, ..cursor });
                break;
            }
            if !passes(row) {
                passed_over += 1;
                continue;
            }
            for cell in row.cells().iter().filter(is_wanted) {
                let holders = by_field.entry(cell.field()).or_default();
                holders.positions.push(ids.len() as u32);
                holders.unfinished_count += u64::from(cell.is_unfinished());
                load.add_cell(scan, cell.length());
            }
            load.add_row(row.listed_bytes());
            ids.push(id);
        }
        for (field, holders) in by_field {
            let holding = Vec::from_iter(holders.positions.iter().map(|&position| ids[position as usize]));
            page.columns.push(match scan.only_describes {
                true => self.describe_cells(field, &holding),
                false => Picked::new(self, &holding).locate(self.field_name(field), units)?,
            });
            page.holders.push(holders);
        }
        let rows = list_rows(self, if scan.only_describes { &[] } else { &ids }, history);
        Ok(ScanPage { rows, row_count: load.rows, ..page })
    }

    fn start_of(&self, scan: &Scan, history: &History) -> Result<ScanCursor> {
        let whole = ScanCursor { row: 0, end: history.next_row, issuer: history.issuer };
        let cursor = scan.cursor.unwrap_or(whole);
        ensure!(
            history.accepts(cursor.issuer, cursor.end.saturating_sub(1)),
            NotFound,
            "the rows that the scan began with have been replaced by a checkpoint's, or lost in a restart"
        );
        let Some(key) = &scan.key else { return Ok(cursor) };
        let found = self.look_up(&Rows::by_key(Blobs::joining(&[key.as_bytes()])), history)?[0];
        Ok(found.map_or(ScanCursor { end: 0, ..whole }, |row| ScanCursor { row, end: row + 1, ..whole }))
    }

    fn describe_cells(&self, field: FieldIndex, ids: &[RowId]) -> LocatedColumn {
        let mut cells = CellsBuilder::default();
        for cell in ids.iter().filter_map(|id| self.rows[id].cell(field)) {
            let format = cells.format(&cell.form().format);
            cells.push(format, &cell.form().shape, cell.length());
        }
        LocatedColumn { field: self.field_name(field).into(), cells: cells.finish(), ..LocatedColumn::default() }
    }
}
