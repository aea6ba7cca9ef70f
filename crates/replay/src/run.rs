//! One run from end to end: its target, its progress bar, signals, and the verdict.

use std::sync::Arc;
use std::time::Duration;

use headrace_protocol::Result;
use headrace_server::{Config, Server};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::plan::Plan;
use crate::play::{Load, Player, Tally};

const PROGRESS_PERIOD: Duration = Duration::from_millis(100);
/// Where there is no terminal for a bar, progress is a line this often.
const PROGRESS_LINE_PERIOD: Duration = Duration::from_secs(5);
/// A run has kept up if it ends within this many windows.
const OVERRUN_MAX: f64 = 1.10;
/// The replay itself was on time if it issued each request within this share of the window, or within the floor.
const ISSUE_LAG_SHARE_MAX: f64 = 0.01;
const ISSUE_LAG_FLOOR: Duration = Duration::from_millis(10);
/// With its thread busier than this, the replay may be slower than its target.
const BUSY_SHARE_MAX: f64 = 0.85;

pub struct Runner {
    plan: Arc<Plan>,
    /// Without it, each run gets a fresh embedded server with this `memory`.
    address: Option<String>,
    memory: Option<u64>,
    signals: [Signal; 3],
}

pub struct Run {
    pub window: Duration,
    /// The trace's requests times the copies.
    pub offered: u64,
    pub tally: Tally,
}

impl Runner {
    /// From now on, a signal stops the run, which then cleans up.
    pub fn new(plan: Arc<Plan>, address: Option<String>, memory: Option<u64>) -> Result<Self> {
        let signals =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
        Ok(Self { plan, address, memory, signals })
    }

    pub async fn run(&mut self, load: Load) -> Result<Run> {
        let (address, _server) = match &self.address {
            Some(address) => (address.clone(), None),
            None => {
                let server = Server::start(Config { memory: self.memory, ..Config::default() })?;
                (server.address().to_string(), Some(server))
            }
        };
        let player = Player::connect(Arc::clone(&self.plan), load, &address).await?;
        let offered = self.plan.requests() * u64::from(load.copies);
        let style = ProgressStyle::with_template("{elapsed} of {prefix} {wide_bar} {human_pos}/{human_len} {msg}");
        let bar = ProgressBar::new(offered).with_style(style.expect("the template is valid"));
        bar.set_prefix(format!("{:.1?}", load.window));

        let (mut playing, mut ticks) = (std::pin::pin!(player.play()), tokio::time::interval(PROGRESS_PERIOD));
        let (mut next_line, [interrupt, terminate, hangup]) = (PROGRESS_LINE_PERIOD, &mut self.signals);
        let tally = loop {
            tokio::select! {
                tally = &mut playing => break tally,
                _ = interrupt.recv() => player.stop("it was interrupted"),
                _ = terminate.recv() => player.stop("it was terminated"),
                _ = hangup.recv() => player.stop("its terminal was closed"),
                _ = ticks.tick() => {
                    let (ended, errors) = player.progress();
                    bar.set_position(ended);
                    bar.set_message(format!("requests, {errors} errors"));
                    if bar.is_hidden() && bar.elapsed() >= next_line {
                        next_line += PROGRESS_LINE_PERIOD;
                        crate::text::warn(format_args!("replayed {ended} of {offered} requests, {errors} errors"));
                    }
                }
            }
        };
        bar.finish_and_clear();
        Ok(Run { window: load.window, offered, tally: tally? })
    }
}

pub fn per_second(count: u64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { count as f64 / time.as_secs_f64() }
}

impl Run {
    pub fn offered_rate(&self) -> f64 {
        per_second(self.offered, self.window)
    }

    pub fn issued_rate(&self) -> f64 {
        per_second(self.tally.issued, self.tally.last_issue)
    }

    pub fn achieved_rate(&self) -> f64 {
        per_second(self.tally.succeeded, self.tally.last_end)
    }

    pub fn has_failed(&self) -> bool {
        self.tally.errors > 0 || self.tally.stopped_by.is_some()
    }

    pub fn has_kept_up(&self) -> bool {
        !self.has_failed() && !self.has_overrun()
    }

    /// Whether the replay delivered the load. If not, the target may be faster than the figures say.
    pub fn is_generator_valid(&self) -> bool {
        self.tally.stopped_by.is_none() && self.generator_fault().is_none()
    }

    /// Why it did not keep up, or why the generator was not valid.
    pub fn reasons(&self) -> Vec<String> {
        let Tally { errors, stopped_by, last_end, .. } = &self.tally;
        let reasons = [
            stopped_by.as_ref().map(|reason| format!("the run stopped early: {reason}")),
            (*errors > 0).then(|| format!("{errors} of its requests failed")),
            self.has_overrun().then(|| format!("it took {last_end:.2?} for a window of {:.2?}", self.window)),
            self.generator_fault(),
        ];
        reasons.into_iter().flatten().collect()
    }

    fn has_overrun(&self) -> bool {
        self.tally.last_end > self.window.mul_f64(OVERRUN_MAX)
    }

    fn generator_fault(&self) -> Option<String> {
        let Tally { busy, last_end, issue_lag, .. } = &self.tally;
        let lag = issue_lag.quantile(0.99);
        if *busy > self.window.max(*last_end).mul_f64(BUSY_SHARE_MAX) {
            Some(format!(
                "the replay's own thread was busy for {busy:.2?} of {last_end:.2?}; run several replays at once"
            ))
        } else if lag > self.window.mul_f64(ISSUE_LAG_SHARE_MAX).max(ISSUE_LAG_FLOOR) {
            Some(format!("the replay itself issued 1% of the requests {lag:.2?} late or more"))
        } else {
            None
        }
    }
}
