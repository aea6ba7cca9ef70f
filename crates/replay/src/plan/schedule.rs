//! Fits a plan's times into the window of one run.

use std::time::Duration;

use super::steps::{Number, Plan};

#[derive(Debug)]
pub struct Schedule {
    /// When each step is due, earliest first. A step comes after those that it waits for.
    pub entries: Vec<(Duration, Number)>,
    /// Where each step is among the entries.
    pub places: Vec<Number>,
}

#[derive(Clone, Copy)]
struct Span {
    first: u64,
    last: u64,
}

impl Span {
    const EMPTY: Self = Self { first: u64::MAX, last: 0 };

    fn including(self, time: u64) -> Self {
        Self { first: self.first.min(time), last: self.last.max(time) }
    }

    fn length(self) -> u64 {
        self.last.saturating_sub(self.first)
    }

    fn rescale(self, time: u64, window: Duration) -> Duration {
        let window = window.as_nanos().min(u64::MAX.into());
        Duration::from_nanos((u128::from(time - self.first) * window / u128::from(self.length().max(1))) as u64)
    }
}

impl Plan {
    /// From the first request to the last, on the trace's clock.
    pub fn length(&self) -> Duration {
        Duration::from_micros(self.span().length())
    }

    fn span(&self) -> Span {
        self.steps.iter().fold(Span::EMPTY, |span, step| span.including(step.time_us))
    }
}

impl Schedule {
    /// With `is_per_worker`, each worker's timeline is stretched over the whole window by itself.
    pub fn new(plan: &Plan, window: Duration, is_per_worker: bool) -> Self {
        let mut spans = vec![if is_per_worker { Span::EMPTY } else { plan.span() }; plan.workers as usize];
        for step in &plan.steps {
            spans[step.worker as usize] = spans[step.worker as usize].including(step.time_us);
        }
        let mut entries: Vec<(Duration, Number)> = Vec::with_capacity(plan.steps.len());
        for (number, step) in (0..).zip(&plan.steps) {
            // A take that waited for its rows is due when they are, so its wait does not count as latency.
            let own = spans[step.worker as usize].rescale(step.time_us, window);
            entries.push((step.after.iter().map(|&earlier| entries[earlier as usize].0).fold(own, Ord::max), number));
        }
        entries.sort();
        let mut places = vec![0; entries.len()];
        (0..).zip(&entries).for_each(|(place, &(_, step))| places[step as usize] = place);
        Self { entries, places }
    }
}
