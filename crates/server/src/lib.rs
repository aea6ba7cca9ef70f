//! The controller and the storage unit as network services. A [`Server`] runs either or both, on threads of its own.
#![forbid(unsafe_code)]

mod accept;
mod bulk;
mod config;
mod controller;
mod demand;
mod late_join;
mod ledger_thread;
mod link;
mod page_warmer;
mod retries;
mod server;
mod session;
mod spill;
mod unit;

pub use config::{Config, Role, SpillConfig};
pub use server::Server;
