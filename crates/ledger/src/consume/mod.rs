//! What each task has had of a partition, what is ready for it, and who gets it next.

mod batching;
mod marks;
mod queue;
mod requests;
mod selection;
mod serving;
mod split;
mod task;

pub use queue::{Queue, Rule, Waiter, Want};
pub use serving::Lease;
pub use task::Task;
