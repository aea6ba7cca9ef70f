use std::time::Duration;

use headrace_protocol::messages::{LeaseId, Rows, WrittenColumn};
use headrace_protocol::{Result, ensure};

use super::column::{Column, ColumnCells};
use super::rows::{Group, encode_each, encode_groups, encode_keys};
use super::tag::Tag;
use crate::calls::{EncodedPartition, EncodedPut};
use crate::runtime::Call;

/// Columns, keys and tags for some rows. Each is optional, and all must agree on the number of rows.
#[must_use]
pub struct Put(Result<EncodedPut>);

impl Default for Put {
    fn default() -> Self {
        Self::new()
    }
}

impl Put {
    /// A put of nothing.
    pub fn new() -> Self {
        Self(Ok(EncodedPut::default()))
    }

    /// Names the rows. Unknown keys are created. Without keys, the rows are new.
    pub fn keys(self, keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.with(encode_keys(keys), |put, keys| put.rows = Some(keys))
    }

    /// One for each row, to be merged into its stored tag.
    pub fn tags(self, tags: impl IntoIterator<Item = Tag>) -> Self {
        let tags = encode_each(tags, |writer, row, tag| {
            tag.encode(writer, 0).map_err(|error| error.context(format_args!("row {row}")))
        });
        self.with(tags, |put, tags| put.tags = Some(tags))
    }

    /// One for each row, such as its prompt's id. A take can then ask for whole groups.
    pub fn groups(self, groups: impl IntoIterator<Item: Into<Group>>) -> Self {
        self.with(encode_groups(groups), |put, groups| put.groups = Some(groups))
    }

    /// Writes a field, over any value that the rows have in it.
    pub fn column(self, field: &str, column: Column) -> Self {
        let column = column.0.map_err(|error| error.context(format_args!("field {field:?}")));
        self.with(column, |put, ColumnCells { cells, parts }| {
            put.columns.push(WrittenColumn { field: field.to_owned(), cells: cells.finish(), ragged_axis: None });
            put.parts.extend(parts);
        })
    }

    /// How long to wait for room in a full store. The default is 30 seconds. It also limits the wait for a restart.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(Ok(timeout), |put, timeout| put.timeout = Some(timeout))
    }

    pub(super) fn through_batch(self, rows: Rows, lease: LeaseId) -> Self {
        Self(self.0.and_then(|put| {
            ensure!(put.rows.is_none(), InvalidInput, "a put into a batch takes no keys");
            Ok(EncodedPut { rows: Some(rows), lease: Some(lease), ..put })
        }))
    }

    pub(super) fn send(self, partition: &EncodedPartition) -> Call<()> {
        Call::or_failed(self.0.and_then(|put| partition.put(put))).void()
    }

    /// The first part that is malformed fails the put.
    fn with<T>(self, part: Result<T>, add: impl FnOnce(&mut EncodedPut, T)) -> Self {
        Self(self.0.and_then(|mut put| part.map(|part| add(&mut put, part)).map(|()| put)))
    }
}
