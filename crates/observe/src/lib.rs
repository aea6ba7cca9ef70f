//! Shows what a Headrace deployment is doing. The servers only count; all that is here is their client, or reads their files.
#![forbid(unsafe_code)]

mod doctor;
mod metrics;
pub mod output;
mod snapshot;
mod top;
mod weights;

pub use doctor::{Finding, set_installation_check};
use headrace_protocol::Result;
pub use metrics::Exporter;
pub use top::DEFAULT_ADDRESS;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Watch a deployment's partitions, tasks, rates and memory, and see which stage holds the others up
    Top(top::Arguments),
    /// Check what this host allows, and whether a data folder is whole, and say how to mend what is not
    Doctor(doctor::Arguments),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Top(arguments) => top::run(&arguments),
            Self::Doctor(arguments) => doctor::run(&arguments),
        }
    }
}
