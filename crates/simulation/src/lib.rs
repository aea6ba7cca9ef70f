//! Runs a whole deployment with a data folder on one thread, under one seed.
//!
//! The controller, the units, the journal and the clients are the real ones. The sockets, the clock and the disk are
//! simulated, and fail in every way that [`faults`] can think of. Clients check each answer against an exact model.
//! Left out are shared memory, direct I/O and the lock on the folder, so nothing here can rest on that lock.
//! Checkpoints go to the real disk, which has no faults.

#![forbid(unsafe_code)]

mod clients;
mod cluster;
mod dice;
mod disk;
mod faults;
mod network;
mod process;
mod schedule;
mod world;

pub use disk::Plant;
pub use schedule::{Outcome, Settings, run};
