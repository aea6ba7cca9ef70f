//! Where row ids come from. Another controller counts from 0 too, so an id names a row only together with its issuer.

use std::collections::BTreeMap;

use headrace_protocol::RowId;

#[derive(Default)]
pub struct History {
    pub next_row: RowId,
    pub issuer: u64,
    /// The issuers whose rows were loaded from a checkpoint, each with its `next_row` when that was made.
    pub ancestors: BTreeMap<u64, RowId>,
    pub has_loaded_checkpoint: bool,
}

impl History {
    pub fn accepts(&self, issuer: u64, id: RowId) -> bool {
        issuer == self.issuer || issuer == 0 || self.ancestors.get(&issuer).is_some_and(|&end| id < end)
    }
}
