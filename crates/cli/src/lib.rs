//! The `headrace` command. It is a library too, so that the Python package can carry it.
#![forbid(unsafe_code)]

mod serve;
mod status;

use std::ffi::OsString;

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

/// The data plane for RL post-training.
#[derive(Parser)]
#[command(name = "headrace", bin_name = "headrace", version)]
enum Command {
    /// Run a controller with a storage unit, a controller alone, or a unit that joins one
    Serve(serve::Arguments),
    /// Show a deployment's storage units, partitions and tasks
    Status(status::Arguments),
    #[command(flatten)]
    Observe(headrace_observe::Command),
    #[command(flatten)]
    Replay(headrace_replay::Command),
    #[command(flatten)]
    Disk(headrace_disk_bench::Command),
}

/// Has the servers in this process write their warnings to stderr, and if `is_verbose` their other news.
pub fn log_to_stderr(is_verbose: bool) {
    // Whoever sets the periodic log's interval wants to see it.
    let is_verbose = is_verbose || std::env::var_os("TQ_PERF_LOG_FLUSH_INTERVAL").is_some();
    let level = if is_verbose { LevelFilter::INFO } else { LevelFilter::WARN };
    _ = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .log_internal_errors(false)
        .try_init();
}

/// Runs a command line, whose first word is the program, and returns the exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = match Command::try_parse_from(arguments) {
        Ok(Command::Serve(arguments)) => serve::run(arguments),
        Ok(Command::Status(arguments)) => status::run(&arguments),
        Ok(Command::Observe(command)) => command.run(),
        Ok(Command::Replay(command)) => command.run(),
        Ok(Command::Disk(command)) => command.run(),
        Err(usage) => {
            _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    outcome.inspect_err(|error| eprintln!("headrace: {error}")).is_err().into()
}
