//! Between a client and the controller: what TransferQueue's client API needs beyond the native one.

use super::{Fields, RowList, Rows};
use crate::{Blobs, Cells, Format};

macro_rules! sampling_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Configure = 60 => Done, Change if |it| it.sampler.is_none_or(|sampler| sampler.kind() != SamplerKind::Hosted);
            Fetch = 61 => Described, BoundChange;
            Describe = 62 => Described, Passing;
            Retag = 63 => Done, Change;
            Survey = 64 => Progress, Passing;
            Reset = 65 => Done, Change;
            Create = 66 => Created, Change;
            Watch = 67 => Version, Passing;
            Consult = 68 => Question, Passing;
            Verdict = 69 => Done, Passing;
            Govern = 70 => Created, Passing;
        } replies { Described = 60, Progress = 61, Created = 62, Version = 63, Question = 64 } }
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum SamplerKind {
    Sequential = 0,
    Groups = 1,
    RankAware = 2,
    Balanced = 3,
    /// User code, in the process of the connection that configured it.
    Hosted = 4,
}

#[derive(Copy, Clone, PartialEq, prost::Message)]
pub struct Sampler {
    #[prost(enumeration = "SamplerKind", tag = "1")]
    pub kind: i32,
    #[prost(uint64, tag = "2")]
    pub group_size: u64,
    #[prost(uint64, tag = "3")]
    pub ranks: u64,
    /// How long a hosted sampler may take over one call.
    #[prost(uint64, tag = "4")]
    pub call_time_max_ms: u64,
}

/// Changes the settings that are given.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Configure {
    /// Setting it forgets the batches that the last one has cached.
    #[prost(message, optional, tag = "1")]
    pub sampler: Option<Sampler>,
    /// Whether a fetch that finds too few rows is answered at once, with none.
    #[prost(bool, optional, tag = "2")]
    pub is_polling: Option<bool>,
    #[prost(uint64, optional, tag = "3")]
    pub fetch_timeout_ms: Option<u64>,
    /// How many ids a new partition sets aside for its first rows.
    #[prost(uint64, optional, tag = "4")]
    pub reserved_rows: Option<u64>,
    /// For all partitions together.
    #[prost(uint64, optional, tag = "5")]
    pub rows_max: Option<u64>,
}

/// Asks to be the one that configures, which succeeds unless another live connection has.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Govern {}

