use std::time::Duration;

use headrace_protocol::messages::{GivenTags, WrittenColumn};
use headrace_protocol::{Result, ensure};

use super::column::{Column, ColumnCells};
use super::link::Link;
use super::rows::{Group, encode_each, encode_groups, encode_keys};
use super::tag::Tag;
use crate::calls::{EncodedPartition, EncodedPut, Lease};
use crate::runtime::Call;

/// Columns, keys and tags for some rows. Each is optional, and all must agree on the number of rows.
#[must_use]
pub struct Put {
    put: Result<EncodedPut>,
    positions: Option<Vec<usize>>,
}

impl Default for Put {
    fn default() -> Self {
        Self::new()
    }
}

impl Put {
    /// A put of nothing.
    pub fn new() -> Self {
        Self { put: Ok(EncodedPut::default()), positions: None }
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
        self.with(tags, |put, tags| put.tags = Some(GivenTags::ForEach(tags)))
    }

    /// The same for all rows.
    pub fn tag(self, tag: &Tag) -> Self {
        let tags = encode_each([tag], |writer, _, tag| tag.encode(writer, 0));
        self.with(tags, |put, tags| put.tags = Some(GivenTags::ForAll(tags)))
    }

    /// One for each row, such as its prompt's id. A take can then ask for whole groups.
    pub fn groups(self, groups: impl IntoIterator<Item: Into<Group>>) -> Self {
        self.with(encode_groups(groups), |put, groups| put.groups = Some(groups))
    }

    /// Writes a field, over any value that the rows have in it.
    pub fn column(self, field: &str, column: Column) -> Self {
        let column = column.0.map_err(|error| error.context(format_args!("field {field:?}")));
        self.with(column, |put, ColumnCells { cells, parts, repeats }| {
            put.columns
                .push(WrittenColumn::new(field.into(), cells.finish(), None).with_repeats(put.columns.len(), &repeats));
            put.parts.extend(parts);
        })
    }

    /// How long to wait for room in a full store. The default is 30 seconds. It also limits the wait for a restart.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(Ok(timeout), |put, timeout| put.timeout = Some(timeout))
    }

    /// Through a batch: only to the rows at these positions.
    pub fn rows(self, positions: impl IntoIterator<Item = usize>) -> Self {
        Self { positions: Some(positions.into_iter().collect()), ..self }
    }

    /// Through a batch: also acknowledges the rows, in the same step.
    pub fn acknowledge(self) -> Self {
        self.with(Ok(()), |put, ()| put.acknowledges = true)
    }

    pub(super) fn appending(self, finishes: bool) -> Self {
        self.with(Ok(()), |put, ()| (put.appends, put.finishes) = (true, finishes))
    }

    pub(super) fn linking(self, link: Link, partition: &str) -> Self {
        self.with(link.encode(partition), |put, link| put.link = Some(link))
    }

    pub(super) fn send(self, partition: &EncodedPartition, lease: Option<&Lease>) -> Call<()> {
        let send = |mut put: EncodedPut| {
            if let Some(lease) = lease {
                ensure!(put.rows.is_none(), InvalidInput, "a put into a batch takes no keys");
                (put.rows, put.lease) = (Some(lease.rows_at(self.positions.as_deref())?), Some(lease.id()));
            }
            ensure!(lease.is_some() || self.positions.is_none(), InvalidInput, "only a batch has rows by position");
            partition.put(put)
        };
        Call::or_failed(self.put.and_then(send)).void()
    }

    /// The first part that is malformed fails the put.
    fn with<T>(self, part: Result<T>, add: impl FnOnce(&mut EncodedPut, T)) -> Self {
        Self { put: self.put.and_then(|mut put| part.map(|part| add(&mut put, part)).map(|()| put)), ..self }
    }
}
