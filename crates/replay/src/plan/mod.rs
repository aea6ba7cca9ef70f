//! What a replay will do, worked out before its clock starts.

mod recorded;
mod schedule;
mod serving;
mod sizes;
mod steps;

use headrace_protocol::{Result, ensure};

pub use self::schedule::Schedule;
pub use self::serving::Assignment;
pub use self::sizes::{Stretch, scaled};
pub use self::steps::{Action, Batch, Cell, Column, Manner, Number, Plan, Step, Turn};
use crate::read::Trace;

/// Keeps every [`Number`] in range. Cells count as well as requests, since a replay holds them all in memory.
const ITEMS_MAX: usize = 1 << 30;

impl Plan {
    pub fn new(trace: Trace, assignment: Assignment) -> Result<Self> {
        let items = match &trace {
            Trace::Serving { requests, .. } => requests.len(),
            Trace::Recorded(it) => {
                it.records.iter().map(|it| (1 + it.row_count()) * (1 + it.columns.len() + it.fields.len())).sum()
            }
        };
        ensure!(items <= ITEMS_MAX, InvalidInput, "the trace has {items} requests and cells; the limit is {ITEMS_MAX}");
        Ok(match trace {
            Trace::Serving { requests, .. } => serving::plan(&requests, assignment),
            Trace::Recorded(recording) => recorded::plan(recording.records),
        })
    }
}