/// Has the sampler choose among the rows that are ready for a task. They are consumed at once, unless the
/// request is then released as never having been delivered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Fetch {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(string, tag = "2")]
    pub task: String,
    #[prost(string, repeated, tag = "3")]
    pub fields: Vec<String>,
    #[prost(uint64, tag = "4")]
    pub row_count: u64,
    /// If absent, the configured one.
    #[prost(uint64, optional, tag = "5")]
    pub timeout_ms: Option<u64>,
    #[prost(sint64, optional, tag = "6")]
    pub rank: Option<i64>,
    #[prost(sint64, optional, tag = "7")]
    pub batch_index: Option<i64>,
    /// Names the cached batches, in place of `task`.
    #[prost(string, optional, tag = "8")]
    pub cache_name: Option<String>,
    /// In place of the sampler's own.
    #[prost(uint64, optional, tag = "9")]
    pub group_size: Option<u64>,
    /// For a hosted sampler, which alone can read it.
    #[prost(bytes = "vec", tag = "10")]
    pub config: Vec<u8>,
    /// Whether to go on waiting when a hosted sampler chooses no rows.
    #[prost(bool, tag = "11")]
    pub is_patient: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Describe {
    #[prost(string, tag = "1")]
    pub partition: String,
    /// If absent, all rows and reserved ids.
    #[prost(message, optional, tag = "2")]
    pub rows: Option<Rows>,
    /// Those that have never been written are left out. If absent, the fields that all of the rows have.
    #[prost(message, optional, tag = "3")]
    pub fields: Option<Fields>,
    /// Leave out unknown rows, instead of failing.
    #[prost(bool, tag = "4")]
    pub lenient: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Described {
    #[prost(message, required, tag = "1")]
    pub rows: RowList,
    /// Whether each row has all of the fields, of which there is at least one.
    #[prost(bool, repeated, tag = "2")]
    pub is_ready: Vec<bool>,
    #[prost(message, repeated, tag = "3")]
    pub fields: Vec<FieldSchema>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct FieldSchema {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Of the cell that was written last.
    #[prost(message, required, tag = "2")]
    pub format: Format,
    #[prost(uint64, repeated, tag = "3")]
    pub shape: Vec<u64>,
    #[prost(bool, tag = "4")]
    pub is_nested: bool,
    /// If it is nested, each row's rank, or -1 where the row has no tensor.
    #[prost(sint32, repeated, tag = "5")]
    pub ranks: Vec<i32>,
    /// Those rows' shapes, end to end.
    #[prost(uint64, repeated, tag = "6")]
    pub sizes: Vec<u64>,
    /// If a storage backend keeps the field, each row's cell. One that it does not keep has no receipt.
    #[prost(message, optional, tag = "7")]
    pub elsewhere: Option<Cells>,
    #[prost(uint32, tag = "8")]
    pub ragged_axis: u32,
}

/// Replaces whole tags. Unknown rows are ignored.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Retag {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(message, required, tag = "2")]
    pub rows: Rows,
    #[prost(message, required, tag = "3")]
    pub tags: Blobs,
}

/// Asks which rows have some fields, and which ones some tasks have consumed. Reserved ids count as rows with neither.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Survey {
    #[prost(string, tag = "1")]
    pub partition: String,
    /// If absent, all. One that has never been written fails the request.
    #[prost(message, optional, tag = "2")]
    pub fields: Option<Fields>,
    /// If absent, all.
    #[prost(message, optional, tag = "3")]
    pub tasks: Option<Fields>,
    /// Asks for `Progress::is_complete` alone.
    #[prost(bool, tag = "4")]
    pub is_brief: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Marked {
    #[prost(string, tag = "1")]
    pub name: String,
    /// 0 or 1 for each row.
    #[prost(bytes = "vec", tag = "2")]
    pub marks: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Progress {
    /// Ascending.
    #[prost(uint64, repeated, tag = "1")]
    pub ids: Vec<u64>,
    /// In the order in which they were first written.
    #[prost(message, repeated, tag = "2")]
    pub fields: Vec<Marked>,
    #[prost(message, repeated, tag = "3")]
    pub tasks: Vec<Marked>,
    /// Whether all marks are 1. With tasks, there must be a row too.
    #[prost(bool, tag = "4")]
    pub is_complete: bool,
}

/// Has consumed rows offered again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Reset {
    #[prost(string, tag = "1")]
    pub partition: String,
    /// If absent, all.
    #[prost(string, optional, tag = "2")]
    pub task: Option<String>,
}

/// Creates an empty partition, unless there is one.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Create {
    #[prost(string, tag = "1")]
    pub partition: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Created {
    #[prost(bool, tag = "1")]
    pub is_new: bool,
}

/// Waits until a partition's version is not `seen`, or the time is up.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Watch {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(uint64, optional, tag = "2")]
    pub seen: Option<u64>,
    #[prost(uint64, tag = "3")]
    pub timeout_ms: u64,
}

/// Changes with the partition's rows, and with what tasks have had of them.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Version {
    #[prost(uint64, tag = "1")]
    pub number: u64,
}

/// From the sampler's host: waits for the next question. It comes once the last is answered, or has taken too long.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Consult {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Topic {
    Sample = 0,
    /// The partition was removed.
    Forget = 1,
    SaveState = 2,
    LoadState = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Question {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(enumeration = "Topic", tag = "2")]
    pub topic: i32,
    #[prost(message, required, tag = "3")]
    pub fetch: Fetch,
    /// Ascending.
    #[prost(uint64, repeated, tag = "4")]
    pub ready: Vec<u64>,
    /// The first id and the row count of each put that created ready rows.
    #[prost(uint64, repeated, tag = "5")]
    pub puts: Vec<u64>,
    #[prost(bytes = "vec", tag = "6")]
    pub state: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Verdict {
    /// Of the question.
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(string, optional, tag = "2")]
    pub failure: Option<String>,
    /// There are too few rows to ask the sampler.
    #[prost(bool, tag = "3")]
    pub is_premature: bool,
    #[prost(uint64, repeated, tag = "4")]
    pub sampled: Vec<u64>,
    #[prost(uint64, repeated, tag = "5")]
    pub consumed: Vec<u64>,
    #[prost(bytes = "vec", tag = "6")]
    pub state: Vec<u8>,
}
