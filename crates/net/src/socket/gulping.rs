//! Receives a long stream in few large reads. Otherwise the reader is woken for each segment, and keeps taking the socket's
//! lock from the kernel, which holds up the acknowledgements.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::Interest;
use tokio::time::timeout;

use super::vectors::Vectors;
use super::{LONG_BYTES_MIN, Socket, closed};

const GULP_BYTES: usize = 1 << 20;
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
        if left < LONG_BYTES_MIN as usize || !self.is_plain_tcp() {
            return Ok(first);
        }
        self.wake_at(GULP_BYTES.min(SockRef::from(self.fd().get_ref()).recv_buffer_size()? / GULPS_PER_BUFFER))?;
        let _until_received_or_cancelled = scopeguard::guard((), |()| _ = self.wake_at(1));
        while left >= GULP_BYTES {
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

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use headrace_memory::fork::PrivateFd;
    use tokio::time::sleep;

    use super::*;

    const LONG: usize = LONG_BYTES_MIN as usize;
    const PATIENCE: Duration = Duration::from_secs(60);

    fn connected() -> [Socket; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0].map(|end| {
            end.set_nonblocking(true).unwrap();
            let peer = end.peer_addr().ok();
            Socket::new(PrivateFd::open(|| Ok(end.into())).unwrap(), peer).unwrap()
        })
    }

    async fn send(socket: &Socket, bytes: &[u8]) {
        // SAFETY: the bytes are borrowed until this returns, and are only read.
        unsafe { socket.transfer(Interest::WRITABLE, Vectors::to_read([bytes].into_iter())) }.await.unwrap();
    }

    /// The byte is sent only once the receiver waits.
    async fn assert_one_byte_is_heard([sender, receiver]: &[Socket; 2]) {
        let mut byte = [[0]];
        let (received, ()) = tokio::join!(timeout(PATIENCE, receiver.receive(&mut byte)), async {
            sleep(Duration::from_millis(10)).await;
            send(sender, &[7]).await;
        });
        received.unwrap().unwrap();
        assert_eq!(byte, [[7]]);
    }

    #[tokio::test]
    async fn a_stream_of_any_length_arrives_and_so_does_a_byte_after_it() {
        let ends = connected();
        for length in [LONG - 1, LONG, LONG + 1, 3 * LONG + 5] {
            let (sent, mut received) = (Vec::from_iter((0..length).map(|it| (it % 251) as u8)), [vec![0; length]]);
            tokio::join!(ends[1].receive(&mut received), send(&ends[0], &sent)).0.unwrap();
            assert!(received[0] == sent);
            assert_one_byte_is_heard(&ends).await;
        }
    }

    #[tokio::test]
    async fn a_cancelled_stream_leaves_the_socket_as_it_was() {
        let ends = connected();
        assert!(timeout(Duration::ZERO, ends[1].receive(&mut [vec![0; LONG]])).await.is_err());
        assert_one_byte_is_heard(&ends).await;
    }

    #[tokio::test]
    async fn a_trickle_is_read_and_an_early_end_is_an_error() {
        let ([sender, receiver], mut target) = (connected(), [vec![0; LONG]]);
        let trickle = async {
            sleep(Duration::from_millis(10)).await;
            send(&sender, &[7]).await;
            while rustix::io::ioctl_fionread(receiver.fd().get_ref()).unwrap() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
            sender.close();
        };
        let (received, ()) = tokio::join!(receiver.receive(&mut target), async {
            timeout(PATIENCE, trickle).await.expect("the byte is not read");
        });
        assert_eq!((received.unwrap_err().kind(), target[0][0]), (io::ErrorKind::UnexpectedEof, 7));
    }
}
