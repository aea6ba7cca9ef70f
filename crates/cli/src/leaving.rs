//! A unit's own part in its drain, for whichever program runs the server.

use std::time::Duration;

use headrace_client_core::{Drain, WireClient};
use headrace_protocol::messages::DrainOutcome;
use headrace_protocol::{Error, ErrorKind, Result, ensure, error, size};
use headrace_server::{Membership, Server};
use tokio::time::{Instant, sleep, timeout};

/// Where the notice says nothing of the time that is left.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(600);
/// For the controller to hear how the drain has ended.
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(250);
/// With no progress: a trainer may yet clear rows, and a server may restart. It is less than clouds' shortest notice.
const STALL_TIME_MAX: Duration = Duration::from_secs(20);
/// With no controller at the outset, the whole deployment is likely to be ending.
const CONTROLLER_WAIT_MAX: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// A unit that cannot be emptied goes on serving.
    Request,
    /// The unit ends, whatever is left.
    Signal,
    /// Its host will be ended. Until then, it serves what is left and keeps trying.
    Notice,
}

/// Moves the unit's cells to others. The error says what is left.
pub async fn drain(server: &Server, time: Duration, occasion: Occasion) -> Result<()> {
    if !server.is_member() {
        return Ok(());
    }
    let mut begun = None;
    let late = |_| Err(error!(Deadline, "they were not moved within {time:?}, or a client still reads or writes them"));
    let outcome = timeout(time, keep_trying(server, occasion, &mut begun)).await.unwrap_or_else(late);
    let held_bytes = server.held_bytes();
    let outcome = outcome.or_else(|cause| if held_bytes == Some(0) { Ok(()) } else { Err(cause) });
    if let Some(drain) = begun.filter(|_| held_bytes.is_some()) {
        let (left_bytes, cause) = held_bytes.zip(outcome.as_ref().err().map(Error::to_string)).unwrap_or_default();
        let is_leaving = outcome.is_ok() || occasion == Occasion::Signal;
        _ = timeout(FAREWELL_TIME_MAX, drain.end(DrainOutcome { left_bytes, cause, is_leaving })).await;
    }
    let fate = match occasion {
        Occasion::Request | Occasion::Notice => "stay in the unit, which goes on serving",
        Occasion::Signal if server.is_durable() => "are left in the unit's data folder",
        Occasion::Signal => "are left in the unit, and lost with it",
    };
    outcome.map_err(|cause| Error::new(cause.kind(), format!("{} {fate}: {cause}", describe_cells(server))))
}

pub fn describe_cells(server: &Server) -> String {
    server.held_bytes().map_or("its cells".into(), |bytes| format!("{} of cells", size::display(bytes)))
}

/// Returns once the controller has asked for a drain, and that has emptied the unit.
pub async fn drain_on_request(server: &Server) {
    while let Err(failure) = drain(server, server.next_drain_request().await, Occasion::Request).await {
        tracing::warn!("{failure}");
    }
}

/// `begun` keeps the unit from taking cells between the attempts.
async fn keep_trying(server: &Server, occasion: Occasion, begun: &mut Option<Drain>) -> Result<()> {
    let (mut least_held, mut last_progress, mut room_wait) = (None, Instant::now(), Duration::ZERO);
    loop {
        let Err(failure) = attempt(server, begun, room_wait).await else { return Ok(()) };
        let held = server.held_bytes();
        // While a unit takes over its files, it cannot tell what it holds.
        if held.is_none() || least_held.is_none() || held < least_held {
            (least_held, last_progress) = (held, Instant::now());
        }
        let patience = match (occasion, failure.kind()) {
            _ if held == Some(0) => Duration::ZERO,
            (Occasion::Notice, _) => Duration::MAX,
            (Occasion::Signal, ErrorKind::StoreFull) => STALL_TIME_MAX,
            _ if !failure.is_outage() => Duration::ZERO,
            _ if begun.is_some() => STALL_TIME_MAX,
            // Without a data folder, the cells are gone with the controller.
            _ if server.is_durable() => CONTROLLER_WAIT_MAX,
            _ => Duration::ZERO,
        };
        if last_progress.elapsed() >= patience {
            return Err(failure);
        }
        if room_wait.is_zero() {
            tracing::warn!("{} cannot be moved yet: {failure}; trying again", describe_cells(server));
        }
        room_wait = PAUSE;
        sleep(PAUSE).await;
    }
}

async fn attempt(server: &Server, begun: &mut Option<Drain>, room_wait: Duration) -> Result<()> {
    let starting = || error!(Unavailable, "the unit is starting again");
    let Membership { controller, dialer, incarnation } = server.membership().ok_or_else(starting)?;
    let drain = WireClient::of_server(controller, dialer).begin_drain(incarnation).await?;
    begun.insert(drain).empty(room_wait).await?;
    ensure!(server.held_bytes() == Some(0), Unavailable, "the unit has been given the files of another");
    Ok(())
}
