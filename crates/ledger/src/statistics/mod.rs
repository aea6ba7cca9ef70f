//! What the ledger counts for those who watch it. No decision depends on any of it.

mod authors;
mod census;
mod report;
mod tally;

pub use authors::{Authors, Roles};
pub use census::Census;
pub use tally::Tally;
