//! The controller and the storage unit as network services. A [`Server`] runs either or both, on threads of its own.
#![forbid(unsafe_code)]

mod accept;
mod bulk;
mod config;
mod controller;
mod introduction;
mod janitor;
mod ledger_thread;
mod link;
mod server;
mod session;
mod unit;

pub use config::{Config, Role};
pub use server::Server;
