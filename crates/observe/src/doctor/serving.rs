//! Whether a server can start here, and a client can reach it.

use headrace::{Column, Options, Put};
use headrace_client_core::{WireClient, connect_unrecorded};
use headrace_net::{Token, random};
use headrace_protocol::{Error, ErrorKind, Result, ensure};
use headrace_server::{Config, Server};

use super::finding::Finding;
use super::limits;

const TRIAL_MEMORY: u64 = 1 << 20;

pub fn token() -> Finding {
    match Token::find() {
        Ok(_) => Finding::fine("found; clients on other hosts need the same one"),
        Err(absent) if absent.to_string().starts_with("no token") => {
            Finding::fine("none yet; the first server writes one")
        }
        Err(cause) => Finding::broken(cause, "keep the token file private to its user, or set HEADRACE_TOKEN"),
    }
}

pub fn shared_memory() -> Finding {
    let remedy = "allow memfd_create and abstract Unix sockets in the sandbox";
    match round_trip(false) {
        Ok(true) => Finding::fine("a row went through a trial server and back"),
        Ok(false) => Finding::warning("clients on this host use TCP, which is slower", "unset HEADRACE_TRANSPORT"),
        Err(cause) => failed_trial(&cause, remedy),
    }
}

pub fn tcp() -> Finding {
    match round_trip(true) {
        Ok(_) => Finding::fine("a row went through a trial server and back"),
        Err(cause) => failed_trial(&cause, "mend shared memory first, then bring up loopback: `ip link set lo up`"),
    }
}

/// A trial's only input from the user is the environment.
fn failed_trial(cause: &Error, remedy: &str) -> Finding {
    let is_misconfigured = matches!(cause.kind(), ErrorKind::InvalidInput);
    Finding::broken(cause, if is_misconfigured { "correct or unset that variable" } else { remedy })
}

/// Returns whether the bytes went through shared memory.
fn round_trip(tcp_only: bool) -> Result<bool> {
    limits::check_mappable(TRIAL_MEMORY)?;
    // A token of its own, so that no token file is written.
    let token = u128::from_ne_bytes(random()).to_string();
    let server = Server::start(Config { memory: Some(TRIAL_MEMORY), token: Some(token.clone()), ..Config::default() })?;
    let options = Options::default().token(token).tcp_only(tcp_only);
    let client = connect_unrecorded(&server.address().to_string(), options).wait()?;
    let (partition, bytes) = (client.partition("doctor"), random::<1024>());
    partition.put(Put::new().keys(["row"]).column("bytes", Column::bytes([bytes]))).wait()?;
    let data = partition.get(["row"]).wait()?;
    ensure!(data.field("bytes")?.bytes(0)? == bytes, CorruptData, "a row came back changed");
    Ok(WireClient::of(&client).measure_units().wait()?.iter().all(|unit| matches!(unit.usage, Ok((_, true)))))
}
