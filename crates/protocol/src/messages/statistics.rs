//! What the servers have counted. Counters only grow, so a reader finds rates by asking twice.

use std::collections::BTreeMap;

use super::{Limit, WeightsStatistics};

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

messages! {
    /// Asks the controller for its [`Statistics`]. It costs as much as there are partitions, fields and tasks.
    Inspect {}

    Statistics {
        uptime_ms: u64 = 1 (uint64),
        /// Of the controller's process, in bytes.
        rss: u64 = 2 (uint64),
        /// Under TransferQueue's name for the operation, where it has one.
        operations: BTreeMap<String, OperationStatistics> = 3 (btree_map = "string, message"),
        /// Also those that do not exist yet, but that a task waits for.
        partitions: Vec<PartitionStatistics> = 4 (message, repeated),
        rows_max: Option<u64> = 5 (uint64, optional),
        /// A row counts for the unit that has its first field.
        rows_by_unit: BTreeMap<u32, u64> = 6 (btree_map = "uint32, uint64"),
        units_lost: u64 = 7 (uint64),
        clients: u64 = 8 (uint64),
        /// Of the controller's budget for keys, tags and what else it knows of rows.
        used: u64 = 9 (uint64),
        capacity: u64 = 10 (uint64),
        /// Puts that wait for room in that budget.
        waiting_writers: u64 = 11 (uint64),
        /// Those that are away, and whose cells are waited for since they are in a data folder.
        awaited_units: Vec<u32> = 12 (uint32, repeated),
        /// Why the journal has room only for what frees space.
        disk_shortage: Option<String> = 13 (string, optional),
        weights: Vec<WeightsStatistics> = 14 (message, repeated),
    }

    OperationStatistics {
        arrived: u64 = 1 (uint64),
        /// Answered or withdrawn, failures included.
        ended: u64 = 2 (uint64),
        failed: u64 = 3 (uint64),
        /// Of those that succeeded.
        rows: u64 = 4 (uint64),
        /// From arrival to end, so with any wait for rows or room. In microseconds.
        total_micros: f64 = 5 (double),
        /// How many ended within each of [`BUCKET_BOUNDS_MICROS`] but not the one before, and then how many took
        /// longer.
        buckets: Vec<u64> = 6 (uint64, repeated),
    }

    /// A task of a partition.
    #[derive(Eq, PartialOrd, Ord)]
    Consumer {
        partition: String = 1 (string),
        task: String = 2 (string),
    }

    PartitionStatistics {
        name: String = 1 (string),
        exists: bool = 2 (bool),
        is_sealed: bool = 3 (bool),
        rows: u64 = 4 (uint64),
        /// Ids that are set aside for the next rows.
        reserved_rows: u64 = 5 (uint64),
        /// Those that have no field yet.
        bare_rows: u64 = 6 (uint64),
        /// All that it has ever had.
        created_rows: u64 = 7 (uint64),
        bytes: u64 = 8 (uint64),
        /// Of the stored rows: cells whose unit is gone.
        lost_cells: u64 = 9 (uint64),
        fields: BTreeMap<String, FieldStatistics> = 10 (btree_map = "string, message"),
        tasks: BTreeMap<String, TaskStatistics> = 11 (btree_map = "string, message"),
        /// The task whose consumer last added rows, if a consumer did.
        source: Option<Consumer> = 12 (message, optional),
        limit: Limit = 13 (message, required),
        /// Those that wait for that limit.
        waiting_puts: u64 = 14 (uint64),
        /// A write to its existing rows has just found no room in the units.
        has_blocked_writes: bool = 15 (bool),
    }

    FieldStatistics {
        rows: u64 = 1 (uint64),
        /// The task whose consumer last wrote it, if a consumer did.
        writer: Option<Consumer> = 2 (message, optional),
        /// They do not count among its `rows`.
        unfinished_rows: u64 = 3 (uint64),
    }

    TaskStatistics {
        /// Of the rows now stored.
        acknowledged: u64 = 1 (uint64),
        leased: u64 = 2 (uint64),
        set_aside: u64 = 3 (uint64),
        /// Rows that have `fields` and that it has not had, apart from those that it passes over.
        backlog: u64 = 4 (uint64),
        /// Of its oldest waiting request, or else of its last one.
        fields: Vec<String> = 5 (string, repeated),
        /// The fewest rows that its last request would settle for.
        wanted_rows: u64 = 6 (uint64),
        /// Requests that wait now. A consumer that polls in vain counts as one.
        waiting: u64 = 7 (uint64),
        /// For how long some request has been waiting, with none served.
        starved_ms: u64 = 8 (uint64),
        /// Since it last asked for rows, got some or acknowledged some.
        silent_ms: u64 = 9 (uint64),
        /// All the time during which some request waited.
        total_wait_ms: u64 = 10 (uint64),
        consumed_rows: u64 = 11 (uint64),
        /// Delivered again after a consumer had failed on them.
        redelivered_rows: u64 = 12 (uint64),
        /// Rows that would be in the backlog, but fail its filter or have no group.
        passed_over: u64 = 13 (uint64),
    }

    Summarize {}

    TaskSummary {
        name: String = 1 (string),
        /// Of the rows now stored.
        acknowledged: u64 = 2 (uint64),
        leased: u64 = 3 (uint64),
        set_aside: u64 = 4 (uint64),
    }

    PartitionSummary {
        name: String = 1 (string),
        rows: u64 = 2 (uint64),
        bytes: u64 = 3 (uint64),
        /// How many rows have each field.
        fields: BTreeMap<String, u64> = 4 (btree_map = "string, uint64"),
        tasks: Vec<TaskSummary> = 5 (message, repeated),
        is_sealed: bool = 6 (bool),
    }

    Summary {
        partitions: Vec<PartitionSummary> = 1 (message, repeated),
        waiting_takes: u64 = 2 (uint64),
    }
}
