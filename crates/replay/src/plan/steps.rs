//! A plan and its steps.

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
    },
    Get(Box<Batch>),
    Take {
        task: Number,
        batch: Box<Batch>,
    },
    Describe(Box<[Number]>),
    Clear(Box<[Number]>),
    List,
    Drop,
    /// One round trip to the controller.
    Ask,
}

#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub rows: Vec<Number>,
    /// A field, and a cell for each row.
    pub columns: Vec<(Number, Vec<Cell>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    /// Decides the contents. Each write of each cell has its own.
    pub seed: u64,
    /// Before scaling.
    pub bytes: u64,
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
            Self::Put { .. } => "put",
            Self::Get(_) => "get",
            Self::Take { .. } => "take",
            Self::Clear(_) | Self::Drop => "clear",
            Self::Describe(_) | Self::List | Self::Ask => "query",
        }
    }

    /// Of the cells that it names.
    pub fn bytes(&self, scale: f64) -> u64 {
        match self {
            &Self::Sample { row, prompt_tokens, response_tokens } => {
                Batch::sample(row, prompt_tokens, response_tokens).bytes(scale)
            }
            Self::Put { batch, .. } | Self::Get(batch) | Self::Take { batch, .. } => batch.bytes(scale),
            _ => 0,
        }
    }
}

impl Batch {
    pub fn bytes(&self, scale: f64) -> u64 {
        self.columns.iter().flat_map(|(_, cells)| cells).map(|cell| cell.length(scale)).fold(0, u64::saturating_add)
    }
}

impl Cell {
    pub fn length(self, scale: f64) -> u64 {
        (self.bytes as f64 * scale).round() as u64
    }
}
