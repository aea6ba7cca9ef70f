mod encrypted;
mod gulping;
mod lending;
mod readiness;
mod silence;
#[cfg(test)]
mod tests;
mod vectors;

use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use headrace_memory::Arena;
use headrace_memory::fork::PrivateFd;
use headrace_protocol::frame::{self, Framed, HEADER_BYTES, Header};
use headrace_protocol::limits::{HANDSHAKE_BYTES_MAX, REPLY_BYTES_MAX, REQUEST_BYTES_MAX};
use headrace_protocol::messages::{Pinned, Read, Reply, ReplyBody, Request};
use headrace_protocol::{Error, Extents, Result};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown};
use rustix::process::{Pid, Uid};
use socket2::{SockAddr, SockRef, TcpKeepalive, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use self::lending::Pipe;
use self::readiness::standing_interest;
pub(crate) use self::readiness::watch;
pub use self::silence::Silence;
use self::vectors::Vectors;
use crate::simulated::{self, Stream};
use crate::tls::{BATCH_BYTES, Tls};

/// The kernel notices a vanished host by itself, whatever the process is busy with.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(5)).with_interval(Duration::from_secs(2));
const UNACKNOWLEDGED_TIME_MAX: Duration = Duration::from_secs(14);
/// The kernel's limit for one call.
const VECTORS_MAX: usize = 1024;

/// A connected stream socket, Unix or TCP, that forked children do not inherit.
pub struct Socket {
    wire: Wire,
    /// `None` for a Unix socket.
    peer: Option<SocketAddr>,
    gives_up_on_silence: bool,
    tls: OnceLock<Box<Mutex<Tls>>>,
}

enum Wire {
    Kernel(AsyncFd<PrivateFd>),
    Simulated(Box<dyn Stream>),
}

pub(crate) fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}

pub(crate) fn open_stream(address: &SockAddr) -> io::Result<PrivateFd> {
    PrivateFd::open(|| Ok(socket2::Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?.into()))
}

impl Socket {
    pub(crate) fn new(fd: PrivateFd, peer: Option<SocketAddr>) -> io::Result<Self> {
        if peer.is_some() {
            let options = SockRef::from(&fd);
            options.set_tcp_nodelay(true)?;
            options.set_tcp_keepalive(&KEEPALIVE)?;
            options.set_tcp_user_timeout(Some(UNACKNOWLEDGED_TIME_MAX))?;
        }
        let wire = Wire::Kernel(watch(fd, standing_interest(peer))?);
        Ok(Self { wire, peer, gives_up_on_silence: false, tls: OnceLock::new() })
    }

    pub(crate) fn simulated(stream: Box<dyn Stream>, peer: SocketAddr) -> Self {
        Self { wire: Wire::Simulated(stream), peer: Some(peer), gives_up_on_silence: false, tls: OnceLock::new() }
    }

    fn fd(&self) -> &AsyncFd<PrivateFd> {
        let Wire::Kernel(fd) = &self.wire else { unreachable!("a simulation has no Unix sockets") };
        fd
    }

    fn is_plain_tcp(&self) -> bool {
        matches!(self.wire, Wire::Kernel(_)) && self.peer.is_some() && self.tls.get().is_none()
    }

    pub(crate) async fn connect(address: &SockAddr) -> io::Result<Self> {
        if let Some(network) = simulated::network() {
            let peer = address.as_socket().ok_or(io::ErrorKind::ConnectionRefused)?;
            return Ok(Self { gives_up_on_silence: true, ..Self::simulated(network.connect(peer), peer) });
        }
        let fd = open_stream(address)?;
        while let Err(error) = SockRef::from(&fd).connect(address) {
            match error.raw_os_error() {
                Some(libc::EINPROGRESS) => break,
                // A Unix listener's backlog is full.
                Some(libc::EAGAIN) => tokio::time::sleep(Duration::from_millis(5)).await,
                _ => return Err(error),
            }
        }
        let socket = Self { gives_up_on_silence: true, ..Self::new(fd, address.as_socket())? };
        if socket.peer.is_some() {
            drop(socket.fd().writable().await?);
        }
        SockRef::from(socket.fd().get_ref()).take_error()?.map_or(Ok(socket), Err)
    }

    /// Takes the socket off its runtime. The returned function puts it on the runtime that it is called in.
    pub fn detach(self) -> impl FnOnce() -> io::Result<Self> + Send {
        let Self { wire, peer, tls, .. } = self;
        let detached = if let Wire::Kernel(fd) = wire { Ok(fd.into_inner()) } else { Err(wire) };
        move || {
            let wire = detached.map_or_else(Ok, |fd| watch(fd, standing_interest(peer)).map(Wire::Kernel))?;
            Ok(Self { wire, peer, gives_up_on_silence: false, tls })
        }
    }

