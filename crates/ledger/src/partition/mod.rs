//! One partition: its table, its tasks and those who wait on it.

mod door;
mod journaling;
mod lifetime;
mod observers;
mod report;
mod saving;
mod serving;
mod settling;
mod state;

pub use door::{Applicant, Demand};
pub use journaling::{Replayed, Restating};
pub use state::{Observer, PARTITION_BYTES, Partition};
