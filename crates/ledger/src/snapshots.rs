//! Rows as they were at one moment, for a request that reads them in steps.
//!
//! Only a row that changes before it has been read is copied.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use headrace_protocol::{RowId, Ticket};

use crate::agenda::{Scrap, scrap};
use crate::cell::{Cell, Place};
use crate::rows::{Row, Table};
use crate::units::Units;

/// A row counts as one more read for each so many bytes of its key and tag, and for each so many cells that are read.
const BYTES_PER_READ: usize = 128;
const CELLS_PER_READ: usize = 8;

/// Of one partition.
pub struct View {
    pub name: String,
    /// Tells the partition from a later one of its name.
    pub birth: u64,
    /// A table's new rows get higher ids than all that it has.
    unread: Range<RowId>,
    /// The unread rows that have changed or gone, as they were.
    earlier: BTreeMap<RowId, Row>,
}

pub struct Snapshot {
    /// Those that have not been read to their end, by birth.
    pub views: VecDeque<View>,
    pub with_cells: bool,
    /// The pieces that were shared when a row that has them was copied.
    pub once_shared: BTreeSet<Place>,
}

impl View {
    pub fn new(name: &str, birth: u64, table: &Table) -> Self {
        Self { name: name.into(), birth, unread: 0..table.ids.max().map_or(0, |id| id + 1), earlier: BTreeMap::new() }
    }

    fn unread_rows<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = (RowId, &'a Row)> {
        let mut stored = table.rows.range(self.unread.clone()).peekable();
        let mut earlier = self.earlier.iter().map(|(&id, row)| (id, row)).peekable();
        std::iter::from_fn(move || {
            let Some(&(next_copy, _)) = earlier.peek() else { return stored.next() };
            stored.next_if(|&(id, _)| id <= next_copy).filter(|&(id, _)| id < next_copy).or_else(|| earlier.next())
        })
    }
}

impl Snapshot {
    pub fn new(views: VecDeque<View>, with_cells: bool) -> Self {
        Self { views, with_cells, once_shared: BTreeSet::new() }
    }

    /// The next rows of the first view, whose table that is, for as long as there are `reads` left. Also returns what
    /// to [pass on to](Self::pass_on_to).
    pub fn peek<'a>(&'a self, table: &'a Table, reads: &mut usize) -> (Vec<(RowId, &'a Row)>, Option<RowId>) {
        let mut rows = Vec::new();
        for (id, row) in self.views[0].unread_rows(table) {
            if *reads == 0 {
                return (rows, Some(id));
            }
            let cells = if self.with_cells { row.cells().len() } else { 0 };
            *reads = reads.saturating_sub(1 + row.listed_bytes() / BYTES_PER_READ + cells / CELLS_PER_READ);
            rows.push((id, row));
        }
        *reads = reads.saturating_sub(1);
        (rows, None)
    }

    /// To that row of the first view, or else to the next view.
    pub fn pass_on_to(&mut self, row: Option<RowId>) {
        match (row, self.views.front_mut()) {
            (Some(row), Some(view)) => (view.unread.start, view.earlier) = (row, view.earlier.split_off(&row)),
            _ => _ = self.views.pop_front(),
        }
    }

    pub fn into_scrap(self) -> Scrap {
        Box::new(scrap(self.views.into_iter().flat_map(|view| view.earlier)).chain(scrap(self.once_shared)))
    }
}

/// By the requests that read them.
#[derive(Default)]
pub struct Snapshots(pub BTreeMap<Ticket, Snapshot>);

impl Snapshots {
    /// To be called before rows change or go, with the birth of their partition.
    pub fn preserve<'a>(
        &mut self,
        birth: u64,
        ids: impl Iterator<Item = &'a RowId> + Clone,
        table: &Table,
        units: &Units,
    ) {
        for Snapshot { views, with_cells, once_shared } in self.0.values_mut() {
            let Ok(position) = views.binary_search_by_key(&birth, |view| view.birth) else { continue };
            let View { unread, earlier, .. } = &mut views[position];
            for (&id, row) in
                ids.clone().filter(|id| unread.contains(id)).filter_map(|id| Some((id, table.rows.get(id)?)))
            {
                earlier.entry(id).or_insert_with(|| row.copy(*with_cells));
                let pieces = row.cells().iter().take_while(|_| *with_cells).flat_map(Cell::pieces);
                once_shared.extend(pieces.filter(|&place| table.holdings.is_shared(place, units)));
            }
        }
    }
}
