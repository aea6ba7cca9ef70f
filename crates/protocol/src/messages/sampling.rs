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
            Verdict = 69 => Done, BoundChange;
            ClaimSettings = 70 => Claimed, BoundChange;
        } replies { Described = 60, Progress = 61, Created = 62, Version = 63, Question = 64, Claimed = 65 } }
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

messages! {
    #[derive(Copy)]
    Sampler {
        kind: i32 = 1 (enumeration = "SamplerKind"),
        group_size: u64 = 2 (uint64),
        ranks: u64 = 3 (uint64),
        /// How long a hosted sampler may take over one call.
        call_time_max_ms: u64 = 4 (uint64),
    }

    /// Changes the settings that are given.
    Configure {
        /// Setting it forgets the batches that the last one has cached.
        sampler: Option<Sampler> = 1 (message, optional),
        /// Whether a fetch that finds too few rows is answered at once, with none.
        is_polling: Option<bool> = 2 (bool, optional),
        fetch_timeout_ms: Option<u64> = 3 (uint64, optional),
        /// How many ids a new partition sets aside for its first rows.
        reserved_rows: Option<u64> = 4 (uint64, optional),
        /// For all partitions together.
        rows_max: Option<u64> = 5 (uint64, optional),
        /// Those that are not given, apart from the sampler, go back to their defaults.
        resets: bool = 6 (bool),
    }

    /// Asks to be the one that configures, which succeeds unless another live connection has.
    ClaimSettings {
        /// Also from an owner that has lost its connection, and may yet come back.
        force: bool = 1 (bool),
    }

    Claimed {
        /// Absent while the owner is away.
        is_new: Option<bool> = 1 (bool, optional),
    }

    /// Has the sampler choose among the rows that are ready for a task. They are consumed at once, unless the
    /// request is then released as never having been delivered.
    Fetch {
        partition: String = 1 (string),
        task: String = 2 (string),
        fields: Vec<String> = 3 (string, repeated),
        row_count: u64 = 4 (uint64),
        /// If absent, the configured one.
        timeout_ms: Option<u64> = 5 (uint64, optional),
        rank: Option<i64> = 6 (sint64, optional),
        batch_index: Option<i64> = 7 (sint64, optional),
        /// Names the cached batches, in place of `task`.
        cache_name: Option<String> = 8 (string, optional),
        /// In place of the sampler's own.
        group_size: Option<u64> = 9 (uint64, optional),
        /// For a hosted sampler, which alone can read it.
        config: Vec<u8> = 10 (bytes = "vec"),
        /// Whether to go on waiting when a hosted sampler chooses no rows.
        is_patient: bool = 11 (bool),
    }

    Describe {
        partition: String = 1 (string),
        /// If absent, all rows and reserved ids.
        rows: Option<Rows> = 2 (message, optional),
        /// Those that have never been written are left out. If absent, the fields that all of the rows have.
        fields: Option<Fields> = 3 (message, optional),
        /// Leave out unknown rows, instead of failing.
        lenient: bool = 4 (bool),
    }

    Described {
        rows: RowList = 1 (message, required),
        /// Whether each row has all of the fields, of which there is at least one.
        is_ready: Vec<bool> = 2 (bool, repeated),
        fields: Vec<FieldSchema> = 3 (message, repeated),
    }

    FieldSchema {
        name: String = 1 (string),
        /// Of the cell that was written last.
        format: Format = 2 (message, required),
        shape: Vec<u64> = 3 (uint64, repeated),
        is_nested: bool = 4 (bool),
        /// If it is nested, each row's rank, or -1 where the row has no tensor.
        ranks: Vec<i32> = 5 (sint32, repeated),
        /// Those rows' shapes, end to end.
        sizes: Vec<u64> = 6 (uint64, repeated),
        /// If a storage backend keeps the field, each row's cell. One that it does not keep has no receipt.
        elsewhere: Option<Cells> = 7 (message, optional),
        ragged_axis: u32 = 8 (uint32),
    }

    /// Replaces whole tags. Unknown rows are ignored.
    Retag {
        partition: String = 1 (string),
        rows: Rows = 2 (message, required),
        tags: Blobs = 3 (message, required),
    }

    /// Asks which rows have some fields, and which ones some tasks have consumed. Reserved ids count as rows with
    /// neither.
    Survey {
        partition: String = 1 (string),
        /// If absent, all. One that has never been written fails the request.
        fields: Option<Fields> = 2 (message, optional),
        /// If absent, all.
        tasks: Option<Fields> = 3 (message, optional),
        /// Asks for `Progress::is_complete` alone.
        is_brief: bool = 4 (bool),
    }

    Marked {
        name: String = 1 (string),
        /// 0 or 1 for each row.
        marks: Vec<u8> = 2 (bytes = "vec"),
    }

    Progress {
        /// Ascending.
        ids: Vec<u64> = 1 (uint64, repeated),
        /// In the order in which they were first written.
        fields: Vec<Marked> = 2 (message, repeated),
        tasks: Vec<Marked> = 3 (message, repeated),
        /// Whether all marks are 1. With tasks, there must be a row too.
        is_complete: bool = 4 (bool),
    }

    /// Has consumed rows offered again.
    Reset {
        partition: String = 1 (string),
        /// If absent, all.
        task: Option<String> = 2 (string, optional),
    }

    /// Creates an empty partition, unless there is one.
    Create {
        partition: String = 1 (string),
    }

    Created {
        is_new: bool = 1 (bool),
    }

    /// Waits until a partition's version is not `seen`, or the time is up.
    Watch {
        partition: String = 1 (string),
        seen: Option<u64> = 2 (uint64, optional),
        timeout_ms: u64 = 3 (uint64),
    }

    /// Changes with the partition's rows, and with what tasks have had of them.
    Version {
        number: u64 = 1 (uint64),
    }

    /// From the sampler's host: waits for the next question. It comes once the last is answered, or has taken too long.
    Consult {}

    Question {
        number: u64 = 1 (uint64),
        topic: i32 = 2 (enumeration = "Topic"),
        fetch: Fetch = 3 (message, required),
        /// Ascending.
        ready: Vec<u64> = 4 (uint64, repeated),
        /// The first id and the row count of each put that created ready rows.
        puts: Vec<u64> = 5 (uint64, repeated),
        state: Vec<u8> = 6 (bytes = "vec"),
    }

    Verdict {
        /// Of the question.
        number: u64 = 1 (uint64),
        failure: Option<String> = 2 (string, optional),
        /// There are too few rows to ask the sampler.
        is_premature: bool = 3 (bool),
        sampled: Vec<u64> = 4 (uint64, repeated),
        consumed: Vec<u64> = 5 (uint64, repeated),
        state: Vec<u8> = 6 (bytes = "vec"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Topic {
    Sample = 0,
    /// The partition was removed.
    Forget = 1,
    SaveState = 2,
    LoadState = 3,
}
