//! `headrace top`

mod bottleneck;
mod json;
mod live;
mod table;
mod text;
mod window;

use std::time::Duration;

use headrace::Client;
use headrace_protocol::Result;

use self::window::Window;
use crate::DEFAULT_ADDRESS;
use crate::output::{print, to_ascii};
use crate::snapshot::Snapshot;

#[derive(clap::Args)]
pub struct Arguments {
    /// The controller's address
    #[arg(env = "HEADRACE_ADDRESS", default_value = DEFAULT_ADDRESS)]
    address: String,
    /// The time between updates, or for which a single report watches
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_seconds)]
    interval: Duration,
    /// The time over which the live view averages; about one training step gives the steadiest picture
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    window: Duration,
    /// Print one report and exit, as it does when not on a terminal
    #[arg(long)]
    once: bool,
    /// Print one JSON object and exit
    #[arg(long)]
    json: bool,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().trim_end_matches('s').parse().ok().filter(|seconds| (0.05..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.05 to 3600")
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { address, interval, once, json, .. } = arguments;
    let client = Client::connect(address).wait()?;
    let before = Snapshot::take(&client)?;
    if !once && !json && live::is_possible() {
        return live::run(client, before, arguments);
    }
    std::thread::sleep(*interval);
    let window = Window { before: &before, now: &Snapshot::take(&client)? };
    if *json {
        return print(&to_ascii(&json::report(address, window)));
    }
    print(&Vec::from_iter(text::report(address, window).into_iter().map(|line| line.text)).join("\n"))
}
