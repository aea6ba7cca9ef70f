//! Finds the highest rate at which the target keeps up, by replaying in shorter and shorter windows.

use std::time::Duration;

use headrace_protocol::Result;

use crate::play::Load;
use crate::run::{Run, Runner};

/// A shorter run would measure little but noise.
const WINDOW_MIN: Duration = Duration::from_millis(20);
/// The search ends when a rate that is kept up with and one that is not are this close.
const RATIO_FINE: f64 = 1.2;
/// How often a target that keeps up with nothing gets more time.
const SLOWER_TRIES_MAX: usize = 3;

/// Slowest first.
pub struct Sweep(pub Vec<Run>);

impl Sweep {
    pub async fn run(runner: &mut Runner, mut load: Load, steps_max: usize) -> Result<Self> {
        let (mut runs, mut tried) = (Vec::new(), Vec::new());
        loop {
            let run = runner.run(load).await?;
            let verdict = if run.has_kept_up() { "kept up" } else { "did not keep up" };
            crate::text::warn(format_args!("{:.0} requests/s for {:.2?}: {verdict}", run.offered_rate(), run.window));
            tried.push((run.window, run.has_kept_up()));
            let next = next_window(&tried).filter(|_| !run.has_failed() && tried.len() < steps_max);
            runs.push(run);
            match next {
                Some(window) => load.window = window,
                None => break,
            }
        }
        runs.sort_by_key(|run| std::cmp::Reverse(run.window));
        Ok(Self(runs))
    }

    /// The fastest run that kept up.
    pub fn best(&self) -> Option<&Run> {
        self.0.iter().rfind(|run| run.has_kept_up())
    }

    /// The first run beyond the best that was too much for the target.
    fn first_overload(&self) -> Option<&Run> {
        let best = self.best()?;
        self.0.iter().find(|run| run.window < best.window && !run.has_failed())
    }

    /// Whether the limit that was found is the target's, and not the replay's own.
    pub fn is_saturated(&self) -> bool {
        self.first_overload().is_some_and(Run::is_generator_valid)
    }

    pub fn conclusion(&self) -> String {
        match (self.best().map(Run::achieved_rate), self.first_overload()) {
            (None, _) => "kept up with none of the rates".into(),
            (Some(rate), None) if self.0.iter().any(Run::has_failed) => {
                format!("kept up with {rate:.0} requests/s, until a run was stopped or had errors")
            }
            (Some(rate), None) => format!("kept up with {rate:.0} requests/s, and was not saturated"),
            (Some(rate), Some(_)) if self.is_saturated() => format!("saturates at {rate:.0} requests/s"),
            (Some(rate), Some(_)) => format!("kept up with {rate:.0} requests/s; beyond that the replay itself lagged"),
        }
    }
}

/// Doubles the rate until two runs have fallen behind, which shows the plateau, and then bisects. `tried` has each
/// window, and whether it was kept up with.
fn next_window(tried: &[(Duration, bool)]) -> Option<Duration> {
    let windows =
        |wanted: bool| tried.iter().filter(move |&&(_, kept_up)| kept_up == wanted).map(|&(window, _)| window);
    let Some(kept) = windows(true).min() else {
        return windows(false).max().filter(|_| tried.len() <= SLOWER_TRIES_MAX).map(|longest| longest * 2);
    };
    let missed = Vec::from_iter(windows(false).filter(|&window| window < kept));
    let faster = missed.iter().copied().fold(kept, Ord::min) / 2;
    if missed.len() < 2 && faster >= WINDOW_MIN {
        return Some(faster);
    }
    let ratio = kept.div_duration_f64(*missed.iter().max()?);
    (ratio > RATIO_FINE).then(|| kept.div_f64(ratio.sqrt()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::play::Tally;

    /// The windows that are tried on a target which needs this long.
    fn search(needed: Duration) -> Vec<(Duration, bool)> {
        let (mut tried, mut next) = (Vec::new(), Some(Duration::from_secs(10)));
        while let Some(window) = next {
            tried.push((window, window >= needed));
            next = next_window(&tried);
        }
        tried
    }

    #[test]
    fn the_search_closes_in_on_the_limit_from_either_side() {
        for needed in [45, 333, 1250, 9999, 10_001, 70_000].map(Duration::from_millis) {
            let tried = search(needed);
            let best = tried.iter().filter(|it| it.1).map(|it| it.0).min().unwrap();
            assert!(best <= needed.mul_f64(RATIO_FINE) && tried.len() <= 12, "{needed:?}: {tried:?}");
        }
    }

    #[test]
    fn a_replay_that_lags_does_not_make_the_target_saturated() {
        let run = |window, busy| {
            let tally =
                Tally { last_end: Duration::from_secs(10), busy: Duration::from_secs(busy), ..Tally::default() };
            Run { window: Duration::from_secs(window), offered: 1, tally }
        };
        assert!(Sweep(vec![run(10, 1), run(5, 1)]).is_saturated());
        assert!(!Sweep(vec![run(10, 1), run(5, 10)]).is_saturated());
    }

    #[test]
    fn the_search_ends_without_a_limit_in_reach() {
        assert_eq!(search(Duration::ZERO).len(), 9);
        assert_eq!(search(Duration::MAX).len(), 1 + SLOWER_TRIES_MAX);
    }
}
