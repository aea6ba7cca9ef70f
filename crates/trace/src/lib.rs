//! The format of recorded traces: one JSON object a line, each complete in itself, so that any number of processes can
//! append to one file. `docs/formats/traces.md` describes it.
//!
//! Every later release must read these records. A change needs a new [`VERSION`] unless an earlier reader can ignore
//! it and still count the same rows and bytes.
#![forbid(unsafe_code)]

use serde::{Deserialize, Serialize};

/// Each version has only added to the one before, so one reader serves for all.
pub const VERSION: u64 = 2;
/// How every record begins. It cannot occur inside one, since JSON escapes the quotes in a string.
pub const MARKER: &str = r#"{"headrace_trace":"#;
/// Of the files in a folder of traces.
pub const EXTENSION: &str = "trace";
/// Digests and workers have this many bits, which tools that hold JSON's numbers in doubles keep intact.
pub const NUMBER_BITS: u32 = 53;

/// One call that has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "headrace_trace")]
    pub version: u64,
    /// Stands for one run of a controller. Ids and keys mean something only within it.
    pub deployment: u64,
    /// Stands for one client in one process.
    pub worker: u64,
    /// Counts the worker's records from 0, so that a reader can tell that some are missing.
    pub number: u64,
    /// Since 1970, by the clock of the worker's host.
    pub start_us: u64,
    pub duration_us: u64,
    pub operation: Operation,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<u64>,
    /// A keyed digest of each row's key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<Column>,
    /// Those that were linked, cleared or counted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// An append leaves its cells unfinished, or a get accepts such cells.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unfinished: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_rows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_bytes: Option<u64>,
    /// Of the tags that were written, all together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag_bytes: u64,
    /// The kind of the call's error. Its message could quote keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The cells of one field that were written or read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub field: String,
    /// For each row.
    pub bytes: Vec<u64>,
    /// Of a sliced read: where in its value each row's bytes begin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts: Vec<u64>,
    /// Of a write: the position of each row whose bytes came with an earlier row, and the position of that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<(usize, usize)>,
}

/// What a link is to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub partition: String,
    /// Digests: one for all rows, or one for each.
    pub keys: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Put,
    Append,
    Link,
    Get,
    Take,
    Fetch,
    Describe,
    Retag,
    List,
    Clear,
    /// A clear by filter or by group, of which the client does not learn the rows.
    ClearWhere,
    ClearFields,
    ClearFieldsWhere,
    Drop,
    SetLifetime,
    SetLimit,
    Count,
    ListFields,
    ListPartitions,
    Seal,
    Create,
    Reset,
    Survey,
    Watch,
    Follow,
    ListGroups,
    ListSetAside,
    /// One that a later release has added.
    #[default]
    #[serde(other)]
    Other,
}

impl Column {
    /// Where in its value the bytes of the row at a position end.
    pub fn end(&self, position: usize) -> u64 {
        self.starts.get(position).unwrap_or(&0).saturating_add(self.bytes[position])
    }
}

impl Operation {
    pub fn writes_cells(self) -> bool {
        matches!(self, Self::Put | Self::Append | Self::Link)
    }
}

impl Record {
    pub fn end_us(&self) -> u64 {
        self.start_us.saturating_add(self.duration_us)
    }

    pub fn row_count(&self) -> usize {
        self.ids.len().max(self.keys.len())
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
