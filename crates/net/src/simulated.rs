//! Lets a simulation stand in for the kernel's sockets and its random numbers, on one thread.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

/// As one process sees it. It has no Unix sockets.
pub trait Network {
    /// What goes wrong on the way shows when the stream is read.
    fn connect(&self, address: SocketAddr) -> Box<dyn Stream>;
    fn listen(&self, address: SocketAddr) -> (Box<dyn Acceptor>, SocketAddr);
    fn fill_at_random(&self, bytes: &mut [u8]);
}

pub trait Acceptor: Send + Sync {
    /// With the peer's address.
    fn poll_accept(&self, context: &mut Context<'_>) -> Poll<(Box<dyn Stream>, SocketAddr)>;
}

/// It always has room to send.
pub trait Stream: Send + Sync {
    fn send(&self, bytes: &[u8]) -> io::Result<()>;
    /// From 1 to `length_max` bytes.
    fn poll_receive(&self, context: &mut Context<'_>, length_max: usize) -> Poll<io::Result<Vec<u8>>>;
    fn has_peer_closed(&self) -> bool;
    fn close(&self);
}

thread_local!(static NETWORK: RefCell<Option<Arc<dyn Network>>> = const { RefCell::new(None) });

/// Sockets that `work` opens are on that network.
pub fn within<T>(network: Arc<dyn Network>, work: impl FnOnce() -> T) -> T {
    let outer = NETWORK.replace(Some(network));
    let outcome = work();
    NETWORK.set(outer);
    outcome
}

/// A simulation repeats only if no work goes to another thread.
pub fn is_active() -> bool {
    network().is_some()
}

pub(crate) fn network() -> Option<Arc<dyn Network>> {
    NETWORK.try_with(|network| network.borrow().clone()).ok()?
}
