//! The controller and the storage unit as network services. A [`Server`] runs either or both, on threads of its own.
#![forbid(unsafe_code)]

mod accept;
mod bulk;
mod config;
mod controller;
mod controller_threads;
mod demand;
mod disk;
mod late_join;
mod link;
mod lock;
mod owner;
mod page_warmer;
mod parts;
mod paths;
mod peers;
mod platform;
mod presence;
mod server;
mod session;
mod spill_folders;
mod unit;

pub use config::{Config, Role, SpillConfig, default_data_dir};
pub use disk::segment::{BlockRead, Device};
pub use headrace_net::Encryption;
pub use parts::serve;
pub use platform::{Platform, Scale, Work};
pub use server::{Membership, Server};
