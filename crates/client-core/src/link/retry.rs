//! Asks again, on a connection of its own, for a change whose reply was lost. The controller applies it only once.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use headrace_net::{Dialer, Socket, silence, within_ticks};
use headrace_protocol::Result;
use headrace_protocol::frame::Framed;
use headrace_protocol::messages::{Heard, Request, Retry, Service};
use tokio::sync::{RwLock, RwLockReadGuard};

/// The caller has already waited out the silence, so a controller that is still out of reach gets little more time.
const DIAL_TICKS_MAX: u32 = 2;

/// For one TCP connection to a controller.
pub struct Retrier {
    /// What the controller knows the connection by.
    pub name: u64,
    dialer: Dialer,
    address: SocketAddr,
    incarnation: u64,
    heard: Mutex<Vec<u64>>,
    changes: RwLock<()>,
}

/// A change that is under way.
pub struct Change<'a> {
    retrier: &'a Retrier,
    pub request: u64,
    _under_way: RwLockReadGuard<'a, ()>,
}

impl Retrier {
    pub fn new(dialer: Dialer, address: SocketAddr, incarnation: u64) -> Arc<Self> {
        let (name, (heard, changes)) = (u64::from_ne_bytes(headrace_net::random()), Default::default());
        Arc::new(Self { name, dialer, address, incarnation, heard, changes })
    }

    pub async fn begin(&self) -> Change<'_> {
        Change { retrier: self, request: 0, _under_way: self.changes.read().await }
    }

    /// The changes that have ended since the last call.
    pub fn take_heard(&self) -> Option<Heard> {
        Some(Heard { requests: std::mem::take(&mut self.heard.lock().unwrap()) }).filter(|it| !it.requests.is_empty())
    }

    /// Waits for the retries of a broken connection, which have to come before its replacement.
    pub async fn settle(&self) {
        _ = within_ticks(DIAL_TICKS_MAX, self.changes.write()).await;
    }
}

impl Change<'_> {
    /// A new socket, and what to ask on it.
    pub async fn redial(&self, change: &Request) -> Result<(Socket, Retry)> {
        let &Retrier { name, ref dialer, address, incarnation, .. } = self.retrier;
        let dialing = within_ticks(DIAL_TICKS_MAX, dialer.dial_known(address, incarnation, Service::Controller));
        let socket = dialing.await.ok_or_else(silence)??;
        Ok((socket, Retry { name, request: self.request, change: change.to_bytes() }))
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.retrier.heard.lock().unwrap().push(self.request);
    }
}
