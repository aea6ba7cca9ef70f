//! The command line of `headrace replay`.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use headrace_protocol::size;

pub const WINDOW_MAX: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const WINDOW_MIN: Duration = Duration::from_millis(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, Mooncake JSONL, or Azure or BurstGPT CSV. Several recordings, or a folder of them, are merged
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Fit the trace into this time, such as 10s or 2m [default: its own length, or 10s for a sweep's first run]
    #[arg(long, value_name = "TIME", value_parser = parse_window)]
    pub duration: Option<Duration>,
    /// Replay against this running controller, in partitions of the replay's own [default: an embedded server]
    #[arg(long, value_name = "HOST:PORT")]
    pub address: Option<String>,
    /// The embedded server's byte budget [default: half of the memory limit]
    #[arg(long, value_name = "SIZE", value_parser = size::parse, conflicts_with = "address")]
    pub memory: Option<u64>,
    /// Deal a public trace's sessions to this many workers. A recording has its own
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=65_536))]
    pub workers: u32,
    /// Decides that deal
    #[arg(long, value_name = "N", default_value_t = 42)]
    pub seed: u64,
    /// Multiply the workers: play this many copies of the trace at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=65_536))]
    pub copies: u32,
    /// Multiply the size of every cell
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = parse_factor)]
    pub scale_sizes: f64,
    /// Stretch each worker's timeline over the whole duration, instead of keeping all on one clock
    #[arg(long)]
    pub per_worker_clock: bool,
    /// Repeat the replay at rising rates to find where the target saturates, and draw that
    #[arg(long)]
    pub sweep: bool,
    /// The most runs that a sweep makes
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = value_parser!(u16).range(2..), requires = "sweep")]
    pub sweep_steps: u16,
    /// Where the sweep's picture goes
    #[arg(long, value_name = "FILE", default_value = "sweep.svg", requires = "sweep")]
    pub sweep_output: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

/// A bare number is seconds.
fn parse_window(text: &str) -> Result<Duration, &'static str> {
    let window = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // The parser would take a capital M for months.
        Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
    };
    (window.filter(|window| (WINDOW_MIN..=WINDOW_MAX).contains(window)))
        .ok_or("write a time between 1ms and 10 years, like 10s, 500ms or 1h30m")
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    (text.trim().parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0))
        .ok_or("write a number above 0, like 0.5 or 8")
}
