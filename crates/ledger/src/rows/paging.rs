//! Copies a table's rows into the pages of a checkpoint.

use std::collections::BTreeMap;

use headrace_protocol::messages::{Chunk, Page};
use headrace_protocol::{Result, RowId};

use super::{Picked, Table, list_rows};
use crate::history::History;
use crate::units::Units;

/// A page is closed once its cells, keys and tags reach this size. It bounds the memory of a client that saves or loads.
const PAGE_BYTES: u64 = 32 << 20;
/// Roughly what a row, and each of its cells, adds to a page's description.
const DESCRIPTION_BYTES: u64 = 256;

pub fn pages(name: &str, table: &Table, with_cells: bool, history: &History, units: &Units) -> Result<Vec<Page>> {
    let page = |ids: &[RowId]| {
        let picked = Picked::new(table, ids);
        let fields = if with_cells { picked.common_fields() } else { Vec::new() };
        let (put_positions, put_sizes) =
            ids.iter().map(|id| (table.rows[id].put_position, table.rows[id].put_size)).unzip();
        let rows = list_rows(table, ids, history);
        let chunk = Chunk { partition: name.into(), rows, put_positions, put_sizes, columns: Vec::new() };
        Ok(Page { chunk, columns: picked.locate_all(&fields, units)? })
    };

    // One page is open for each set of fields, with its rows and its size.
    let (mut open, mut closed) = (BTreeMap::<Vec<u32>, (Vec<RowId>, u64)>::new(), Vec::new());
    for (&id, row) in &table.rows {
        let cells = if with_cells { row.cells() } else { &[] };
        let (ids, bytes) = open.entry(cells.iter().map(|cell| cell.field).collect()).or_default();
        ids.push(id);
        *bytes += cells.iter().map(|cell| cell.slice.length + DESCRIPTION_BYTES).sum::<u64>();
        *bytes += (row.tag().len() + row.key.as_deref().map_or(0, str::len)) as u64 + DESCRIPTION_BYTES;
        if *bytes >= PAGE_BYTES {
            closed.push(page(&std::mem::take(ids)));
            *bytes = 0;
        }
    }
    closed.extend(open.values().filter(|(ids, _)| !ids.is_empty()).map(|(ids, _)| page(ids)));
    closed.into_iter().collect()
}
