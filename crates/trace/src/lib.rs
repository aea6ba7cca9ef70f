//! The format of recorded traces: one JSON object a line, each complete in itself, so that any number of processes can
//! append to one file. `docs/formats/traces.md` describes it.
//!
//! Every later release must read these records. Entries and operations may be added; any other change needs a new
//! [`VERSION`].
#![forbid(unsafe_code)]

use serde::{Deserialize, Serialize};

pub const VERSION: u64 = 1;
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
    /// Of the tags that were written, all together.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tag_bytes: u64,
    /// The kind of the call's error. Its message could quote keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The cells of one field that were written or read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub field: String,
    /// For each row.
    pub bytes: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Put,
    Get,
    Take,
    Fetch,
    Describe,
    Retag,
    List,
    Clear,
    /// A clear by filter or by group, of which the client does not learn the rows.
    ClearWhere,
    Drop,
    SetLifetime,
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

impl Record {
    pub fn row_count(&self) -> usize {
        self.ids.len().max(self.keys.len())
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
