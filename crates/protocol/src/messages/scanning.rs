//! Between a client and the controller: looking at rows without consuming them.

use super::{Fields, LocatedColumn, RowList};
use crate::limits::{CELLS_PER_CALL_MAX, FIELDS_PER_PARTITION_MAX, check_batch, check_distinct, check_name};
use crate::{Result, ensure};

macro_rules! scanning_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests { Scan = 110 => ScanPage, Passing; } replies { ScanPage = 110 } }
    };
}

/// Roughly what a row, or a cell, costs a reader beyond its bytes.
const OVERHEAD_BYTES: u64 = 128;

messages! {
    /// Asks for the next rows in the order of arrival. Their cells are kept until the request is released.
    Scan {
        partition: String = 1 (string),
        /// As in a [`Take`](super::Take).
        filter: Vec<u8> = 2 (bytes = "vec"),
        key: Option<String> = 3 (string, optional),
        /// If absent, all that any of the rows has.
        fields: Option<Fields> = 4 (message, optional),
        /// Passes over the rows that lack one of `fields`.
        needs_all_fields: bool = 5 (bool),
        with_unfinished: bool = 6 (bool),
        /// The page has neither rows nor places.
        only_describes: bool = 7 (bool),
        rows_max: u64 = 8 (uint64),
        /// The row that reaches it is the last.
        bytes_max: Option<u64> = 9 (uint64, optional),
        /// From the page before.
        cursor: Option<ScanCursor> = 10 (message, optional),
    }

    #[derive(Copy)]
    ScanCursor {
        row: u64 = 1 (uint64),
        /// Rows from this id on came after the scan began.
        end: u64 = 2 (uint64),
        issuer: u64 = 3 (fixed64),
    }

    /// It can be short, or empty, before the end.
    ScanPage {
        rows: RowList = 1 (message, required),
        row_count: u64 = 2 (uint64),
        columns: Vec<LocatedColumn> = 3 (message, repeated),
        /// For each column.
        holders: Vec<Holders> = 4 (message, repeated),
        next: Option<ScanCursor> = 5 (message, optional),
        /// It changes while the deployment is in use.
        activity: u64 = 6 (uint64),
    }

    /// The rows of a page that have a field.
    Holders {
        positions: Vec<u32> = 1 (uint32, repeated),
        unfinished_count: u64 = 2 (uint64),
    }
}

/// What a page has so far.
#[derive(Default)]
pub struct PageLoad {
    pub rows: u64,
    cells: usize,
    bytes: u64,
}

impl PageLoad {
    pub fn add_row(&mut self, label_bytes: usize) {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes.saturating_add(label_bytes as u64 + OVERHEAD_BYTES));
    }

    pub fn add_cell(&mut self, scan: &Scan, length: u64) {
        let read = if scan.only_describes { 0 } else { length };
        (self.cells, self.bytes) = (self.cells + 1, self.bytes.saturating_add(read).saturating_add(OVERHEAD_BYTES));
    }

    pub fn fills(&self, scan: &Scan) -> bool {
        self.rows >= scan.rows_max
            || self.cells + FIELDS_PER_PARTITION_MAX > CELLS_PER_CALL_MAX
            || scan.bytes_max.is_some_and(|bytes_max| self.rows > 0 && self.bytes >= bytes_max)
    }
}

impl Scan {
    pub fn named_fields(&self) -> &[String] {
        self.fields.as_ref().map_or(&[], |fields| &fields.names)
    }

    pub fn check(&self) -> Result<()> {
        check_name("partition", &self.partition)?;
        ensure!(self.rows_max > 0, InvalidInput, "`rows` must be more than 0");
        check_batch(self.rows_max as usize, 0)?;
        self.named_fields().iter().try_for_each(|field| check_name("field", field))?;
        check_distinct("field", self.named_fields())
    }
}
