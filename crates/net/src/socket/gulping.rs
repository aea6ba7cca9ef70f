//! Receives a long stream in few large reads. Otherwise the reader is woken for each segment, and keeps taking the socket's
//! lock from the kernel, which holds up the acknowledgements.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::Interest;
use tokio::time::timeout;

use super::vectors::Vectors;
use super::{Socket, closed};

const GULP_BYTES_MAX: usize = 1 << 20;
/// The gulps of a shorter stream would be hardly longer than a segment.
pub(super) const GULPED_BYTES_MIN: usize = 768 << 10;
/// The reader should not be left with much to copy once the sender is done.
const GULPS_MIN: usize = 8;
/// Before Linux 4.18, a reader that waits for more than its buffer holds is never woken.
const GULPS_PER_BUFFER: usize = 4;
/// A slower sender is heard byte by byte again, so that it does not seem silent.
const GULP_TIME_MAX: Duration = Duration::from_millis(100);

impl Socket {
    /// Fills the vectors up to about their last gulp, or not at all. Returns the first one that is left.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    pub(super) async unsafe fn gulp(&self, vectors: &mut Vectors, mut first: usize) -> io::Result<usize> {
        let mut left = vectors.length_from(first, usize::MAX);
        if left < GULPED_BYTES_MIN || !self.is_plain_tcp() {
            return Ok(first);
        }
        let gulp_bytes = GULP_BYTES_MAX.min(left / GULPS_MIN);
        self.wake_at(gulp_bytes.min(SockRef::from(self.fd().get_ref()).recv_buffer_size()? / GULPS_PER_BUFFER))?;
        let _until_received_or_cancelled = scopeguard::guard((), |()| _ = self.wake_at(1));
        while left >= gulp_bytes {
            // SAFETY: the caller's promise.
            let step = unsafe { self.transfer_some(Interest::READABLE, vectors, first) };
            let Ok(moved) = timeout(GULP_TIME_MAX, step).await else { break };
            match moved? {
                0 => return Err(closed()),
                moved => (first, left) = (vectors.advance(first, moved), left - moved),
            }
        }
        Ok(first)
    }

    /// The socket then counts as readable only once it has so many bytes, or has ended.
    fn wake_at(&self, bytes: usize) -> io::Result<()> {
        let (fd, bytes) = (self.fd().as_raw_fd(), bytes as libc::c_int);
        let (value, length) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
        // SAFETY: the kernel only reads `length` bytes at `value`.
        match unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, length) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
