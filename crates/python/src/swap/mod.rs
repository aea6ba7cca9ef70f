//! The native half of `headrace.swap`.

mod locked;
mod path_thread;
mod queue;
mod worker;

pub use locked::LockedPages;
pub use queue::SwapQueue;
