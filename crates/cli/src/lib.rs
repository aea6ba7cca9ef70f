//! The `headrace` command. It is a library too, so that the Python package can carry it.
#![forbid(unsafe_code)]

mod drain;
pub mod leaving;
mod logging;
mod serve;
mod status;
pub mod viewing;

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{CommandFactory, Parser};

pub use self::logging::log_to_stderr;

/// Also that of the Python package.
#[global_allocator]
static ALLOCATOR: headrace_memory::Allocator = headrace_memory::Allocator;

/// The data plane for RL post-training.
#[derive(Parser)]
#[command(name = "headrace", bin_name = "headrace", version)]
enum Command {
    /// Run a controller with a storage unit, a controller alone, or a unit that joins one
    Serve(serve::Arguments),
    /// Show a deployment's storage units, partitions and tasks
    Status(status::Arguments),
    #[command(flatten)]
    View(viewing::Viewing),
    /// Move a storage unit's cells to the others, and end it
    Drain(drain::Arguments),
    #[command(flatten)]
    Observe(headrace_observe::Command),
    #[command(flatten)]
    Replay(headrace_replay::Command),
    #[command(flatten)]
    Disk(headrace_disk_bench::Command),
}

/// Runs a command line, whose first word is the program, and returns the exit code. Else it is for the caller to run.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> Result<u8, Box<viewing::Viewing>> {
    let outcome = match Command::try_parse_from(arguments) {
        Ok(Command::Serve(arguments)) => serve::run(arguments),
        Ok(Command::Status(arguments)) => status::run(&arguments),
        Ok(Command::View(viewing)) => return Err(viewing.into()),
        Ok(Command::Drain(arguments)) => drain::run(&arguments),
        Ok(Command::Observe(command)) => command.run(),
        Ok(Command::Replay(command)) => command.run(),
        Ok(Command::Disk(command)) => command.run(),
        Err(usage) => {
            _ = usage.print();
            return Ok(usage.exit_code() as u8);
        }
    };
    Ok(outcome.inspect_err(|error| eprintln!("headrace: {error}")).is_err().into())
}

/// The default address, if the command line is sound and would dial it for want of another.
pub fn assumed_address(arguments: impl IntoIterator<Item = OsString>) -> Option<String> {
    let (_, given) = Command::command().try_get_matches_from(arguments).ok()?.remove_subcommand()?;
    let has = |name: &str| given.ids().any(|id| id == name);
    let is_assumed = has("address") && given.value_source("address")? == ValueSource::DefaultValue;
    (is_assumed && !has("checkpoint")).then(|| given.get_one("address").cloned())?
}
