use std::io;
use std::net::SocketAddr;

use headrace_memory::fork::PrivateFd;
use headrace_protocol::{Result, error};
use rustix::net::{SocketFlags, acceptfrom_with};
use socket2::{SockAddr, SockRef};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::simulated::{self, Acceptor};
use crate::socket::{Socket, open_stream, watch};

/// A whole job's workers connect at once. The kernel lowers this to its own limit.
const BACKLOG: i32 = 16384;

/// Looks up `host:port`.
pub async fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    tokio::net::lookup_host(address).await.map(Iterator::collect).map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidInput => error!(InvalidInput, "{address:?} is not an address; write it as host:port"),
        _ => error!(Unavailable, "cannot look up {address:?}: {cause}"),
    })
}

/// In the abstract namespace: it leaves no file behind, and only this network namespace sees it.
pub(crate) fn local_address(incarnation: u64) -> SockAddr {
    SockAddr::unix(format!("\0headrace-{incarnation:016x}")).expect("the name is short")
}

/// Whether that incarnation of a server runs on this host.
pub fn is_on_this_host(incarnation: u64) -> bool {
    if simulated::network().is_some() {
        return false;
    }
    let address = local_address(incarnation);
    let connected = open_stream(&address).and_then(|fd| SockRef::from(&fd).connect(&address));
    connected.map_or_else(|cause| cause.kind() == io::ErrorKind::WouldBlock, |()| true)
}

/// A listening socket that is on no runtime, and the address that was bound.
pub fn listen_on_tcp(address: SocketAddr, backlog: i32) -> io::Result<(PrivateFd, SocketAddr)> {
    let fd = listen(&address.into(), backlog)?;
    let bound = SockRef::from(&fd).local_addr()?.as_socket().expect("it is a TCP socket");
    Ok((fd, bound))
}

fn listen(address: &SockAddr, backlog: i32) -> io::Result<PrivateFd> {
    let fd = open_stream(address)?;
    let socket = SockRef::from(&fd);
    socket.set_reuse_address(true)?;
    socket.bind(address)?;
    socket.listen(backlog)?;
    Ok(fd)
}

pub struct Listener(Port);

enum Port {
    Kernel(AsyncFd<PrivateFd>),
    /// `None` in place of a Unix socket.
    Simulated(Option<Box<dyn Acceptor>>),
}

impl Listener {
    /// Returns the address that was bound, too.
    pub fn tcp(address: SocketAddr) -> io::Result<(Self, SocketAddr)> {
        if let Some((acceptor, bound)) = simulated::network().map(|network| network.listen(address)) {
            return Ok((Self(Port::Simulated(Some(acceptor))), bound));
        }
        listen_on_tcp(address, BACKLOG)
            .and_then(|(fd, bound)| Ok((Self(Port::Kernel(watch(fd, Interest::READABLE)?)), bound)))
    }

    pub fn local(incarnation: u64) -> io::Result<Self> {
        Ok(Self(match simulated::network() {
            Some(_) => Port::Simulated(None),
            None => Port::Kernel(watch(listen(&local_address(incarnation), BACKLOG)?, Interest::READABLE)?),
        }))
    }

    pub async fn accept(&self) -> io::Result<Socket> {
        let listener = match &self.0 {
            Port::Kernel(listener) => listener,
            Port::Simulated(None) => std::future::pending().await,
            Port::Simulated(Some(acceptor)) => {
                let (stream, peer) = std::future::poll_fn(|context| acceptor.poll_accept(context)).await;
                return Ok(Socket::simulated(stream, peer));
            }
        };
        let mut peer = None;
        let mut accept = || {
            let (fd, address) = acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
            peer = address.and_then(|address| SocketAddr::try_from(address).ok());
            Ok(fd)
        };
        let fd = listener.async_io(Interest::READABLE, |_| PrivateFd::open(&mut accept)).await?;
        Socket::new(fd, peer)
    }
}
