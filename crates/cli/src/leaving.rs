//! A unit's own part in its drain, for whichever program runs the server.

use std::future::pending;
use std::time::Duration;

use headrace_client_core::{Drain, WireClient};
use headrace_protocol::messages::DrainOutcome;
use headrace_protocol::{Error, Result, error, size};
use headrace_server::{Membership, Server};

/// Where the notice says nothing of the time that is left.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(600);
/// For the controller to hear how the drain has ended.
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(250);
/// Another unit may die during a move, or the controller may restart.
const ATTEMPTS_MAX: u32 = 8;

/// What is to become of a unit that cannot be emptied.
#[derive(Clone, Copy, PartialEq)]
pub enum Leftovers {
    StayWithIt,
    AreLeftBehind,
}

/// Moves the unit's cells to others. The error says what is left. Unless that stays, the caller then stops the server.
pub async fn drain(server: &Server, timeout: Duration, leftovers: Leftovers) -> Result<()> {
    let Some(mut last_seen) = server.membership() else { return Ok(()) };
    let mut begun = None;
    let late =
        |_| Err(error!(Deadline, "they were not moved within {timeout:?}, or a client still reads or writes them"));
    let outcome = tokio::time::timeout(timeout, keep_trying(server, &mut begun)).await.unwrap_or_else(late);
    last_seen = server.membership().unwrap_or(last_seen);
    let outcome = outcome.or_else(|cause| if last_seen.held_bytes == 0 { Ok(()) } else { Err(cause) });
    if let Some(drain) = begun {
        let (left_bytes, cause) =
            outcome.as_ref().err().map(|it| (last_seen.held_bytes, it.to_string())).unwrap_or_default();
        let is_leaving = outcome.is_ok() || leftovers == Leftovers::AreLeftBehind;
        _ = tokio::time::timeout(FAREWELL_TIME_MAX, drain.end(DrainOutcome { left_bytes, cause, is_leaving })).await;
    }
    outcome.map_err(|cause| describe_leftovers(&last_seen, &cause, leftovers))
}

/// Returns once the controller has asked for a drain, and that has emptied the unit.
pub async fn drain_on_request(server: &Server) {
    let mut requests = server.drain_requests();
    while requests.changed().await.is_ok() {
        let timeout = *requests.borrow();
        match drain(server, timeout, Leftovers::StayWithIt).await {
            Ok(()) => return,
            Err(failure) => tracing::warn!("{failure}"),
        }
    }
    pending().await
}

async fn keep_trying(server: &Server, begun: &mut Option<Drain>) -> Result<()> {
    let mut attempts = 0;
    loop {
        let outcome = async {
            let restarting = || error!(Unavailable, "the unit has lost its controller");
            let Membership { controller, dialer, incarnation, .. } = server.membership().ok_or_else(restarting)?;
            begun.insert(WireClient::of_server(controller, dialer).begin_drain(incarnation).await?).empty().await
        };
        attempts += 1;
        match outcome.await {
            // With no controller at the outset, the whole deployment is likely to be ending.
            Err(outage) if outage.is_outage() && begun.is_some() && attempts < ATTEMPTS_MAX => {
                tokio::time::sleep(PAUSE * attempts).await;
            }
            outcome => return outcome,
        }
    }
}

fn describe_leftovers(unit: &Membership, cause: &Error, leftovers: Leftovers) -> Error {
    let fate = match leftovers {
        Leftovers::StayWithIt => "stay in the unit, which goes on serving",
        Leftovers::AreLeftBehind if unit.is_durable => "are left in the unit's data folder",
        Leftovers::AreLeftBehind => "are left in the unit, and lost with it",
    };
    Error::new(cause.kind(), format!("{} of cells {fate}: {cause}", size::display(unit.held_bytes)))
}
