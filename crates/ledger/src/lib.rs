//! The controller's decisions: which cells exist, where they lie, and which task has had which row.
//!
//! [`Ledger`] is a deterministic state machine with no I/O and no clock. Requests and the time go in through its
//! methods. What they cause elsewhere comes out of [`Ledger::drain_replies`] and [`Ledger::drain_orders`].
#![forbid(unsafe_code)]

mod budget;
mod checkpoint;
mod consume;
mod feed;
mod ledger;
mod lifetime;
mod losses;
mod open_requests;
mod partition;
mod readers;
mod rows;
mod sampling;
mod shared;
mod statistics;
mod units;

pub use budget::Allowance;
pub use headrace_sampling::balance;
pub use ledger::Ledger;
pub use rows::Filter;
pub use sampling::first_groups;
