//! What each task has had of a partition, what is ready for it, and who gets it next.

mod batching;
mod crowding;
mod ending;
mod explaining;
mod leases;
mod lottery;
mod marks;
mod queue;
mod requests;
mod round;
mod saving;
mod selection;
mod serving;
mod split;
mod task;

pub use ending::Stalled;
pub use leases::{Lease, Leases, State};
pub use queue::{Queue, Rule, Waiter, Want};
pub use task::Task;
