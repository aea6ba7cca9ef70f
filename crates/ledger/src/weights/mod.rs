//! The versions of each model's weights. None of this is journaled or saved: the trainer has the weights.

mod model;
mod version;

use std::collections::BTreeMap;

pub use self::model::Model;

#[derive(Default)]
pub struct Weights {
    pub models: BTreeMap<String, Model>,
    /// Ids have no gaps, so that a unit remembers those that have ended as one range.
    pub last_id: u64,
}
