//! What the servers have counted. Counters only grow, so a reader finds rates by asking twice.

use std::collections::BTreeMap;

macro_rules! statistics_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Summarize = 19 => Summary, Passing;
            Inspect = 25 => Statistics, Passing;
        } replies { Summary = 15, Statistics = 19 } }
    };
}

/// The upper bounds of [`OperationStatistics::buckets`], in microseconds.
pub const BUCKET_BOUNDS_MICROS: [u64; 16] =
    [10, 25, 50, 100, 250, 500, 1_000, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000];

/// Asks the controller for its [`Statistics`]. It costs as much as there are partitions, fields and tasks.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Inspect {}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Statistics {
    #[prost(uint64, tag = "1")]
    pub uptime_ms: u64,
    /// Of the controller's process, in bytes.
    #[prost(uint64, tag = "2")]
    pub rss: u64,
    /// Under TransferQueue's name for the operation, where it has one.
    #[prost(btree_map = "string, message", tag = "3")]
    pub operations: BTreeMap<String, OperationStatistics>,
    /// Also those that do not exist yet, but that a task waits for.
    #[prost(message, repeated, tag = "4")]
    pub partitions: Vec<PartitionStatistics>,
    #[prost(uint64, optional, tag = "5")]
    pub rows_max: Option<u64>,
    /// A row counts for the unit that has its first field.
    #[prost(btree_map = "uint32, uint64", tag = "6")]
    pub rows_by_unit: BTreeMap<u32, u64>,
    #[prost(uint64, tag = "7")]
    pub units_lost: u64,
    #[prost(uint64, tag = "8")]
    pub clients: u64,
    /// Of the controller's budget for keys, tags and what else it knows of rows.
    #[prost(uint64, tag = "9")]
    pub used: u64,
    #[prost(uint64, tag = "10")]
    pub capacity: u64,
    /// Puts that wait for room in that budget.
    #[prost(uint64, tag = "11")]
    pub waiting_writers: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct OperationStatistics {
    #[prost(uint64, tag = "1")]
    pub arrived: u64,
    /// Answered or withdrawn, failures included.
    #[prost(uint64, tag = "2")]
    pub ended: u64,
    #[prost(uint64, tag = "3")]
    pub failed: u64,
    /// Of those that succeeded.
    #[prost(uint64, tag = "4")]
    pub rows: u64,
    /// From arrival to end, so with any wait for rows or room. In microseconds.
    #[prost(double, tag = "5")]
    pub total_micros: f64,
    /// How many ended within each of [`BUCKET_BOUNDS_MICROS`] but not the one before, and then how many took longer.
    #[prost(uint64, repeated, tag = "6")]
    pub buckets: Vec<u64>,
}

/// A task of a partition.
#[derive(Eq, PartialOrd, Ord, Clone, PartialEq, prost::Message)]
pub struct Consumer {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(string, tag = "2")]
    pub task: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct PartitionStatistics {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bool, tag = "2")]
    pub exists: bool,
    #[prost(bool, tag = "3")]
    pub is_sealed: bool,
    #[prost(uint64, tag = "4")]
    pub rows: u64,
    /// Ids that are set aside for the next rows.
    #[prost(uint64, tag = "5")]
    pub reserved_rows: u64,
    /// Those that have no field yet.
    #[prost(uint64, tag = "6")]
    pub bare_rows: u64,
    /// All that it has ever had.
    #[prost(uint64, tag = "7")]
    pub created_rows: u64,
    #[prost(uint64, tag = "8")]
    pub bytes: u64,
    /// Of the stored rows: cells whose unit is gone.
    #[prost(uint64, tag = "9")]
    pub lost_cells: u64,
    #[prost(btree_map = "string, message", tag = "10")]
    pub fields: BTreeMap<String, FieldStatistics>,
    #[prost(btree_map = "string, message", tag = "11")]
    pub tasks: BTreeMap<String, TaskStatistics>,
    /// The task whose consumer last added rows, if a consumer did.
    #[prost(message, optional, tag = "12")]
    pub source: Option<Consumer>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct FieldStatistics {
    #[prost(uint64, tag = "1")]
    pub rows: u64,
    /// The task whose consumer last wrote it, if a consumer did.
    #[prost(message, optional, tag = "2")]
    pub writer: Option<Consumer>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct TaskStatistics {
    /// Of the rows now stored.
    #[prost(uint64, tag = "1")]
    pub acknowledged: u64,
    #[prost(uint64, tag = "2")]
    pub leased: u64,
    #[prost(uint64, tag = "3")]
    pub set_aside: u64,
    /// Rows that have `fields` and that it has not had, apart from those that it passes over.
    #[prost(uint64, tag = "4")]
    pub backlog: u64,
    /// Of its oldest waiting request, or else of its last one.
    #[prost(string, repeated, tag = "5")]
    pub fields: Vec<String>,
    /// The fewest rows that its last request would settle for.
    #[prost(uint64, tag = "6")]
    pub wanted_rows: u64,
    /// Requests that wait now. A consumer that polls in vain counts as one.
    #[prost(uint64, tag = "7")]
    pub waiting: u64,
    /// For how long some request has been waiting, with none served.
    #[prost(uint64, tag = "8")]
    pub starved_ms: u64,
    /// Since it last asked for rows, got some or acknowledged some.
    #[prost(uint64, tag = "9")]
    pub silent_ms: u64,
    /// All the time during which some request waited.
    #[prost(uint64, tag = "10")]
    pub total_wait_ms: u64,
    #[prost(uint64, tag = "11")]
    pub consumed_rows: u64,
    /// Delivered again after a consumer had failed on them.
    #[prost(uint64, tag = "12")]
    pub redelivered_rows: u64,
    /// Rows that would be in the backlog, but fail its filter or have no group.
    #[prost(uint64, tag = "13")]
    pub passed_over: u64,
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
    pub fields: BTreeMap<String, u64>,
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
