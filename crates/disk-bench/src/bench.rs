//! `headrace io-bench`. Each flag also has the spelling of DeepSpeed's `ds_io`, with underscores.

use std::path::PathBuf;

use clap::value_parser;
use headrace_disk::{Access, Progress, Settings};
use headrace_protocol::{Result, error, size};
use serde_json::json;

use crate::stall::StallLimit;
use crate::worker::Worker;
use crate::workers::{Timing, WORKERS_MAX, Workers};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to measure
    #[arg(long, value_name = "DIR", required_unless_present = "folder_to_device_mapping")]
    folder: Option<PathBuf>,
    /// One worker for each of these folders. The ids are ignored, since buffers are in host memory
    #[arg(long, alias = "folder_to_device_mapping", value_name = "DIR:ID", num_args = 1.., value_parser = mapped_folder)]
    #[arg(conflicts_with_all = ["folder", "multi_process"])]
    folder_to_device_mapping: Vec<PathBuf>,
    /// What each worker transfers in each loop, such as 400M
    #[arg(long, alias = "io_size", value_name = "SIZE", value_parser = size::parse)]
    io_size: u64,
    /// Measure reads in place of writes
    #[arg(long)]
    read: bool,
    /// How many workers run at once
    #[arg(long, alias = "multi_process", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=WORKERS_MAX as i64))]
    multi_process: u16,
    /// The size of one request
    #[arg(long, alias = "block_size", value_name = "SIZE", default_value = "1M", value_parser = size::parse)]
    block_size: u64,
    /// How many requests each thread keeps in flight
    #[arg(long, alias = "queue_depth", value_name = "N", default_value_t = 32)]
    queue_depth: usize,
    /// How many threads each worker has
    #[arg(long, alias = "io_parallel", value_name = "N", default_value_t = 1)]
    io_parallel: usize,
    /// Make one system call for each request
    #[arg(long, alias = "single_submit")]
    single_submit: bool,
    /// Send requests in waves, rather than replace each as it ends
    #[arg(long, alias = "sequential_requests")]
    sequential_requests: bool,
    /// How many loops are timed
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    loops: u32,
    /// How many loops come before those
    #[arg(long, alias = "warmup_loops", value_name = "N", default_value_t = 1)]
    warmup_loops: u32,
    /// Time the warm-up loops too
    #[arg(long, alias = "include_warmup_time")]
    include_warmup_time: bool,
    /// Use a new file in each loop
    #[arg(long, alias = "different_file_each_iteration")]
    different_file_each_iteration: bool,
    /// Misalign the buffers as ordinary tensors are, so that they go through the bounce buffers
    #[arg(long)]
    unpinned: bool,
    /// Check every byte after every loop, and fail if one is wrong
    #[arg(long)]
    validate: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub stall_limit: StallLimit,
}

fn mapped_folder(text: &str) -> Result<PathBuf> {
    let parts = text.rsplit_once(':').filter(|(_, id)| id.parse::<u32>().is_ok());
    parts.map(|(folder, _)| folder.into()).ok_or_else(|| error!(InvalidInput, "write it like /nvme0:0"))
}

pub fn run(arguments: &Arguments, progress: &Progress) -> Result<String> {
    let settings = Settings {
        block_bytes: arguments.block_size as usize,
        queue_depth: arguments.queue_depth,
        threads: arguments.io_parallel,
        single_submit: arguments.single_submit,
        overlap: !arguments.sequential_requests,
    };
    let folders = match &arguments.folder {
        Some(folder) => &vec![folder.clone(); arguments.multi_process.into()],
        None => &arguments.folder_to_device_mapping,
    };
    let mut workers = Workers::new(folders, arguments.io_size, arguments.unpinned, settings, progress)?;
    workers.warn_of_fallbacks();
    let timing = measure(&mut workers, arguments)?;

    let (task, end_to_end) = (timing.slowest_worker(), timing.end_to_end);
    if arguments.json {
        let report = json!({
            "operation": if arguments.read { "read" } else { "write" },
            "workers": folders.len(),
            "bytes": timing.bytes,
            "task_seconds": task.as_secs_f64(),
            "task_gib_per_second": timing.speed(task),
            "e2e_seconds": end_to_end.as_secs_f64(),
            "e2e_gib_per_second": timing.speed(end_to_end),
            "validated": arguments.validate,
            "uring_refusal": workers.uring_refusal(),
            "direct_refusal": workers.direct_refusal(),
        });
        return Ok(report.to_string());
    }
    let operation = if arguments.read { "Read" } else { "Write" };
    let lines = [("Task", task), ("E2E", end_to_end)].map(|(scope, time)| {
        let (seconds, speed) = (time.as_secs_f64(), timing.speed(time));
        format!("{scope} {operation} Latency = {seconds} sec\n{scope} {operation} Speed = {speed} GB/sec")
    });
    Ok(lines.join("\n"))
}

fn measure(workers: &mut Workers, arguments: &Arguments) -> Result<Timing> {
    let access = if arguments.read { Access::Read } else { Access::Write };
    let (mut timing, mut untimed) = (Timing::default(), Timing::default());
    let warmup_loops = u64::from(arguments.warmup_loops);
    for index in 0..warmup_loops + u64::from(arguments.loops) {
        let has_new_files = index == 0 || arguments.different_file_each_iteration;
        if has_new_files && index > 0 {
            workers.for_each(Worker::change_file)?;
        }
        if has_new_files && arguments.read {
            workers.round(Access::Write, &mut untimed)?;
        }
        if arguments.validate {
            let prepare = if arguments.read { Worker::erase_buffer } else { Worker::change_contents };
            workers.for_each(|worker| {
                prepare(worker);
                Ok(())
            })?;
        }
        let is_timed = index >= warmup_loops || arguments.include_warmup_time;
        workers.round(access, if is_timed { &mut timing } else { &mut untimed })?;
        if arguments.validate {
            workers.for_each(|worker| worker.validate(access))?;
        }
    }
    Ok(timing)
}
