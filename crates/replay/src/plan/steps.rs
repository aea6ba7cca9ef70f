//! A plan and its steps.

use std::ops::Range;

/// Steps, rows, cells and the like are numbered in this.
pub type Number = u32;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// A step comes after those that it waits for.
    pub steps: Vec<Step>,
    pub workers: Number,
    pub partitions: Number,
    pub fields: Vec<String>,
    /// For each row of a recording, its turn in each task that takes it. Tags carry these, and takes are ordered by
    /// them, so that each take gets the rows that it got when it was recorded.
    pub turns: Vec<Vec<Turn>>,
    /// Cells as they were before an append.
    pub grown: Vec<Cell>,
    /// Whether any piece is in several cells.
    pub has_sharing: bool,
    /// How many puts stand in for writes that the trace lacks.
    pub filled_in: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    pub task: Number,
    pub place: Number,
}

#[derive(Debug, PartialEq)]
pub struct Step {
    /// On the trace's clock, from any origin.
    pub time_us: u64,
    pub worker: Number,
    pub partition: Number,
    /// The steps that must have ended first.
    pub after: Box<[Number]>,
    /// Whether it stands for a request of the trace. Otherwise it fills in a write, or clears what a server would.
    pub is_request: bool,
    pub action: Action,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// The life of one row: it is put, read and cleared.
    Sample {
        row: Number,
        prompt_tokens: u32,
        response_tokens: u32,
    },
    /// `tag_bytes` is for each row. It is `None` if no tags are written.
    Put {
        batch: Box<Batch>,
        tag_bytes: Option<u32>,
        manner: Manner,
    },
    Get(Box<Batch>),
    Take {
        task: Number,
        batch: Box<Batch>,
    },
    Describe(Box<[Number]>),
    Clear(Box<[Number]>),
    ClearFields {
        rows: Box<[Number]>,
        fields: Box<[Number]>,
    },
    /// Of the rows that have these fields.
    Count(Box<[Number]>),
    List,
    Drop,
    /// One round trip to the controller.
    Ask,
}

/// How a put comes by its cells.
#[derive(Debug, PartialEq)]
pub enum Manner {
    Replace,
    /// It brings the last piece of each.
    Append,
    /// They are those of one row for all, or of one for each.
    Link {
        partition: Number,
        rows: Box<[Number]>,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub rows: Vec<Number>,
    pub columns: Vec<Column>,
    /// An append leaves its cells unfinished, or a get accepts such cells.
    pub unfinished: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Column {
    pub field: Number,
    /// For each row.
    pub cells: Vec<Cell>,
    /// Of a sliced read: the bytes that it wants of each cell, before scaling.
    pub slices: Box<[Range<u64>]>,
    /// Of a write: the positions of rows that share their piece, each with that of the first.
    pub repeats: Box<[(usize, usize)]>,
}

/// A value, by its last piece.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell {
    /// Decides the piece's contents. Each piece that is written has its own.
    pub seed: u64,
    /// Of the piece, before scaling.
    pub bytes: u64,
    /// What it was appended to, among the plan's [`grown`](Plan::grown) cells.
    pub before: Option<Number>,
}

impl Column {
    pub fn new(field: Number, cells: Vec<Cell>) -> Self {
        Self { field, cells, ..Self::default() }
    }
}

impl Plan {
    pub fn requests(&self) -> u64 {
        self.steps.iter().filter(|step| step.is_request).count() as u64
    }
}

impl Action {
    /// What reports call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Sample { .. } => "sample",
            Self::Put { manner: Manner::Replace, .. } => "put",
            Self::Put { manner: Manner::Append, .. } => "append",
            Self::Put { manner: Manner::Link { .. }, .. } => "link",
            Self::Get(_) => "get",
            Self::Take { .. } => "take",
            Self::Clear(_) | Self::ClearFields { .. } | Self::Drop => "clear",
            Self::Describe(_) | Self::Count(_) | Self::List | Self::Ask => "query",
        }
    }
}
