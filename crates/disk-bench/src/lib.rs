//! Measures and tunes Headrace's disk engine.
#![forbid(unsafe_code)]

mod bench;
mod grid;
mod stall;
mod tune;
mod worker;
mod workers;

use headrace_observe::output::print;
use headrace_protocol::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Measure how fast the disk engine writes or reads in a folder
    IoBench(bench::Arguments),
    /// Find the disk engine's best settings, and print them as a configuration
    IoTune(tune::Arguments),
}

impl Command {
    pub fn run(self) -> Result<()> {
        let report = match self {
            Self::IoBench(arguments) => arguments.stall_limit.run(move |progress| bench::run(&arguments, progress)),
            Self::IoTune(arguments) => arguments.stall_limit.run(move |progress| tune::run(&arguments, progress)),
        };
        print(&report?)
    }
}
