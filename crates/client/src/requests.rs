//! What to put, and what to take.

use std::time::Duration;

use bytes::Bytes;
use headrace_protocol::messages::{self, Publish, Rows, WrittenColumn};
use headrace_protocol::tag::Writer;
use headrace_protocol::{Blobs, BlobsBuilder, Result, ensure};

use crate::column::Encoded;
use crate::raw::{PUT_TIMEOUT, TAKE_TIMEOUT, whole_millis};
use crate::{Column, Tag};

pub(crate) fn encode_keys(keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Blobs> {
    let mut builder = BlobsBuilder::default();
    keys.into_iter().try_for_each(|key| builder.push_key(key.as_ref()))?;
    Ok(builder.finish())
}

/// Columns, keys and tags for some rows. Each is optional, and all must agree on the number of rows.
#[derive(Default)]
#[must_use]
pub struct Put {
    keys: Option<Result<Blobs>>,
    tags: Option<Vec<Tag>>,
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

    /// Writes a field, over any value that the rows have in it.
    pub fn column(mut self, field: &str, column: Column) -> Self {
        self.columns.push((field.to_owned(), column));
        self
    }

    /// How long to wait for room in a full store. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// `ids` names the rows of a batch.
    pub(crate) fn encode(self, partition: &str, ids: Option<Vec<u64>>) -> Result<(Publish, Vec<Bytes>, Duration)> {
        ensure!(ids.is_none() || self.keys.is_none(), InvalidInput, "a put into a batch takes no keys");
        let rows = self.keys.transpose()?.map(Rows::by_key).or(ids.map(Rows::by_id));
        let tags = self.tags.as_deref().map(encode_tags).transpose()?;
        let (mut columns, mut all_parts) = (Vec::new(), Vec::new());
        for (field, Column(encoded)) in self.columns {
            let Encoded { cells, parts } = encoded.map_err(|error| error.context(format_args!("field {field:?}")))?;
            columns.push(WrittenColumn { field, cells: cells.finish(), ragged_axis: None });
            all_parts.extend(parts);
        }
        Ok((Publish::new(partition, rows, tags, columns)?, all_parts, self.timeout.unwrap_or(PUT_TIMEOUT)))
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

/// A request for rows that a task has not had yet.
#[derive(Clone)]
#[must_use]
pub struct Take(pub(crate) messages::Take);

impl Take {
    /// Exactly `rows` rows that have all of `fields`, oldest first.
    pub fn new(task: &str, fields: impl IntoIterator<Item: Into<String>>, rows: usize) -> Self {
        Self(messages::Take {
            task: task.to_owned(),
            fields: fields.into_iter().map(Into::into).collect(),
            row_count: rows as u64,
            timeout_ms: whole_millis(TAKE_TIMEOUT),
            ..Default::default()
        })
    }

    /// How long to wait for the rows. The default is 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout_ms = whole_millis(timeout);
        self
    }
}
