//! Waits until a socket can be read or written.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use headrace_memory::fork::PrivateFd;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Socket;

const PAUSE_WITHOUT_DESCRIPTOR: Duration = Duration::from_millis(1);

/// Puts a descriptor on the current runtime.
pub(crate) fn watch(fd: PrivateFd, interest: Interest) -> io::Result<AsyncFd<PrivateFd>> {
    // SAFETY: a `PrivateFd` keeps one descriptor open until it is dropped. Only a forked child closes it sooner, and a
    // child neither uses nor drops its parent's runtime.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

/// A Unix socket reports room whenever its peer reads, which would wake both ends once more for each request.
pub(super) fn standing_interest(peer: Option<SocketAddr>) -> Interest {
    if peer.is_some() { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE }
}

impl Socket {
    /// Calls `attempt` whenever the socket is ready, until it no longer reports that it would block.
    pub(super) async fn when_ready<T>(
        &self,
        direction: Interest,
        mut attempt: impl FnMut(&PrivateFd) -> io::Result<T>,
    ) -> io::Result<T> {
        if standing_interest(self.peer).is_writable() || direction.is_readable() {
            return self.fd().async_io(direction, attempt).await;
        }
        let fd = self.fd().get_ref();
        loop {
            match attempt(fd) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            // A runtime cannot change what it watches a descriptor for.
            match PrivateFd::open(|| fd.as_fd().try_clone_to_owned()).and_then(|twin| watch(twin, direction)) {
                Ok(twin) => return twin.async_io(direction, |_| attempt(fd)).await,
                // A process that is short of descriptors keeps the connections that it has.
                Err(_) => tokio::time::sleep(PAUSE_WITHOUT_DESCRIPTOR).await,
            }
        }
    }
}
