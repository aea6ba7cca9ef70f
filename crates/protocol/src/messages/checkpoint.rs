//! Saving and loading checkpoints.
//!
//! [`SavedState`], [`Chunk`] and the messages within them are stored in checkpoint files, so a field's number and
//! meaning never change.

use std::collections::BTreeMap;

use roaring::RoaringTreemap;

use super::journal::Set;
use super::{Fields, LeaseId, Lifetime, Limit, LocatedColumn, Order, RowList, Sampler, Stripe, WrittenColumn};
use crate::{Result, error};

macro_rules! checkpoint_table {
    ($($others:tt)*) => {
        tables! { $($others)* requests {
            Cut = 80 => CutMade, Passing;
            TurnPage = 81 => Page, Passing;
            BeginLoad = 82 => Done, Passing;
            Stage = 83 => Done, Passing;
            Commit = 84 => Done, BoundChange;
            CheckResumed = 85 => Resumed, Passing;
        } replies { CutMade = 80, Page = 81, Resumed = 82 } }
    };
}

messages! {
    /// All that the controller knows, apart from the rows.
    SavedState {
        next_row: u64 = 1 (uint64),
        /// For each issuer, the ids below which its handles name these very rows.
        issuers: BTreeMap<u64, u64> = 2 (btree_map = "fixed64, uint64"),
        partitions: Vec<SavedPartition> = 3 (message, repeated),
        /// A hosted sampler's.
        sampler_state: Option<Vec<u8>> = 4 (bytes = "vec", optional),
        /// If one was configured. Only a controller that has none takes it.
        sampler: Option<Sampler> = 5 (message, optional),
    }

    SavedPartition {
        name: String = 1 (string),
        fields: Vec<SavedField> = 2 (message, repeated),
        tasks: Vec<SavedTask> = 3 (message, repeated),
        samples: Vec<SavedSample> = 4 (message, repeated),
        reserved_start: u64 = 5 (uint64),
        reserved_end: u64 = 6 (uint64),
        is_sealed: bool = 7 (bool),
        lifetime: Lifetime = 8 (message, required),
        limit: Limit = 9 (message, required),
        /// The public rows to which a cell has been tethered since they were written.
        once_tethered: Vec<u64> = 10 (uint64, repeated),
    }

    SavedField {
        name: String = 1 (string),
        declared_axis: Option<u32> = 2 (uint32, optional),
        observed_axis: Option<u32> = 3 (uint32, optional),
        is_nested: bool = 4 (bool),
        /// The tasks that have written it to rows that they held, each with the fields that it takes.
        writers: BTreeMap<String, Fields> = 5 (btree_map = "string, message"),
    }

    /// Leases are not stored, so their rows are offered again.
    SavedTask {
        name: String = 1 (string),
        acknowledged: Vec<u64> = 2 (uint64, repeated),
        set_aside: Vec<u64> = 3 (uint64, repeated),
        /// By row, for those that are to be used again.
        uses: BTreeMap<u64, u64> = 4 (btree_map = "uint64, uint64"),
        failures: BTreeMap<u64, u64> = 5 (btree_map = "uint64, uint64"),
        /// How many batches it has had.
        deliveries: u64 = 6 (uint64),
        draws: Vec<SavedDraws> = 7 (message, repeated),
        /// Its marks, oldest first. Each has the mark's name, and what the task had had by then.
        marks: Vec<SavedTask> = 8 (message, repeated),
        /// By row: its place in the order in which rows were first delivered, if a mark can bring it back.
        turns: BTreeMap<u64, u64> = 9 (btree_map = "uint64, uint64"),
        /// The rows that a rewind has brought back, and that come before all others.
        rewound: Vec<u64> = 10 (uint64, repeated),
    }

    /// Where a seeded order has got to.
    SavedDraws {
        /// These four are those of the takes that use it.
        fields: Vec<String> = 1 (string, repeated),
        filter: Vec<u8> = 2 (bytes = "vec"),
        group_size: Option<u64> = 3 (uint64, optional),
        order: Order = 4 (message, required),
        generator: u64 = 5 (fixed64),
        clock: f64 = 6 (double),
        /// The rows that have drawn their turn, group after group.
        rows: Vec<u64> = 7 (uint64, repeated),
        /// One for each group, or for each row if there are none. The lowest comes first.
        turns: Vec<f64> = 8 (double, repeated),
    }

    /// A batch that a built-in sampler has cached.
    SavedSample {
        cache_name: String = 1 (string),
        batch_index: Option<i64> = 2 (sint64, optional),
        rank: i64 = 3 (sint64),
        rows: Vec<u64> = 4 (uint64, repeated),
        /// The task for which the rows are held until the rank fetches them.
        promised_to: Option<String> = 5 (string, optional),
    }

    /// Rows of one partition that have the same fields.
    Chunk {
        partition: String = 1 (string),
        rows: RowList = 2 (message, required),
        /// For each row, its position in the put that created it, and that put's row count.
        put_positions: Vec<u32> = 3 (uint32, repeated),
        put_sizes: Vec<u32> = 4 (uint32, repeated),
        columns: Vec<WrittenColumn> = 5 (message, repeated),
    }

    /// Fixes the state as it is, and keeps its cells from being freed until the request is released.
    Cut {
        with_cells: bool = 1 (bool),
        /// Batches that are saved as acknowledged, with what all ranks have had up to them.
        finished: Vec<LeaseId> = 2 (message, repeated),
    }

    CutMade {
        saved: SavedState = 1 (message, required),
        page_count: u64 = 2 (uint64),
        /// The rows that `saved` leaves out: a set for each task, and after that for each of its marks.
        acknowledged: Vec<Set> = 3 (bytes = "vec", repeated),
    }

    /// Asks for the next page of a cut.
    TurnPage {
        /// The request that made the cut.
        cut: u64 = 1 (uint64),
    }

    Page {
        chunk: Chunk = 1 (message, required),
        /// All that come with its columns, as if they were one cell.
        bytes: LocatedColumn = 2 (message, required),
    }

    /// Opens a place for rows that nobody sees until they are committed. They are dropped if the request is released.
    BeginLoad {}

    Stage {
        /// The request that began the load.
        load: u64 = 1 (uint64),
        chunk: Chunk = 2 (message, required),
        /// Where the cells lie, as in a publish.
        stripes: Vec<Stripe> = 3 (message, repeated),
    }

    /// Replaces all state with the staged rows and this state.
    Commit {
        load: u64 = 1 (uint64),
        saved: SavedState = 2 (message, required),
        /// Drawn at random by the client, since the ledger is deterministic.
        issuer: u64 = 3 (fixed64),
        /// Rows that are stored already keep their cells. For a checkpoint that has none.
        keep_cells: bool = 4 (bool),
    }

    /// From a client that finds the controller restarted.
    CheckResumed {}

    Resumed {
        has_loaded_checkpoint: bool = 1 (bool),
    }
}

impl CutMade {
    /// As it is stored.
    pub fn into_saved(self) -> Result<SavedState> {
        let (mut saved, mut sets) = (self.saved, self.acknowledged.iter());
        let mut next_rows = || match sets.next().map(Vec::as_slice) {
            Some([]) => Ok(Vec::new()),
            set => (set.and_then(|set| RoaringTreemap::deserialize_from(set).ok()).map(Vec::from_iter))
                .ok_or_else(|| error!(Unavailable, "the controller's reply is malformed")),
        };
        for task in saved.partitions.iter_mut().flat_map(|partition| &mut partition.tasks) {
            task.acknowledged = next_rows()?;
            task.marks.iter_mut().try_for_each(|mark| next_rows().map(|rows| mark.acknowledged = rows))?;
        }
        Ok(saved)
    }
}
