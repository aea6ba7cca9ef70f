//! Runs many schedules, and says what they went through.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use clap::Parser;
use headrace_simulation::{Plant, Settings, run};

/// It stops after so many.
const FAILURES_MAX: usize = 10;

/// Runs a whole deployment with a data folder through faults, once for each seed
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 1000)]
    schedules: u64,
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    /// Run only this one, and print what happens
    #[arg(long, conflicts_with_all = ["schedules", "first_seed"])]
    seed: Option<u64>,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// Leave something out on purpose, to see it caught
    #[arg(long)]
    plant: Option<Plant>,
    /// Run each seed twice, and fail if the runs differ
    #[arg(long)]
    twice: bool,
}

fn main() -> ExitCode {
    let Arguments { schedules, first_seed, seed, threads, plant, twice } = Arguments::parse();
    let (first, count) = seed.map_or((first_seed, schedules), |seed| (seed, 1));
    let (settings, started) = (Settings { plant, is_verbose: seed.is_some() }, Instant::now());
    let (next, totals) = (AtomicU64::new(0), Mutex::new((0, BTreeMap::<_, u64>::new())));
    let work = || {
        while totals.lock().unwrap().0 < FAILURES_MAX
            && let Some(index) = Some(next.fetch_add(1, Relaxed)).filter(|&index| index < count)
        {
            let seed = first.wrapping_add(index);
            let mut outcome = run(seed, settings);
            if twice && run(seed, settings) != outcome {
                outcome.failure.get_or_insert_with(|| "its two runs differ".into());
            }
            let (failures, counts) = &mut *totals.lock().unwrap();
            *failures += outcome.failure.iter().inspect(|failure| println!("seed {seed} fails: {failure}")).count();
            for (what, count) in outcome.counts.into_iter().chain([("schedules", 1)]) {
                *counts.entry(what).or_default() += count;
            }
        }
    };
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| (0..threads.max(1)).for_each(|_| _ = scope.spawn(work)));
    let (failures, counts) = totals.into_inner().unwrap();
    counts.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
    println!("{failures:>12}  failures, in {:.0} s", started.elapsed().as_secs_f64());
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
