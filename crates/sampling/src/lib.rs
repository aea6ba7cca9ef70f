//! How rows are chosen and split among ranks. The controller and Python's sampler classes both follow these rules.
#![forbid(unsafe_code)]

mod balance;
mod groups;
mod samplers;

pub use balance::balance;
pub use samplers::{Source, WEIGHT_ENTRY, cached_under, check, is_futile, sample};
