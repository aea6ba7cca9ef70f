//! Just enough HTTP to be scraped: one request for each connection, bounded in size, time and number.
//!
//! HTTP servers from libraries own their sockets, which a forked child would then inherit and keep open.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use headrace_memory::fork::PrivateFd;
use headrace_protocol::Result;
use httparse::{EMPTY_HEADER, Request, Status};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, SocketFlags, accept_with};
use socket2::{SockRef, Socket};

const CONNECTIONS_MAX: usize = 64;
const REQUEST_BYTES_MAX: usize = 16 << 10;
const HEADERS_MAX: usize = 256;
/// For the whole request, and again for the whole response.
const TRANSFER_TIME_MAX: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub struct Listener(PrivateFd);

impl Listener {
    /// Returns the address that was bound, too.
    pub fn bind(address: SocketAddr) -> io::Result<(Self, SocketAddr)> {
        headrace_net::listen_on_tcp(address, 2 * CONNECTIONS_MAX as i32).map(|(fd, bound)| (Self(fd), bound))
    }

    /// Frees the port, and makes [`serve`](Self::serve) return.
    pub fn close(&self) {
        _ = SockRef::from(&self.0).shutdown(Shutdown::Both);
    }

    /// Answers `GET /metrics` with what `page` gives.
    pub fn serve(&self, page: impl Fn() -> Result<Arc<str>> + Send + Sync + 'static) {
        let page = Arc::new(page);
        loop {
            _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None);
            match PrivateFd::open(|| Ok(accept_with(&self.0, SocketFlags::CLOEXEC)?)) {
                // Each connection's thread has a reference.
                Ok(fd) if Arc::strong_count(&page) > CONNECTIONS_MAX => {
                    _ = respond(&SockRef::from(&fd), "503 Service Unavailable", "too many connections\n", true);
                }
                Ok(fd) => {
                    let (page, builder) = (Arc::clone(&page), thread::Builder::new().name("headrace-scrape".into()));
                    _ = builder.spawn(move || answer(&SockRef::from(&fd), &*page));
                }
                Err(closed) if Errno::from_io_error(&closed) == Some(Errno::INVAL) => return,
                Err(_) => thread::sleep(PAUSE_AFTER_FAILED_ACCEPT),
            }
        }
    }
}

fn answer(mut socket: &Socket, page: impl Fn() -> Result<Arc<str>>) -> io::Result<()> {
    let (started, mut buffer, mut length) = (Instant::now(), [0; REQUEST_BYTES_MAX], 0);
    loop {
        socket.set_read_timeout(Some(time_left(started)?))?;
        match socket.read(&mut buffer[length..]) {
            Ok(0) => return Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            read => length += read?,
        }
        let (received, mut headers) = (&buffer[..length], [EMPTY_HEADER; HEADERS_MAX]);
        let mut request = Request::new(&mut headers);
        let (status, body) = match (request.parse(received), request.method, request.path) {
            (Ok(Status::Complete(_)), Some("GET" | "HEAD"), Some(target)) => match target.split('?').next() {
                Some("/metrics" | "/") => match page() {
                    Ok(page) => ("200 OK", page),
                    Err(cause) => ("503 Service Unavailable", format!("{cause}\n").into()),
                },
                _ => ("404 Not Found", "the metrics are at /metrics\n".into()),
            },
            (Ok(Status::Partial), ..) if length == REQUEST_BYTES_MAX => {
                ("431 Request Header Fields Too Large", "the request is too long\n".into())
            }
            (Ok(Status::Partial), ..) if !received.trim_ascii().is_empty() => continue,
            (Err(cause), ..) => ("400 Bad Request", format!("{cause}\n").into()),
            _ => ("400 Bad Request", "only GET and HEAD are served\n".into()),
        };
        return respond(socket, status, &body, request.method != Some("HEAD"));
    }
}

fn respond(socket: &Socket, status: &str, body: &str, with_body: bool) -> io::Result<()> {
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if with_body { body } else { "" }
    );
    let (started, mut rest) = (Instant::now(), response.as_bytes());
    while !rest.is_empty() {
        socket.set_write_timeout(Some(time_left(started)?))?;
        match rustix::net::send(socket, rest, SendFlags::NOSIGNAL) {
            Err(Errno::INTR) => {}
            sent => rest = &rest[sent?..],
        }
    }
    Ok(())
}

/// Never so little that the kernel would take it for no limit.
fn time_left(started: Instant) -> io::Result<Duration> {
    let left = TRANSFER_TIME_MAX.saturating_sub(started.elapsed());
    if left < Duration::from_millis(1) { Err(io::ErrorKind::TimedOut.into()) } else { Ok(left) }
}
