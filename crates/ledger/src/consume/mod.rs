//! What each task has had of a partition, and what is ready for it.

mod batching;
mod bookmarks;
mod crowding;
mod ending;
mod explaining;
mod journaling;
mod leases;
mod lottery;
mod marks;
mod outcomes;
mod queue;
mod round;
mod rule;
mod saving;
mod selection;
mod split;
mod tally;
mod task;

pub use batching::Draft;
pub use crowding::check_can_fit;
pub use ending::{Outlook, Stalled};
pub use explaining::explain_wait;
pub use leases::{Lease, Leases, State};
pub use queue::{Queue, Waiter, Want};
pub use rule::Rule;
pub use task::Task;
