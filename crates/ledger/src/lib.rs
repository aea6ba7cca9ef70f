//! The controller's decisions: which cells exist, where they lie, and which task has had which row.
//!
//! [`Ledger`] is a deterministic state machine with no I/O and no clock. Requests and the time go in through its
//! methods. What they cause elsewhere comes out of [`Ledger::drain_replies`] and [`Ledger::drain_orders`], and what a
//! restart must not lose out of [`Ledger::take_entry`]. Work on many rows goes on in [`Ledger::step`].
//!
//! From the top, each layer uses only those after it: `journal`, `events`, `stepping`, `requests`, `ledger`, `partition`,
//! `sampling`, `ruins`, `shared`, `snapshots`, `sieve`, `consume`, `rows`, `weights`, `units`, `agenda`.
#![forbid(unsafe_code)]

mod absences;
mod agenda;
mod authors;
mod budget;
mod cell;
mod consume;
#[cfg(test)]
#[path = "../tests/ledger/support/dice.rs"]
#[expect(dead_code, reason = "the tests of the whole crate use the rest")]
mod dice;
mod events;
mod group_sizes;
mod history;
mod inventory;
mod journal;
mod journal_room;
mod ledger;
mod open_requests;
mod owners;
mod partition;
mod readers;
mod requests;
mod rows;
mod ruins;
mod sampler_host;
mod sampling;
mod sets;
mod settings;
mod shards;
mod shared;
mod shortlists;
mod sieve;
mod snapshots;
mod stepping;
mod units;
mod weights;

pub use agenda::STEP_READS;
pub use budget::Allowance;
pub use inventory::StoredCell;
pub use journal::Recovery;
pub use journal_room::DELIVERED_BYTES;
pub use ledger::Ledger;
pub use rows::Filter;
