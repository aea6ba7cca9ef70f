//! The reports, as text and as JSON.

use std::sync::Arc;

use headrace_protocol::size;
use serde_json::{Map, Value, json};

use crate::arguments::Arguments;
use crate::plan::Plan;
use crate::play::Latencies;
use crate::run::{Run, per_second};
use crate::sweep::Sweep;
use crate::text::printable;

const SCHEMA_VERSION: u64 = 1;
const QUANTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

/// What was replayed, and against what.
pub struct Setup {
    pub arguments: Arguments,
    pub format: &'static str,
    pub torn_records: u64,
    pub missing_records: u64,
    pub plan: Arc<Plan>,
}

impl Setup {
    pub fn title(&self) -> String {
        let files = &self.arguments.files;
        let name = files[0].file_name().unwrap_or(files[0].as_os_str());
        let others = if files.len() > 1 { format!(" and {} more", files.len() - 1) } else { String::new() };
        printable(&name.to_string_lossy()) + &others
    }

    fn lines(&self) -> Vec<String> {
        let Self { format, plan, arguments: Arguments { address, copies, scale_sizes, .. }, .. } = self;
        let (requests, workers, length) = (plan.requests(), plan.workers, plan.length());
        let target = address.as_deref().map_or("an embedded server".into(), printable);
        vec![
            format!("trace     {}: {format}, {requests} requests of {workers} workers in {length:.1?}", self.title()),
            format!("target    {target}, with {copies} x the workers and {scale_sizes} x the sizes"),
        ]
    }

    /// With the entries of `more`.
    fn json(&self, more: Value) -> Value {
        let mut report = json!({
            "schema_version": SCHEMA_VERSION,
            "requests": self.plan.requests(),
            "trace": {
                "files": Vec::from_iter(self.arguments.files.iter().map(|file| file.to_string_lossy())),
                "format": self.format,
                "workers": self.plan.workers,
                "seconds": self.plan.length().as_secs_f64(),
                "torn_records": self.torn_records,
                "missing_records": self.missing_records,
                "filled_in_puts": self.plan.filled_in,
            },
            "address": self.arguments.address,
            "copies": self.arguments.copies,
            "scale_sizes": self.arguments.scale_sizes,
            "per_worker_clock": self.arguments.per_worker_clock,
        });
        more.as_object().into_iter().flatten().for_each(|(name, value)| report[name] = value.clone());
        report
    }

    pub fn run_as_json(&self, run: &Run) -> Value {
        self.json(run_json(run))
    }

    pub fn sweep_as_json(&self, sweep: &Sweep) -> Value {
        self.json(json!({
            "errors": sweep.0.iter().map(|run| run.tally.errors).sum::<u64>(),
            "best_per_second": sweep.best().map(Run::achieved_rate),
            "saturated": sweep.is_saturated(),
            "picture": self.arguments.sweep_output.to_string_lossy(),
            "runs": Vec::from_iter(sweep.0.iter().map(run_json)),
        }))
    }

    pub fn run_as_text(&self, run: &Run) -> String {
        let (tally, mut lines) = (&run.tally, self.lines());
        let bytes_per_second = size::display(per_second(tally.bytes, tally.last_end) as u64);
        lines.extend([
            format!("offered   {:.1} requests/s for {:.2?}", run.offered_rate(), run.window),
            format!(
                "achieved  {:.1} requests/s and {bytes_per_second}/s in {:.2?}",
                run.achieved_rate(),
                tally.last_end
            ),
            format!("errors    {}", tally.errors),
            format!("kept up   {}", yes_or_no(run.has_kept_up())),
        ]);
        lines.extend(notes(run));
        let names = QUANTILES.map(|(name, _)| format!("{name:>10}")).concat();
        lines.extend([String::new(), format!("{:<24}{:>10}{names}", "milliseconds", "requests")]);
        let operations = tally.latency_by_operation.iter().filter(|_| tally.latency_by_operation.len() > 1);
        lines.push(latency_line("scheduled to finished", &tally.latency));
        lines.extend(operations.map(|(name, latencies)| latency_line(&format!("  {name}"), latencies)));
        lines.extend([latency_line("service time", &tally.service_time), latency_line("issue lag", &tally.issue_lag)]);
        lines.join("\n")
    }

    pub fn sweep_as_text(&self, sweep: &Sweep) -> String {
        let row = |cells: [&str; 7]| cells.map(|cell| format!("{cell:>12}")).concat();
        let mut lines = self.lines();
        lines.extend([
            String::new(),
            row(["window", "offered/s", "achieved/s", "bytes/s", "p99 ms", "kept up", "generator"]),
        ]);
        lines.extend(sweep.0.iter().map(|run| {
            row([
                &format!("{:.2?}", run.window),
                &format!("{:.1}", run.offered_rate()),
                &format!("{:.1}", run.achieved_rate()),
                &size::display(per_second(run.tally.bytes, run.tally.last_end) as u64),
                &format!("{:.3}", milliseconds(&run.tally.latency, 0.99)),
                yes_or_no(run.has_kept_up()),
                if run.is_generator_valid() { "valid" } else { "lagged" },
            ])
        }));
        lines.extend([String::new(), format!("The target {}.", sweep.conclusion())]);
        lines.extend(sweep.0.iter().filter(|run| run.has_failed()).flat_map(notes));
        lines.push(format!("The picture is {:?}.", self.arguments.sweep_output));
        lines.join("\n")
    }
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "yes" } else { "no" }
}

fn notes(run: &Run) -> impl Iterator<Item = String> {
    run.reasons().into_iter().chain(run.tally.first_errors.clone()).map(|note| format!("          {note}"))
}

fn milliseconds(latencies: &Latencies, quantile: f64) -> f64 {
    latencies.quantile(quantile).as_micros() as f64 / 1e3
}

fn latency_line(name: &str, latencies: &Latencies) -> String {
    let figures = QUANTILES.map(|(_, quantile)| format!(" {:>9.3}", milliseconds(latencies, quantile)));
    format!("{name:<24}{:>10}{}", latencies.count(), figures.concat())
}

fn latency_json(latencies: &Latencies) -> Value {
    let figures = QUANTILES.map(|(name, quantile)| (name.to_owned(), milliseconds(latencies, quantile).into()));
    Map::from_iter(figures.into_iter().chain([("count".to_owned(), latencies.count().into())])).into()
}

fn run_json(run: &Run) -> Value {
    let tally = &run.tally;
    let operations = tally.latency_by_operation.iter().map(|(&name, it)| (name.to_owned(), latency_json(it)));
    json!({
        "offered": run.offered,
        "succeeded": tally.succeeded,
        "errors": tally.errors,
        "first_errors": tally.first_errors,
        "bytes": tally.bytes,
        "window_seconds": run.window.as_secs_f64(),
        "elapsed_seconds": tally.last_end.as_secs_f64(),
        "drain_seconds": tally.last_end.saturating_sub(tally.last_issue).as_secs_f64(),
        "offered_per_second": run.offered_rate(),
        "issued_per_second": run.issued_rate(),
        "achieved_per_second": run.achieved_rate(),
        "bytes_per_second": per_second(tally.bytes, tally.last_end),
        "backlog_max": tally.backlog_max,
        "latency_ms": latency_json(&tally.latency),
        "latency_ms_by_operation": Map::from_iter(operations),
        "service_time_ms": latency_json(&tally.service_time),
        "issue_lag_ms": latency_json(&tally.issue_lag),
        "kept_up": run.has_kept_up(),
        "generator_valid": run.is_generator_valid(),
        "failure_reasons": run.reasons(),
    })
}
