//! What a run has measured, in constant memory.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use headrace_protocol::Result;

use crate::plan::Step;

const SIGNIFICANT_DIGITS: u8 = 3;
const ERRORS_KEPT: usize = 5;

/// Times count from the start of the run.
#[derive(Default)]
pub struct Tally {
    pub issued: u64,
    pub ended: u64,
    pub succeeded: u64,
    /// Of any step, whether or not it is a request of the trace.
    pub errors: u64,
    pub first_errors: Vec<String>,
    /// Written and read.
    pub bytes: u64,
    pub last_issue: Duration,
    pub last_end: Duration,
    /// The most requests that had been issued and had not ended.
    pub backlog_max: u64,
    /// From when a request was due to its end.
    pub latency: Latencies,
    pub latency_by_operation: BTreeMap<&'static str, Latencies>,
    /// From a request's first call to its end.
    pub service_time: Latencies,
    /// How late the replay itself was in issuing a request.
    pub issue_lag: Latencies,
    /// The processor time of the replay's thread.
    pub busy: Duration,
    pub stopped_by: Option<String>,
}

impl Tally {
    /// `possible` is when the step was due and there was room for it.
    pub(super) fn note_issue(&mut self, step: &Step, now: Duration, possible: Duration) {
        if step.is_request {
            (self.issued, self.last_issue) = (self.issued + 1, now);
            self.backlog_max = self.backlog_max.max(self.issued.saturating_sub(self.ended));
            self.issue_lag.record(now.saturating_sub(possible));
        }
    }

    pub(super) fn note_end(&mut self, step: &Step, [due, began, now]: [Duration; 3], outcome: &Result<u64>) {
        (self.ended, self.last_end) = (self.ended + u64::from(step.is_request), now);
        match outcome {
            Ok(bytes) if step.is_request => {
                (self.succeeded, self.bytes) = (self.succeeded + 1, self.bytes + bytes);
                self.latency.record(now.saturating_sub(due));
                self.latency_by_operation.entry(step.action.name()).or_default().record(now.saturating_sub(due));
                self.service_time.record(now - began);
            }
            Ok(bytes) => self.bytes += bytes,
            Err(error) => {
                self.errors += 1;
                if self.first_errors.len() < ERRORS_KEPT {
                    self.first_errors.push(error.to_string());
                }
            }
        }
    }
}

pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is in range"))
    }
}

impl Latencies {
    fn record(&mut self, time: Duration) {
        self.0.record(time.as_micros() as u64).expect("the histogram grows as needed");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn quantile(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.0.value_at_quantile(quantile))
    }
}
