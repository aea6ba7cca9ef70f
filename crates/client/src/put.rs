use std::time::Duration;

use bytes::Bytes;
use headrace_protocol::messages::{LeaseId, Publish, Rows, WrittenColumn};
use headrace_protocol::tag::Writer;
use headrace_protocol::{Blobs, BlobsBuilder, Result, ensure};

use crate::column::Encoded;
use crate::raw::PUT_TIMEOUT;
use crate::rows::{encode_groups, encode_keys};
use crate::{Column, Group, Tag};

/// Columns, keys and tags for some rows. Each is optional, and all must agree on the number of rows.
#[derive(Default)]
#[must_use]
pub struct Put {
    keys: Option<Result<Blobs>>,
    tags: Option<Vec<Tag>>,
    groups: Option<Result<Blobs>>,
    columns: Vec<(String, Column)>,
    timeout: Option<Duration>,
}

impl Put {
    /// A put of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the rows. Unknown keys are created. Without keys, the rows are new.
    pub fn keys(self, keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { keys: Some(encode_keys(keys)), ..self }
    }

    /// One for each row, to be merged into its stored tag.
    pub fn tags(self, tags: impl IntoIterator<Item = Tag>) -> Self {
        Self { tags: Some(tags.into_iter().collect()), ..self }
    }

    /// One for each row, such as its prompt's id. A take can then ask for whole groups.
    pub fn groups(self, groups: impl IntoIterator<Item: Into<Group>>) -> Self {
        Self { groups: Some(encode_groups(groups)), ..self }
    }

    /// Writes a field, over any value that the rows have in it.
    pub fn column(mut self, field: &str, column: Column) -> Self {
        self.columns.push((field.to_owned(), column));
        self
    }

    /// How long to wait for room in a full store. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// `batch` names the rows of a batch, and its lease.
    pub(crate) fn encode(
        self,
        partition: &str,
        batch: Option<(Rows, LeaseId)>,
    ) -> Result<(Publish, Vec<Bytes>, Duration)> {
        ensure!(batch.is_none() || self.keys.is_none(), InvalidInput, "a put into a batch takes no keys");
        let (batch, lease) = batch.unzip();
        let rows = self.keys.transpose()?.map(Rows::by_key).or(batch);
        let tags = self.tags.as_deref().map(encode_tags).transpose()?;
        let (mut columns, mut all_parts) = (Vec::new(), Vec::new());
        for (field, Column(encoded)) in self.columns {
            let Encoded { cells, parts } = encoded.map_err(|error| error.context(format_args!("field {field:?}")))?;
            columns.push(WrittenColumn { field, cells: cells.finish(), ragged_axis: None });
            all_parts.extend(parts);
        }
        Ok((
            Publish { lease, ..Publish::new(partition, rows, tags, self.groups.transpose()?, columns)? },
            all_parts,
            self.timeout.unwrap_or(PUT_TIMEOUT),
        ))
    }
}

fn encode_tags(tags: &[Tag]) -> Result<Blobs> {
    let (mut builder, mut writer) = (BlobsBuilder::default(), Writer::default());
    for (row, tag) in tags.iter().enumerate() {
        writer.clear();
        tag.encode(&mut writer, 0).map_err(|error| error.context(format_args!("row {row}")))?;
        builder.push_within_limits(writer.as_bytes())?;
    }
    Ok(builder.finish())
}
