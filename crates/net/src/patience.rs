//! How long a client waits on a server that says nothing.
//!
//! Silence is counted in ticks, not read off the clock: a process that was itself stopped for a minute loses one
//! tick, and does not blame its peer.

use std::io;
use std::pin::pin;
use std::time::Duration;

pub const TICK: Duration = Duration::from_secs(1);
pub const SILENT_TICKS_MAX: u32 = 10;

pub fn silence() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("no answer for {:?}", TICK * SILENT_TICKS_MAX))
}

/// Gives up on `step` once a peer would count as silent.
pub async fn patiently<T, E: From<io::Error>>(step: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    within_ticks(SILENT_TICKS_MAX, pin!(step)).await.unwrap_or_else(|| Err(silence().into()))
}

/// `None` if `step` takes longer.
pub async fn within_ticks<T>(ticks: u32, step: impl Future<Output = T>) -> Option<T> {
    let mut step = pin!(step);
    for _ in 0..ticks {
        if let Ok(result) = tokio::time::timeout(TICK, &mut step).await {
            return Some(result);
        }
    }
    None
}
