//! The controller's decisions: which cells exist, where they lie, and which task has had which row.
//!
//! [`Ledger`] is a deterministic state machine with no I/O and no clock. Requests go in through its methods. What
//! they cause elsewhere comes out of [`Ledger::drain_deliveries`] and [`Ledger::drain_orders`].
#![forbid(unsafe_code)]

mod field;
mod ledger;
mod queues;
mod reading;
mod row;
mod table;
mod units;

pub use ledger::Ledger;
