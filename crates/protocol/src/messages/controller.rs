//! Between a client and the controller: writing, reading and removing rows.

use std::collections::HashSet;

use super::{Contact, LeaseId, RowList, Rows, Stripe};
use crate::limits::{KEY_BYTES_MAX, check_batch, check_name};
use crate::tag::{Reader, Token};
use crate::{Blobs, Cells, Result, Slice, UnitId, ensure};

/// Asks for the live units.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Directory {}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Units {
    #[prost(btree_map = "uint32, message", tag = "1")]
    pub contacts: std::collections::BTreeMap<u32, Contact>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct WrittenColumn {
    #[prost(string, tag = "1")]
    pub field: String,
    #[prost(message, required, tag = "2")]
    pub cells: Cells,
    /// Of a jagged column: the axis of a row on which it was declared ragged.
    #[prost(uint32, optional, tag = "3")]
    pub ragged_axis: Option<u32>,
}

impl WrittenColumn {
    pub fn total_bytes(columns: &[Self]) -> u64 {
        columns.iter().fold(0, |total, column| total.saturating_add(column.cells.total_bytes()))
    }
}

/// Makes a put's keys, cells and tags visible, all at once.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Publish {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(uint64, tag = "2")]
    pub row_count: u64,
    /// Unknown keys are created and unknown ids fail. If empty, the rows are new and have no keys.
    #[prost(message, required, tag = "3")]
    pub rows: Rows,
    /// One for each row, or none.
    #[prost(message, required, tag = "4")]
    pub tags: Blobs,
    #[prost(message, repeated, tag = "5")]
    pub columns: Vec<WrittenColumn>,
    /// Where the cells lie. None if they have no bytes.
    #[prost(message, repeated, tag = "6")]
    pub stripes: Vec<Stripe>,
    /// Asks for a [`Published`] that describes the rows.
    #[prost(bool, tag = "8")]
    pub describe: bool,
    /// One label for each row, or none. An empty one leaves the row's group as it is.
    #[prost(message, required, tag = "9")]
    pub groups: Blobs,
    /// Of a put through a batch, which is refused if the batch has lost its rows.
    #[prost(message, optional, tag = "10")]
    pub lease: Option<LeaseId>,
    /// Asks for the partition's [`Voided`] cells. A put of no rows does only that.
    #[prost(bool, tag = "20")]
    pub collects_voided: bool,
}

impl Publish {
    /// Fails unless the parts that are given agree on the number of rows.
    pub fn new(
        partition: &str,
        rows: Option<Rows>,
        tags: Option<Blobs>,
        groups: Option<Blobs>,
        columns: Vec<WrittenColumn>,
    ) -> Result<Self> {
        let [tag_count, group_count] = [&tags, &groups].map(|given| given.as_ref().map(Blobs::len));
        let count = rows.as_ref().map(Rows::len).or(columns.first().map(|column| column.cells.len()));
        let Some(count) = count.or(tag_count).or(group_count) else {
            return Err(crate::error!(InvalidInput, "a put needs columns, keys or tags"));
        };
        for (what, given) in [("tags", tag_count.unwrap_or(count)), ("groups", group_count.unwrap_or(count))] {
            ensure!(given == count, InvalidInput, "got {given} {what} for {count} rows");
        }
        let (rows, tags, groups) = (rows.unwrap_or_default(), tags.unwrap_or_default(), groups.unwrap_or_default());
        Ok(Self {
            partition: partition.into(),
            row_count: count as u64,
            rows,
            tags,
            groups,
            columns,
            ..Self::default()
        })
    }

    pub fn total_bytes(&self) -> u64 {
        WrittenColumn::total_bytes(&self.columns)
    }

