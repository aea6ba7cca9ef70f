//! `headrace io-tune`. Each flag also has the spelling of DeepSpeed's `ds_nvme_tune`, with underscores.

use std::path::PathBuf;

use clap::value_parser;
use headrace_disk::{Access, Progress, Settings};
use headrace_protocol::{Result, size};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::grid;
use crate::stall::StallLimit;
use crate::workers::{Timing, Workers};

/// The best of many single measurements is mostly the luckiest, so the leaders are measured afresh, in turns.
const FINALISTS_MAX: usize = 4;
const FINAL_ROUNDS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to measure. Each folder has a worker, and they run at once
    #[arg(long, alias = "nvme_dir", value_name = "DIR", required = true, num_args = 1..)]
    nvme_dir: Vec<PathBuf>,
    /// What each worker transfers in each loop
    #[arg(long, alias = "io_size", value_name = "SIZE", default_value = "400M", value_parser = size::parse)]
    io_size: u64,
    /// How many loops each measurement has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    loops: u32,
    /// A JSON object with the values to try for flags of io-bench, such as {"queue_depth": [8, 32]}
    #[arg(long, alias = "sweep_config", value_name = "FILE")]
    sweep_config: Option<PathBuf>,
    /// Judge by writes alone
    #[arg(long, alias = "no_read", conflicts_with = "no_write")]
    no_read: bool,
    /// Judge by reads alone
    #[arg(long, alias = "no_write")]
    no_write: bool,
    /// Print every measurement to stderr
    #[arg(long)]
    verbose: bool,
    /// Print the configuration on one line, and no summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub stall_limit: StallLimit,
}

struct Candidate {
    settings: Settings,
    reads: Timing,
    writes: Timing,
}

impl Candidate {
    fn new(settings: Settings) -> Self {
        Self { settings, reads: Timing::default(), writes: Timing::default() }
    }

    fn speeds(&self) -> [f64; 2] {
        [&self.reads, &self.writes].map(|timing| timing.speed(timing.end_to_end))
    }

    fn describe_speeds(&self) -> String {
        let [read, write] = self.speeds();
        format!("read = {read:5.2}, write = {write:5.2}")
    }

    /// The `aio` section of a DeepSpeed configuration, whose entries are also the keywords of a swap handle.
    fn configuration(&self) -> Value {
        let Settings { block_bytes, queue_depth, threads, single_submit, overlap } = self.settings;
        json!({"aio": {
            "block_size": block_bytes,
            "queue_depth": queue_depth,
            "intra_op_parallelism": threads,
            "single_submit": single_submit,
            "overlap_events": overlap,
        }})
    }
}

pub fn run(arguments: &Arguments, disk_progress: &Progress) -> Result<String> {
    let mut candidates = Vec::from_iter(grid::load(arguments.sweep_config.as_deref())?.into_iter().map(Candidate::new));
    let mut workers = Workers::new(&arguments.nvme_dir, arguments.io_size, false, Settings::default(), disk_progress)?;
    workers.warn_of_fallbacks();
    // The first write allocates the files, and is slower than any that follows.
    workers.round(Access::Write, &mut Timing::default())?;

    let finalists = candidates.len().min(FINALISTS_MAX);
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} measurements, {eta} left");
    let progress = ProgressBar::new((candidates.len() + finalists * FINAL_ROUNDS) as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    let mut rank = |candidates: &mut [Candidate], rounds: usize| -> Result<()> {
        for _ in 0..rounds {
            candidates.iter_mut().try_for_each(|candidate| measure(&mut workers, candidate, arguments, &progress))?;
        }
        let score = |candidate: &Candidate| candidate.speeds().iter().sum::<f64>();
        candidates.sort_by(|a, b| score(b).total_cmp(&score(a)));
        Ok(())
    };
    rank(&mut candidates, 1)?;
    let mut finalists = Vec::from_iter(candidates[..finalists].iter().map(|it| Candidate::new(it.settings)));
    rank(&mut finalists, FINAL_ROUNDS)?;
    drop(progress);

    let best = &finalists[0];
    if arguments.json {
        return Ok(best.configuration().to_string());
    }
    // Not on stdout, which is then a file that loads.
    eprintln!("Best performance (GB/sec): {}", best.describe_speeds());
    Ok(format!("{:#}", best.configuration()))
}

fn measure(
    workers: &mut Workers,
    candidate: &mut Candidate,
    arguments: &Arguments,
    progress: &ProgressBar,
) -> Result<()> {
    workers.configure(candidate.settings)?;
    for _ in 0..arguments.loops {
        if !arguments.no_write {
            workers.round(Access::Write, &mut candidate.writes)?;
        }
        if !arguments.no_read {
            workers.round(Access::Read, &mut candidate.reads)?;
        }
    }
    if arguments.verbose {
        progress.suspend(|| eprintln!("{} {}", candidate.describe_speeds(), candidate.configuration()));
    }
    progress.inc(1);
    Ok(())
}
