//! Logs the count, rate and time of each operation, once in each period in which there were any.

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use headrace_protocol::messages::OperationStatistics;
use headrace_protocol::{Result, error};

const VARIABLE: &str = "TQ_PERF_LOG_FLUSH_INTERVAL";
const DEFAULT_PERIOD: Duration = Duration::from_secs(300);

/// `None` if the log is turned off.
pub fn period() -> Result<Option<Duration>> {
    let Some(text) = env::var_os(VARIABLE).filter(|text| !text.is_empty()) else { return Ok(Some(DEFAULT_PERIOD)) };
    let period = text.to_str().and_then(|text| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
    let period = period.ok_or_else(|| error!(InvalidInput, "{VARIABLE} must be a number of seconds, not {text:?}"))?;
    Ok((!period.is_zero()).then_some(period))
}

/// Ends once `read` gives `None`.
pub async fn run(server: &str, read: impl Fn() -> Option<BTreeMap<String, OperationStatistics>>, period: Duration) {
    let (mut before, mut since) = (BTreeMap::new(), Instant::now());
    loop {
        tokio::time::sleep(period).await;
        let Some(now) = read() else { return };
        let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
        let parts: Vec<_> = now.iter().filter_map(|(name, it)| describe(name, before.get(name), it, seconds)).collect();
        if !parts.is_empty() {
            tracing::info!(target: "headrace::operations", "{server}, last {seconds:.1} s: {}", parts.join("; "));
        }
        before = now;
    }
}

fn describe(
    name: &str,
    before: Option<&OperationStatistics>,
    now: &OperationStatistics,
    seconds: f64,
) -> Option<String> {
    let before = before.cloned().unwrap_or_default();
    let (ended, failed) = (now.ended - before.ended, now.failed - before.failed);
    let (succeeded, millis) = (ended - failed, (now.total_micros - before.total_micros) / 1000.0);
    let (rate, mean) = (succeeded as f64 / seconds, millis / ended as f64);
    (ended > 0).then(|| format!("{name} ok={succeeded} failed={failed} rate={rate:.2}/s mean={mean:.3}ms"))
}
