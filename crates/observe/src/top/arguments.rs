//! The command line of `headrace top`.

use std::time::Duration;

/// Where a controller listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7733";

#[derive(clap::Args)]
pub struct Arguments {
    /// The controller's address
    #[arg(env = "HEADRACE_ADDRESS", default_value = DEFAULT_ADDRESS)]
    pub address: String,
    /// The time between updates, or for which a single report watches
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_seconds)]
    pub interval: Duration,
    /// The time over which the live view averages; about one training step gives the steadiest picture
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    pub window: Duration,
    /// Print one report and exit, as it does when not on a terminal
    #[arg(long)]
    pub once: bool,
    /// Print one JSON object and exit
    #[arg(long)]
    pub json: bool,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().trim_end_matches('s').parse().ok().filter(|seconds| (0.05..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.05 to 3600")
}
