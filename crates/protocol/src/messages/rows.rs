//! Between a client and the controller: reading and removing rows.

use super::{Fields, LeaseId, Rows};
use crate::{Blobs, Cells, Slice, UnitId};

macro_rules! rows_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Resolve = 13 => Resolved, Passing;
            List = 14 => Listing, Passing;
            Clear = 15 => Done, Change;
            Drop = 16 => Done, Change;
        } replies { Resolved = 12, Listing = 13, RowList = 16 } }
    };
}

/// Asks where cells are.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Resolve {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(message, required, tag = "2")]
    pub rows: Rows,
    /// If absent, the fields that all of the rows have, sorted.
    #[prost(message, optional, tag = "3")]
    pub fields: Option<Fields>,
    /// Leave out a named field that some row lacks, instead of failing.
    #[prost(bool, tag = "4")]
    pub lenient: bool,
    /// Keeps the cells from being freed until the request is released.
    #[prost(bool, tag = "5")]
    pub keeps_cells: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct LocatedColumn {
    #[prost(string, tag = "1")]
    pub field: String,
    #[prost(message, required, tag = "2")]
    pub cells: Cells,
    /// The axis to call ragged when the rows at hand do not differ.
    #[prost(uint32, tag = "3")]
    pub ragged_axis: u32,
    #[prost(uint32, repeated, tag = "4")]
    pub units: Vec<u32>,
    #[prost(uint64, repeated, tag = "5")]
    pub allocations: Vec<u64>,
    #[prost(uint64, repeated, tag = "6")]
    pub offsets: Vec<u64>,
}

impl LocatedColumn {
    /// The row, the unit and the slice of each cell that has bytes. The lists must be of one length.
    pub fn slices(&self) -> impl Iterator<Item = (usize, UnitId, Slice)> {
        self.cells.lengths().iter().enumerate().filter(|(_, length)| **length > 0).map(|(row, &length)| {
            (row, self.units[row], Slice { allocation: self.allocations[row], offset: self.offsets[row], length })
        })
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Resolved {
    #[prost(message, repeated, tag = "1")]
    pub columns: Vec<LocatedColumn>,
    /// Named fields that were left out although some of the rows have them.
    #[prost(string, repeated, tag = "2")]
    pub partial_fields: Vec<String>,
    /// Whether the rows have any field in common, named or not.
    #[prost(bool, tag = "3")]
    pub share_a_field: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct List {
    /// If absent, every partition.
    #[prost(string, optional, tag = "1")]
    pub partition: Option<String>,
    /// As in a [`Take`](super::Take).
    #[prost(bytes = "vec", tag = "2")]
    pub filter: Vec<u8>,
}

/// The rows that have keys, oldest first.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ListedPartition {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub keys: Blobs,
    #[prost(message, required, tag = "3")]
    pub tags: Blobs,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Listing {
    #[prost(message, repeated, tag = "1")]
    pub partitions: Vec<ListedPartition>,
}

/// Removes the rows that meet all of the given conditions. Unknown rows and groups are ignored.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Clear {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(message, optional, tag = "2")]
    pub rows: Option<Rows>,
    /// As in a [`Take`](super::Take).
    #[prost(bytes = "vec", tag = "3")]
    pub filter: Vec<u8>,
    #[prost(message, optional, tag = "4")]
    pub groups: Option<Blobs>,
    /// As in a [`Publish`](super::Publish).
    #[prost(message, optional, tag = "5")]
    pub lease: Option<LeaseId>,
}

/// Removes a partition with all that is known about it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Drop {
    #[prost(string, tag = "1")]
    pub partition: String,
}
