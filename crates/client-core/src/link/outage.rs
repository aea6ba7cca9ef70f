//! How long a call waits for servers that have a data folder. Without one, it does not wait at all.

use std::time::Duration;

use futures_util::TryFutureExt;
use headrace_protocol::limits::RESTART_TIME_MAX;
use headrace_protocol::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::session::Session;

const STEP: Duration = Duration::from_millis(50);
/// No step counts for more, so that a process which was itself stopped for a while does not blame the servers.
const STEP_MAX: Duration = Duration::from_secs(1);
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Patience {
    time: Duration,
    is_for_news: bool,
}

impl Patience {
    pub const FULL: Self = Self { time: RESTART_TIME_MAX, is_for_news: false };

    /// A timeout of 0 says not to wait for rows or room, and nothing about restarts.
    pub fn of(timeout: Option<Duration>) -> Self {
        timeout.filter(|time| !time.is_zero()).map_or(Self::FULL, |time| Self { time, is_for_news: false })
    }

    /// For a call that waits for rows or changes. To one that polls, a restart looks like a time when there are none,
    /// so the time before the outage counts too.
    pub fn for_news(timeout_ms: u64) -> Self {
        Self { is_for_news: timeout_ms > 0, ..Self::of(Some(Duration::from_millis(timeout_ms))) }
    }

    /// `has_doubts` says that a change may have arrived, and has not been answered.
    fn give_up(self, cause: &Error, outage: Duration, has_doubts: bool) -> Error {
        let (kind, remark) = match has_doubts {
            _ if self.is_for_news && outage < RESTART_TIME_MAX => (ErrorKind::Deadline, ""),
            true => (ErrorKind::Unavailable, "; a change that was under way may or may not have taken effect"),
            false => (cause.kind(), ""),
        };
        let purpose = if self.is_for_news { " in all" } else { " for that to end" };
        let error = Error::new(kind, format!("{cause}; waited {} s{purpose}{remark}", self.time.as_secs_f64()));
        if kind == ErrorKind::Unavailable { error.lasting() } else { error }
    }
}

impl Session {
    /// After a refusal by a full disk, waits a moment for the next attempt. Returns false for any other, or once no
    /// time is left.
    pub async fn pause_for_room(&self, failure: &Error, time_left: Duration) -> bool {
        let pauses = self.is_durable && failure.awaited_room().is_some() && !time_left.is_zero();
        if pauses {
            sleep(PAUSE_MAX.min(time_left)).await;
        }
        pauses
    }

    /// Gives up on `call` once the controller has been away for too long. Until then its requests are kept.
    pub async fn outwait<T>(&self, patience: Patience, call: impl Future<Output = Result<T>>) -> Result<T> {
        if !self.is_durable {
            return call.await;
        }
        let running_out = async {
            let mut waited = Duration::ZERO;
            loop {
                let began = Instant::now();
                sleep(if self.controller.outage().is_some() { STEP } else { PAUSE_MAX }).await;
                let outage = self.controller.outage();
                let counted_from = if patience.is_for_news { Some(began) } else { outage.as_ref().map(|it| it.0) };
                waited += counted_from.map_or(Duration::ZERO, |from| from.max(began).elapsed().min(STEP_MAX));
                if let Some((since, cause, has_doubts)) = outage.filter(|_| waited >= patience.time) {
                    return patience.give_up(&cause, since.elapsed(), has_doubts);
                }
            }
        };
        tokio::select! {
            biased;
            outcome = call => outcome,
            cause = running_out => Err(cause),
        }
    }

    /// As [`outwait`](Self::outwait), for a wait whose timeout the controller words. That knows only of the time since
    /// it was last asked.
    pub async fn await_news<T>(&self, patience: Patience, call: impl Future<Output = Result<T>>) -> Result<T> {
        let outages = self.controller.outages();
        let explain = |late: Error| match late.kind() == ErrorKind::Deadline && self.controller.outages() > outages {
            true if patience.is_for_news => {
                late.context(format_args!("nothing came in {} s; after an outage", patience.time.as_secs_f64()))
            }
            _ => late,
        };
        self.outwait(patience, call.map_err(explain)).await
    }

    /// For a call that starts over if a unit is away.
    pub fn attempts(&self, patience: Patience) -> Attempts {
        Attempts::new(self.is_durable, patience)
    }

    /// A copy of what an attempt uses up, if there may be another attempt.
    pub fn spare<T: Clone + Default>(&self, original: &mut T) -> T {
        if self.is_durable { original.clone() } else { std::mem::take(original) }
    }
}

pub struct Attempts {
    patience: Option<Patience>,
    started: Instant,
    first_failure: Option<Instant>,
}

impl Attempts {
    pub fn new(may_repeat: bool, patience: Patience) -> Self {
        Self { patience: may_repeat.then_some(patience), started: Instant::now(), first_failure: None }
    }

    /// Waits a moment for the next attempt, or else returns the failure.
    pub async fn after(&mut self, failure: Error) -> Result<()> {
        let Some(patience) = self.patience.filter(|_| failure.is_outage()) else { return Err(failure) };
        let waited = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if (if patience.is_for_news { self.started.elapsed() } else { waited }) >= patience.time {
            return Err(patience.give_up(&failure, waited, false));
        }
        sleep((waited / 4).clamp(PAUSE_MIN, PAUSE_MAX)).await;
        Ok(())
    }

    /// Since the first failure.
    pub fn waited(&self) -> Duration {
        self.first_failure.map_or(Duration::ZERO, |first| first.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use headrace_protocol::error;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_kind_of_call_gives_up_in_its_own_time_and_way() {
        let seconds = |count| Some(Duration::from_secs(count));
        for (patience, expected) in [
            (Patience::FULL, (120, ErrorKind::Unavailable)),
            (Patience::of(seconds(0)), (120, ErrorKind::Unavailable)),
            (Patience::of(seconds(5)), (5, ErrorKind::Unavailable)),
            (Patience::for_news(0), (120, ErrorKind::Unavailable)),
            (Patience::for_news(119_000), (119, ErrorKind::Deadline)),
            (Patience::for_news(600_000), (600, ErrorKind::Unavailable)),
        ] {
            let mut attempts = Attempts::new(true, patience);
            let failure = loop {
                if let Err(failure) = attempts.after(error!(Unavailable, "it is away")).await {
                    break failure;
                }
            };
            assert_eq!((attempts.waited().as_secs(), failure.kind()), expected);
            assert!(!failure.is_outage() && failure.to_string().starts_with("it is away; waited"), "{failure}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_for_news_counts_the_time_before_the_outage() {
        let (mut attempts, started) = (Attempts::new(true, Patience::for_news(6000)), Instant::now());
        sleep(Duration::from_secs(5)).await;
        while attempts.after(error!(Unavailable, "it is away")).await.is_ok() {}
        assert_eq!(started.elapsed().as_secs(), 6);
    }
}