    /// Checks all that does not depend on the stored state.
    pub fn check(&self) -> Result<()> {
        let rows = self.row_count as usize;
        check_name("partition", &self.partition)?;
        check_batch(rows, self.columns.len())?;
        let counts = [self.rows.keys.len(), self.rows.ids.len(), self.tags.len(), self.groups.len()];
        for (what, count) in ["keys", "rows", "tags", "groups"].into_iter().zip(counts) {
            ensure!(count == 0 || count == rows, InvalidInput, "got {count} {what} for {rows} rows");
        }
        ensure!(self.rows.len() <= rows, InvalidInput, "rows are named both by key and by id");
        check_distinct("key", self.rows.keys.keys()?)?;
        check_distinct("row", &self.rows.ids)?;
        self.groups.iter()?.filter(|label| !label.is_empty()).try_for_each(check_group)?;
        check_distinct("field", self.columns.iter().map(|column| &column.field))?;
        self.columns.iter().try_for_each(|WrittenColumn { field, cells, .. }| {
            check_name("field", field)?;
            cells.check(rows).map_err(|error| error.context(format_args!("field {field:?}")))
        })
    }
}

fn check_group(label: &[u8]) -> Result<()> {
    let mut reader = Reader::new(label);
    let length = match reader.token()? {
        Token::Text(text) if reader.rest().is_empty() => text.len(),
        Token::Int(_) if reader.rest().is_empty() => 0,
        _ => return Err(crate::error!(InvalidInput, "a group must be a string or an integer")),
    };
    ensure!(length <= KEY_BYTES_MAX, InvalidInput, "a group's label has {length} bytes; the limit is {KEY_BYTES_MAX}");
    Ok(())
}

pub(super) fn check_distinct<T, I>(what: &str, items: I) -> Result<()>
where
    T: Copy + Eq + std::hash::Hash + std::fmt::Debug,
    I: IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
{
    let mut items = items.into_iter();
    if items.len() > 1 {
        let mut seen = HashSet::with_capacity(items.len());
        if let Some(repeated) = items.find(|&item| !seen.insert(item)) {
            return Err(crate::error!(InvalidInput, "{what} {repeated:?} is repeated"));
        }
    }
    Ok(())
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Published {
    #[prost(message, required, tag = "1")]
    pub rows: RowList,
    /// The fields that all of the rows now have, sorted.
    #[prost(string, repeated, tag = "2")]
    pub fields: Vec<String>,
    #[prost(message, repeated, tag = "20")]
    pub voided: Vec<Voided>,
    /// Whether the rest did not fit into this reply.
    #[prost(bool, tag = "21")]
    pub has_more_voided: bool,
}

/// A cell that was cleared or overwritten, whose value a storage backend still keeps. One client gets it, to free that.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Voided {
    #[prost(uint64, tag = "1")]
    pub row: u64,
    #[prost(string, tag = "2")]
    pub field: String,
    #[prost(message, required, tag = "3")]
    pub format: crate::Format,
    #[prost(uint64, repeated, tag = "4")]
    pub shape: Vec<u64>,
    /// Otherwise it was overwritten.
    #[prost(bool, tag = "5")]
    pub was_cleared: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Fields {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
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
    /// As in a [`Publish`].
    #[prost(message, optional, tag = "5")]
    pub lease: Option<LeaseId>,
}

/// Removes a partition with all that is known about it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Drop {
    #[prost(string, tag = "1")]
    pub partition: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Summarize {}

#[derive(Clone, PartialEq, prost::Message)]
pub struct TaskSummary {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Of the rows now stored.
    #[prost(uint64, tag = "2")]
    pub acknowledged: u64,
    #[prost(uint64, tag = "3")]
    pub leased: u64,
    #[prost(uint64, tag = "4")]
    pub set_aside: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct PartitionSummary {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub rows: u64,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// How many rows have each field.
    #[prost(btree_map = "string, uint64", tag = "4")]
    pub fields: std::collections::BTreeMap<String, u64>,
    #[prost(message, repeated, tag = "5")]
    pub tasks: Vec<TaskSummary>,
    #[prost(bool, tag = "6")]
    pub is_sealed: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Summary {
    #[prost(message, repeated, tag = "1")]
    pub partitions: Vec<PartitionSummary>,
    #[prost(uint64, tag = "2")]
    pub waiting_takes: u64,
}
