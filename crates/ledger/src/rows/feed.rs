//! Remembers which keys were written and cleared, for those who follow a partition.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use headrace_protocol::messages::Changes;
use headrace_protocol::{Error, Result, RowId, ensure, error};

use super::{Filter, Table, list_rows};
use crate::agenda::{Scrap, scrap};
use crate::history::History;

/// A cursor is too old once this many keys have been cleared since it was given out.
const CLEARED_KEYS_MAX: usize = 1 << 18;
/// Or keys of this size together.
const CLEARED_BYTES_MAX: usize = 32 << 20;

/// Only each row's last write is kept, so the feed is no longer than the table, however often rows are rewritten.
#[derive(Default)]
pub struct Feed {
    /// Starts each cursor, so that one from another feed is noticed.
    pub name: String,
    pub position: u64,
    /// Clears up to here have been forgotten.
    pub floor: u64,
    /// A cursor has been used since this was last reset.
    pub was_read: bool,
    written: BTreeMap<u64, RowId>,
    positions: BTreeMap<RowId, u64>,
    cleared: VecDeque<(u64, Arc<str>)>,
    cleared_bytes: usize,
}

pub fn too_old(why: String) -> Error {
    error!(NotFound, "the cursor is too old: {why}; start again without one")
}

impl Feed {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn note_written(&mut self, rows: &[RowId], table: &Table) {
        for &row in rows.iter().filter(|row| table.rows[row].key_bytes().is_some()) {
            self.position += 1;
            self.positions.insert(row, self.position).into_iter().for_each(|old| _ = self.written.remove(&old));
            self.written.insert(self.position, row);
        }
    }

    /// To be called while the rows are still in the table.
    pub fn note_cleared(&mut self, rows: &[RowId], table: &Table) {
        for (row, key) in rows.iter().filter_map(|row| Some((row, table.rows.get(row)?.key()?))) {
            self.position += 1;
            self.positions.remove(row).into_iter().for_each(|old| _ = self.written.remove(&old));
            self.cleared_bytes += key.len();
            self.cleared.push_back((self.position, key.into()));
            while (self.cleared.len() > CLEARED_KEYS_MAX || self.cleared_bytes > CLEARED_BYTES_MAX)
                && let Some((position, forgotten)) = self.cleared.pop_front()
            {
                (self.floor, self.cleared_bytes) = (position, self.cleared_bytes - forgotten.len());
            }
        }
    }

    pub fn into_scrap(self) -> Scrap {
        Box::new(scrap(self.written).chain(scrap(self.positions)).chain(scrap(self.cleared)))
    }

    pub fn position_of(&self, row: RowId) -> Option<u64> {
        self.positions.get(&row).copied()
    }

    /// With their positions, oldest first.
    pub fn cleared_after(&self, since: u64) -> impl Iterator<Item = &(u64, Arc<str>)> + Clone {
        self.cleared.range(self.cleared.partition_point(|&(position, _)| position <= since)..)
    }

    pub fn replay_write(&mut self, row: RowId, position: u64) {
        self.positions.insert(row, position);
    }

    /// To be called once all entries have been replayed.
    pub fn finish_recovery(&mut self, cleared: BTreeMap<u64, String>, table: &Table) {
        self.positions.retain(|row, _| table.rows.get(row).is_some_and(|row| row.key_bytes().is_some()));
        self.written = self.positions.iter().map(|(&row, &position)| (position, row)).collect();
        self.cleared = cleared.into_iter().map(|(position, key)| (position, key.into())).collect();
        self.cleared_bytes = self.cleared.iter().map(|(_, key)| key.len()).sum();
    }

    /// For the changes from now on.
    pub fn cursor(&self) -> String {
        format!("{}.{}", self.name, self.position)
    }

    pub fn since(&self, since: u64, filter: &Filter, table: &Table, history: &History) -> Result<Changes> {
        ensure!(since <= self.position, InvalidInput, "that is not a cursor");
        if since < self.floor {
            return Err(too_old(format!("more than {} keys have been cleared since", self.cleared.len())));
        }
        let written = self.written.range(since + 1..).map(|(_, &row)| row);
        let rows = Vec::from_iter(written.filter(|row| filter.passes(table.rows[row].tag())));
        let cleared = self.cleared_after(since).map(|(_, key)| key.as_bytes()).collect();
        Ok(Changes { changed: list_rows(table, &rows, history), cleared, cursor: self.cursor(), has_more: false })
    }
}
