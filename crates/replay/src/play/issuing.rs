//! The open loop: each step starts when it is due, whether or not the earlier ones have ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_protocol::{ErrorKind, Result};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Player;
use super::timer::Timer;
use crate::plan::Number;

/// From the oldest step that has not ended to the newest. A later step waits, and the wait counts as its latency.
const STEPS_UNDER_WAY_MAX: usize = 1024;

/// Its sender is dropped when the step ends.
type Ending = watch::Receiver<()>;

/// The steps from the oldest that has not ended, in the order of issue. None waits for a later one, so the oldest can
/// always go on.
#[derive(Default)]
struct UnderWay {
    steps: VecDeque<(Ending, u64)>,
    retired: u64,
    bytes: u64,
}

impl UnderWay {
    /// Returns whether it had to wait.
    async fn make_room(&mut self, bytes: u64, bytes_max: u64) -> bool {
        let mut has_waited = false;
        loop {
            let is_full = self.steps.len() >= STEPS_UNDER_WAY_MAX || self.bytes + bytes > bytes_max;
            let Some((oldest, its_bytes)) = self.steps.front_mut() else { return has_waited };
            if oldest.has_changed().is_ok() {
                if !is_full {
                    return has_waited;
                }
                _ = oldest.changed().await;
                has_waited = true;
            }
            (self.bytes, self.retired) = (self.bytes - *its_bytes, self.retired + 1);
            self.steps.pop_front();
        }
    }

    fn push(&mut self, bytes: u64) -> watch::Sender<()> {
        let (sender, ending) = watch::channel(());
        self.steps.push_back((ending, bytes));
        self.bytes += bytes;
        sender
    }

    /// Of the step that was issued as this one in order, unless it is known to have ended.
    fn ending(&self, issued: u64) -> Option<Ending> {
        Some(self.steps[issued.checked_sub(self.retired)? as usize].0.clone())
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Player {
    /// When it returns, no step is under way.
    pub(super) async fn issue_all(self: &Arc<Self>) -> Result<()> {
        let mut running = JoinSet::new();
        let outcome = tokio::select! {
            biased;
            () = self.stop.notified() => Ok(()),
            outcome = self.issue(&mut running) => outcome,
        };
        running.shutdown().await;
        outcome
    }

    async fn issue(self: &Arc<Self>, running: &mut JoinSet<()>) -> Result<()> {
        self.warm_up().await.map_err(|cause| cause.context("cannot write to the target"))?;
        let (timer, mut under_way) = (Timer::new()?, UnderWay::default());
        let (start, busy_before) = (Instant::now(), thread_time());
        let mut held_until = Duration::ZERO;
        for &(due, number) in &self.schedule.entries {
            timer.sleep(due.saturating_sub(start.elapsed())).await?;
            let step = &self.plan.steps[number as usize];
            let bytes = self.plan.bytes_held(&step.action, self.load.size_scale);
            for copy in 0..self.load.copies {
                if under_way.make_room(bytes, self.bytes_under_way_max).await {
                    held_until = start.elapsed();
                }
                let places = step.after.iter().map(|&earlier| u64::from(self.schedule.places[earlier as usize]));
                let issued = places.map(|place| place * u64::from(self.load.copies) + u64::from(copy));
                let after = issued.filter_map(|earlier| under_way.ending(earlier)).collect();
                let (player, ending) = (Arc::clone(self), under_way.push(bytes));
                running.spawn(async move {
                    player.run_step(number, copy, after, start, due).await;
                    drop(ending);
                });
                self.tally.lock().unwrap().note_issue(step, start.elapsed(), due.max(held_until));
                while let Some(ended) = running.try_join_next() {
                    self.note_crash(ended);
                }
            }
        }
        while let Some(ended) = running.join_next().await {
            self.note_crash(ended);
        }
        self.tally.lock().unwrap().busy = thread_time().saturating_sub(busy_before);
        Ok(())
    }

    async fn run_step(
        self: &Arc<Self>,
        number: Number,
        copy: Number,
        after: Vec<Ending>,
        start: Instant,
        due: Duration,
    ) {
        for mut earlier in after {
            _ = earlier.changed().await;
        }
        let (step, began) = (&self.plan.steps[number as usize], start.elapsed());
        let outcome = self.act(step, copy).await;
        self.tally.lock().unwrap().note_end(step, [due, began, start.elapsed()], &outcome);
        // Each further request would only wait for the same failure.
        match outcome.map_err(|error| error.kind()) {
            Err(ErrorKind::StoreFull) => self.stop("the store was full"),
            Err(ErrorKind::Unavailable) => self.stop("a server was lost"),
            _ => {}
        }
    }

    fn note_crash(&self, ended: Result<(), tokio::task::JoinError>) {
        if ended.is_err() {
            self.stop("there was an internal error");
        }
    }
}