    pub(crate) fn leaves_host(&self) -> bool {
        let ip_of = |address: SocketAddr| address.ip().to_canonical();
        let ends = self.peer.map(ip_of).zip(self.local_address().map(ip_of));
        // A simulation has no address of its own, and no TLS. A socket that cannot tell its address is in doubt.
        let is_in_doubt = self.peer.is_some() && matches!(self.wire, Wire::Kernel(_));
        ends.map_or(is_in_doubt, |(peer, own)| !peer.is_loopback() && peer != own)
    }

    /// `None` for a Unix socket.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// `None` for a Unix socket.
    pub fn local_address(&self) -> Option<SocketAddr> {
        let Wire::Kernel(fd) = &self.wire else { return None };
        SockRef::from(fd.get_ref()).local_addr().ok()?.as_socket()
    }

    /// Of the process that connected or listened. Its id is `None` if it is outside this process's pid namespace.
    pub(crate) fn peer_credentials(&self) -> io::Result<(Uid, Option<Pid>)> {
        // Not rustix's call, whose result cannot hold the id 0 that the kernel gives for such a process.
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut length = size_of_val(&peer) as libc::socklen_t;
        // SAFETY: the kernel writes at most `length` bytes to `peer`, and any bytes are a valid `ucred`.
        let status = unsafe {
            let fd = self.fd().as_raw_fd();
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &raw mut length)
        };
        if status == 0 {
            Ok((Uid::from_raw(peer.uid), Pid::from_raw(peer.pid)))
        } else {
            Err(io::Error::last_os_error())
        }
    }

    /// Asks the kernel, so it is true even if nobody has been reading.
    pub fn has_peer_closed(&self) -> bool {
        if let Wire::Simulated(stream) = &self.wire {
            return stream.has_peer_closed();
        }
        let peeked = net::recv(self.fd().get_ref(), &mut [0; 1], RecvFlags::PEEK);
        peeked.map_or_else(|cause| cause != rustix::io::Errno::AGAIN, |(received, _)| received == 0)
    }

    /// Ends the connection now, although others may still hold the socket.
    pub fn close(&self) {
        match &self.wire {
            Wire::Kernel(fd) => _ = net::shutdown(fd.get_ref(), Shutdown::Both),
            Wire::Simulated(stream) => stream.close(),
        }
    }

    /// Tells the peer that nothing more will come, and waits until it has closed its end.
    pub async fn await_hangup(&self) {
        _ = net::shutdown(self.fd().get_ref(), Shutdown::Write);
        let mut ignored = Vec::with_capacity(4096);
        while self.receive_some(&mut ignored).await.is_ok() {
            ignored.clear();
        }
    }

    /// Appends at least one byte to `buffer`, within its capacity.
    pub(crate) async fn receive_some(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let room = buffer.capacity() - buffer.len();
        if let Wire::Simulated(stream) = &self.wire {
            return poll_fn(|context| stream.poll_receive(context, room)).await.map(|bytes| buffer.extend(bytes));
        }
        let Some(tls) = self.tls.get() else { return self.receive_from_kernel(buffer).await };
        self.receive_decrypted(tls, room, |tls| tls.decrypt(room, |bytes| buffer.extend_from_slice(bytes)))
            .await
            .map(drop)
    }

    async fn receive_from_kernel(&self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let room = buffer.capacity() - buffer.len();
        loop {
            let mut ready = self.fd().readable().await?;
            let receive =
                |fd: &AsyncFd<_>| Ok(net::recv(fd, rustix::buffer::spare_capacity(buffer), RecvFlags::empty())?);
            if let Ok(result) = ready.try_io(receive) {
                let (received, _) = result?;
                // A short read emptied the socket, so the call that would find it empty is saved.
                if received < room {
                    ready.clear_ready();
                }
                return if received == 0 { Err(closed()) } else { Ok(()) };
            }
        }
    }

    /// Sends what fits without waiting. If nothing does, the next call has to begin with the same bytes.
    pub(crate) fn try_send(&self, mut bytes: &[u8]) -> io::Result<usize> {
        if let Some(tls) = self.tls.get() {
            return tls.lock().unwrap().send(&mut self.sender(), |record| {
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(record.capacity()));
                record.extend_from_slice(part);
            });
        }
        match &self.wire {
            Wire::Kernel(fd) => Ok(net::send(fd.get_ref(), bytes, SendFlags::NOSIGNAL)?),
            Wire::Simulated(stream) => stream.send(bytes).map(|()| bytes.len()),
        }
    }

    /// Calls `send` whenever there is room, until it no longer reports that it would block.
    pub(crate) async fn when_writable(&self, mut send: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        match &self.wire {
            Wire::Kernel(_) => self.when_ready(Interest::WRITABLE, |_| send()).await,
            Wire::Simulated(_) => send(),
        }
    }

    /// Sends a frame, and then `payload`.
    pub async fn send<P: AsRef<[u8]> + Sync>(&self, message: &impl Framed, payload: &[P]) -> Result<()> {
        let mut head = Vec::new();
        frame::encode(0, message, REQUEST_BYTES_MAX, &mut head)?;
        let vectors = Vectors::to_read([&head[..]].into_iter().chain(payload.iter().map(P::as_ref)));
        // SAFETY: the vectors point into slices that are borrowed until this returns, and are only read.
        Ok(unsafe { self.transfer(Interest::WRITABLE, vectors) }.await?)
    }

    /// As [`send`](Self::send), but it may [lend](lending) the payload. Only for threads that run no code of a user's.
    pub async fn send_lent<P: AsRef<[u8]> + Sync>(&self, message: &impl Framed, payload: &[P]) -> Result<()> {
        let length = payload.iter().map(|part| part.as_ref().len() as u64).sum();
        let Some(pipe) = self.pipe_for(length, payload.len()) else { return self.send(message, payload).await };
        self.send_frame(message).await?;
        let mut vectors = Vectors::to_read(payload.iter().map(P::as_ref));
        self.lend(&pipe, &mut vectors).await?;
        // SAFETY: as in `send`.
        Ok(unsafe { self.transfer(Interest::WRITABLE, vectors) }.await?)
    }

    /// Sends a frame with no payload.
    pub async fn send_frame(&self, message: &impl Framed) -> Result<()> {
        self.send::<&[u8]>(message, &[]).await
    }

    /// Reads one frame, and not a byte beyond it.
    pub async fn receive_frame<M: Framed>(&self, length_max: usize) -> Result<M> {
        let mut header = [[0; HEADER_BYTES]];
        self.receive(&mut header).await?;
        let mut body = [vec![0; Header::parse(header[0], length_max)?.length()]];
        self.receive(&mut body).await?;
        frame::decode(&body[0])
    }

    /// Reads a short request of one kind, such as those that open a connection.
    pub async fn receive_request<T: TryFrom<Request, Error = Error>>(&self) -> Result<T> {
        self.receive_frame::<Request>(HANDSHAKE_BYTES_MAX).await?.try_into()
    }

    /// Sends a request, and reads its reply, which is a short one.
    pub async fn exchange<T: TryFrom<Reply, Error = Error>>(&self, request: impl Into<Request>) -> Result<T> {
        self.send_frame(&request.into()).await?;
        self.receive_frame::<Reply>(HANDSHAKE_BYTES_MAX).await?.into_result()
    }

    /// On a bulk connection. The inner error is the unit's own answer, after which the socket can be used again.
    pub async fn begin_read(&self, read: Read) -> Result<Result<Pinned>> {
        self.send_frame(&Request::from(read)).await?;
        loop {
            let reply: Reply = self.receive_frame(REPLY_BYTES_MAX).await?;
            if !matches!(reply.body, Some(ReplyBody::Done(_))) {
                return Ok(reply.into_result());
            }
        }
    }

    /// Fills all of `targets`.
    pub async fn receive<T: AsMut<[u8]>>(&self, targets: &mut [T]) -> io::Result<()> {
        let vectors = Vectors::of(targets.iter_mut().map(T::as_mut).map(|target| (target.as_mut_ptr(), target.len())));
        // SAFETY: the vectors point into slices that are exclusively borrowed until this returns.
        unsafe { self.transfer(Interest::READABLE, vectors) }.await
    }

    /// Only a thread that runs no code of a user's may [lend](lending) the bytes.
    pub async fn send_from_arena(&self, arena: &Arena, extents: &Extents, may_lend: bool) -> io::Result<()> {
        let pipe = may_lend.then(|| self.pipe_for(extents.total_bytes(), extents.iter().count())).flatten();
        self.transfer_arena(Interest::WRITABLE, arena, extents, pipe).await
    }

    pub async fn receive_into_arena(&self, arena: &Arena, extents: &Extents) -> io::Result<()> {
        self.transfer_arena(Interest::READABLE, arena, extents, None).await
    }

    async fn transfer_arena(
        &self,
        direction: Interest,
        arena: &Arena,
        extents: &Extents,
        pipe: Option<Pipe>,
    ) -> io::Result<()> {
        for mut step in arena.io_vectors(extents.iter())?.map(Vectors) {
            if let Some(pipe) = &pipe {
                self.lend(pipe, &mut step).await?;
            }
            // SAFETY: the vectors point into the arena, which is borrowed until this returns, and which no reference aliases.
            unsafe { self.transfer(direction, step) }.await?;
        }
        Ok(())
    }

    /// # Safety
    /// While the future lives, the vectors must be readable for a send, and writable for a receive.
    async unsafe fn transfer(&self, direction: Interest, mut vectors: Vectors) -> io::Result<()> {
        let mut first = vectors.advance(0, 0);
        if direction.is_readable() {
            // SAFETY: the caller's promise.
            first = unsafe { self.gulp(&mut vectors, first) }.await?;
        }
        while first < vectors.0.len() {
            // SAFETY: the caller's promise.
            let step = unsafe { self.transfer_some(direction, &mut vectors, first) };
            match self.unless_silent(step).await? {
                0 => return Err(closed()),
                moved => first = vectors.advance(first, moved),
            }
        }
        Ok(())
    }

    /// From the vector `first` on, which is not empty. Returns how many bytes were moved.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    async unsafe fn transfer_some(
        &self,
        direction: Interest,
        vectors: &mut Vectors,
        first: usize,
    ) -> io::Result<usize> {
        match (&self.wire, self.tls.get()) {
            (Wire::Kernel(_), Some(tls)) if direction.is_readable() => {
                let room = vectors.length_from(first, BATCH_BYTES);
                let decrypt = move |tls: &mut Tls| {
                    let mut cursor = vectors.cursor(first);
                    // SAFETY: the caller's promise; the bytes are the session's own.
                    tls.decrypt(room, |bytes| unsafe { cursor.copy_from(bytes) })
                };
                self.receive_decrypted(tls, room, decrypt).await
            }
            (Wire::Kernel(_), Some(tls)) => {
                let step = self.when_ready(direction, move |_| {
                    let mut cursor = vectors.cursor(first);
                    // SAFETY: the caller's promise; the record is the session's own.
                    tls.lock().unwrap().send(&mut self.sender(), |record| unsafe { cursor.copy_to(record) })
                });
                step.await
            }
            (Wire::Kernel(_), None) => {
                let step = self.when_ready(direction, move |fd| {
                    let rest = vectors.from(first);
                    // SAFETY: all zeros is a valid, empty `msghdr`.
                    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
                    (message.msg_iov, message.msg_iovlen) = (rest.as_mut_ptr(), rest.len().min(VECTORS_MAX) as _);
                    // SAFETY: the caller's promise; the kernel touches the vectors only during the call.
                    let moved = unsafe {
                        if direction.is_readable() {
                            libc::recvmsg(fd.as_raw_fd(), &raw mut message, 0)
                        } else {
                            libc::sendmsg(fd.as_raw_fd(), &raw const message, libc::MSG_NOSIGNAL)
                        }
                    };
                    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
                });
                step.await
            }
            (Wire::Simulated(stream), _) if direction.is_readable() => {
                let length = vectors.0[first].iov_len;
                let bytes = poll_fn(|context| stream.poll_receive(context, length)).await?;
                let length = length.min(bytes.len());
                // SAFETY: the caller's promise; the vector is at least that long, and `bytes` is no part of it.
                unsafe { bytes.as_ptr().copy_to_nonoverlapping(vectors.0[first].iov_base.cast(), length) };
                Ok(length)
            }
            (Wire::Simulated(stream), _) => {
                // SAFETY: the caller's promise; a simulation has one thread, so nothing writes to them meanwhile.
                let part =
                    |it: &libc::iovec| unsafe { std::slice::from_raw_parts(it.iov_base.cast::<u8>(), it.iov_len) };
                let bytes = Vec::from_iter(vectors.from(first).iter().map(part)).concat();
                stream.send(&bytes).map(|()| bytes.len())
            }
        }
    }

    /// Passes a descriptor over a Unix socket, on a byte of its own.
    pub async fn send_descriptor(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        self.when_writable(|| {
            let (descriptors, mut space) = ([descriptor], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            Ok(net::sendmsg(self.fd(), &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
        })
        .await
    }

    pub async fn receive_descriptor(&self) -> io::Result<PrivateFd> {
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            net::recvmsg(self.fd(), &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
            let descriptor = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                _ => None,
            });
            descriptor.ok_or_else(|| io::Error::other("the arena did not arrive; is this process out of descriptors?"))
        };
        self.fd().async_io(Interest::READABLE, |_| PrivateFd::open(receive)).await
    }
}
