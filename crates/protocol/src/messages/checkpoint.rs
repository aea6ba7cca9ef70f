//! Saving and loading checkpoints.
//!
//! [`SavedState`], [`Chunk`] and the messages within them are stored in checkpoint files, so a field's number and meaning
//! never change.

use std::collections::BTreeMap;

use super::{Crowded, Fields, LeaseId, Lifetime, LocatedColumn, Order, RowList, Stripe, Striped, WrittenColumn};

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

/// All that the controller knows, apart from the rows.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedState {
    #[prost(uint64, tag = "1")]
    pub next_row: u64,
    /// For each issuer, the ids below which its handles name these very rows.
    #[prost(btree_map = "fixed64, uint64", tag = "2")]
    pub issuers: BTreeMap<u64, u64>,
    #[prost(message, repeated, tag = "3")]
    pub partitions: Vec<SavedPartition>,
    /// A hosted sampler's.
    #[prost(bytes = "vec", optional, tag = "4")]
    pub sampler_state: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedPartition {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub fields: Vec<SavedField>,
    #[prost(message, repeated, tag = "3")]
    pub tasks: Vec<SavedTask>,
    #[prost(message, repeated, tag = "4")]
    pub samples: Vec<SavedSample>,
    #[prost(uint64, tag = "5")]
    pub reserved_start: u64,
    #[prost(uint64, tag = "6")]
    pub reserved_end: u64,
    #[prost(bool, tag = "7")]
    pub is_sealed: bool,
    #[prost(message, required, tag = "8")]
    pub lifetime: Lifetime,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedField {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, optional, tag = "2")]
    pub declared_axis: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub observed_axis: Option<u32>,
    #[prost(bool, tag = "4")]
    pub is_nested: bool,
    /// The tasks that have written it to rows that they held, each with the fields that it takes.
    #[prost(btree_map = "string, message", tag = "5")]
    pub writers: BTreeMap<String, Fields>,
}

/// Leases are not stored, so their rows are offered again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedTask {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, repeated, tag = "2")]
    pub acknowledged: Vec<u64>,
    #[prost(uint64, repeated, tag = "3")]
    pub set_aside: Vec<u64>,
    /// By row, for those that are to be used again.
    #[prost(btree_map = "uint64, uint64", tag = "4")]
    pub uses: BTreeMap<u64, u64>,
    #[prost(btree_map = "uint64, uint64", tag = "5")]
    pub failures: BTreeMap<u64, u64>,
    /// How many batches it has had.
    #[prost(uint64, tag = "6")]
    pub deliveries: u64,
    #[prost(message, repeated, tag = "7")]
    pub draws: Vec<SavedDraws>,
}

/// Where a seeded order has got to.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedDraws {
    /// These four are those of the takes that use it.
    #[prost(string, repeated, tag = "1")]
    pub fields: Vec<String>,
    #[prost(bytes = "vec", tag = "2")]
    pub filter: Vec<u8>,
    #[prost(uint64, optional, tag = "3")]
    pub group_size: Option<u64>,
    #[prost(message, required, tag = "4")]
    pub order: Order,
    #[prost(fixed64, tag = "5")]
    pub generator: u64,
    #[prost(double, tag = "6")]
    pub clock: f64,
    /// The rows that have drawn their turn, group after group.
    #[prost(uint64, repeated, tag = "7")]
    pub rows: Vec<u64>,
    /// One for each group, or for each row if there are none. The lowest comes first.
    #[prost(double, repeated, tag = "8")]
    pub turns: Vec<f64>,
}

/// A batch that a built-in sampler has cached.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedSample {
    #[prost(string, tag = "1")]
    pub cache_name: String,
    #[prost(sint64, optional, tag = "2")]
    pub batch_index: Option<i64>,
    #[prost(sint64, tag = "3")]
    pub rank: i64,
    #[prost(uint64, repeated, tag = "4")]
    pub rows: Vec<u64>,
    /// The task for which the rows are held until the rank fetches them.
    #[prost(string, optional, tag = "5")]
    pub promised_to: Option<String>,
}

/// Rows of one partition that have the same fields.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Chunk {
    #[prost(string, tag = "1")]
    pub partition: String,
    #[prost(message, required, tag = "2")]
    pub rows: RowList,
    /// For each row, its position in the put that created it, and that put's row count.
    #[prost(uint32, repeated, tag = "3")]
    pub put_positions: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    pub put_sizes: Vec<u32>,
    #[prost(message, repeated, tag = "5")]
    pub columns: Vec<WrittenColumn>,
}

/// Fixes the state as it is, and keeps its cells from being freed until the request is released.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Cut {
    #[prost(bool, tag = "1")]
    pub with_cells: bool,
    /// Batches that are saved as acknowledged, with what all ranks have had up to them.
    #[prost(message, repeated, tag = "2")]
    pub finished: Vec<LeaseId>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct CutMade {
    #[prost(message, required, tag = "1")]
    pub saved: SavedState,
    #[prost(uint64, tag = "2")]
    pub page_count: u64,
}

/// Asks for the next page of a cut.
#[derive(Clone, PartialEq, prost::Message)]
pub struct TurnPage {
    /// The request that made the cut.
    #[prost(uint64, tag = "1")]
    pub cut: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Page {
    /// It has no columns.
    #[prost(message, required, tag = "1")]
    pub chunk: Chunk,
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<LocatedColumn>,
}

/// Opens a place for rows that nobody sees until they are committed. They are dropped if the request is released.
#[derive(Clone, PartialEq, prost::Message)]
pub struct BeginLoad {}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Stage {
    /// The request that began the load.
    #[prost(uint64, tag = "1")]
    pub load: u64,
    #[prost(message, required, tag = "2")]
    pub chunk: Chunk,
    /// Where the cells lie, as in a publish.
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<Stripe>,
}

/// Replaces all state with the staged rows and this state.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Commit {
    #[prost(uint64, tag = "1")]
    pub load: u64,
    #[prost(message, required, tag = "2")]
    pub saved: SavedState,
    /// Drawn at random by the client, since the ledger is deterministic.
    #[prost(fixed64, tag = "3")]
    pub issuer: u64,
    /// Rows that are stored already keep their cells. For a checkpoint that has none.
    #[prost(bool, tag = "4")]
    pub keep_cells: bool,
}

impl Striped for Stage {
    fn columns(&self) -> &[WrittenColumn] {
        &self.chunk.columns
    }

    fn set_stripes(&mut self, stripes: Vec<Stripe>) {
        self.stripes = stripes;
    }

    fn crowded(&self) -> Option<Crowded> {
        None
    }
}

/// From a client that finds the controller restarted.
#[derive(Clone, PartialEq, prost::Message)]
pub struct CheckResumed {}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Resumed {
    #[prost(bool, tag = "1")]
    pub has_loaded_checkpoint: bool,
}
