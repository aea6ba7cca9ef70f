//! Sends bytes by lending the kernel their pages, which halves the sender's work.
//!
//! The pages are read as late as when the peer receives them. So nobody may trust what arrived, until the sender has
//! heard that it has, and says that the bytes were its own until then.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use headrace_memory::fork::{PerProcess, PrivateFd};
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use socket2::SockRef;
use tokio::io::Interest;

use super::vectors::Vectors;
use super::{Socket, VECTORS_MAX, closed};

/// Less is not worth a pipe and a round trip.
pub(super) const LENT_BYTES_MIN: u64 = 4 << 20;
/// Shorter parts gain little, and where the kernel paces, as with BBR, they take half as long again as a copy.
const MEAN_PART_BYTES_MIN: u64 = 256 << 10;
/// All pipes of a user share a quota, 64 MiB by default, past which the user's other programs get only tiny ones.
const PIPE_BYTES: usize = 256 << 10;
const PIPES_MAX: usize = 16;
const SYSTEM_DEFAULT: u32 = 0;

static OPEN_PIPES: PerProcess<Arc<()>> = PerProcess::new();

/// The only way from a process's pages into a socket.
pub struct Pipe {
    reader: PrivateFd,
    writer: PrivateFd,
    _counted: Arc<()>,
}

impl Pipe {
    fn open() -> Option<Self> {
        let _counted = Some(Arc::clone(OPEN_PIPES.get())).filter(|open| Arc::strong_count(open) - 1 <= PIPES_MAX)?;
        let [reader, writer] = PrivateFd::open_all(|| Ok(pipe::pipe_with(PipeFlags::CLOEXEC)?.into())).ok()?;
        pipe::fcntl_setpipe_size(&writer, PIPE_BYTES).ok()?;
        Some(Self { reader, writer, _counted })
    }

    fn empty_into(&self, socket: &PrivateFd, length: usize) -> io::Result<usize> {
        block_broken_pipe_signal();
        Ok(pipe::splice(&self.reader, None, socket, None, length, SpliceFlags::NONBLOCK)?)
    }

    /// It must be empty. Returns how many bytes it has taken, which is 0 if the kernel refuses this memory or this call.
    fn fill(&self, vectors: &[libc::iovec]) -> usize {
        let count = vectors.len().min(VECTORS_MAX);
        // SAFETY: the kernel checks the addresses, and at this end of a pipe it only ever reads from them.
        let taken =
            unsafe { libc::vmsplice(self.writer.as_raw_fd(), vectors.as_ptr(), count, libc::SPLICE_F_NONBLOCK) };
        usize::try_from(taken).unwrap_or(0)
    }
}

/// For good, since `splice` has no flag against the signal, and a program may have chosen to die of it.
fn block_broken_pipe_signal() {
    // SAFETY: all zeros is a valid set, and the calls touch only that and this thread's mask.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&raw mut signals);
        libc::sigaddset(&raw mut signals, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const signals, std::ptr::null_mut());
    }
}

impl Socket {
    /// Whether bytes in that many parts are better lent than copied, by either end.
    pub fn is_worth_lending(&self, length: u64, parts: usize) -> bool {
        self.is_plain_tcp() && length >= LENT_BYTES_MIN.max(MEAN_PART_BYTES_MIN * parts as u64)
    }

    /// `None` if the bytes have to be copied.
    pub(super) fn pipe_for(&self, length: u64, parts: usize) -> Option<Pipe> {
        let pipe = self.is_worth_lending(length, parts).then(Pipe::open)??;
        // It is tried while it is empty, since bytes cannot be taken back out of it.
        let tried = pipe.empty_into(self.fd().get_ref(), 1);
        tried.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock).then_some(pipe)
    }

    /// Empties the vectors that it has sent. That is all of them, unless the kernel refuses.
    pub(super) async fn lend(&self, pipe: &Pipe, vectors: &mut Vectors) -> io::Result<()> {
        self.set_streaming(true)?;
        let _until_sent_or_cancelled = scopeguard::guard((), |()| _ = self.set_streaming(false));
        let mut first = vectors.advance(0, 0);
        while first < vectors.0.len()
            && let taken @ 1.. = pipe.fill(vectors.from(first))
        {
            first = vectors.advance(first, taken);
            self.drain(pipe, taken).await?;
        }
        vectors.0.drain(..first);
        Ok(())
    }

    /// A lender is quicker than the connection. Left alone, it would end each pipeful with a short segment, and queue
    /// megabytes, which a kernel that paces, as with BBR, then sends from a timer, one segment at a time.
    fn set_streaming(&self, is_streaming: bool) -> io::Result<()> {
        let options = SockRef::from(self.fd().get_ref());
        // Turning this back on sends the last segment.
        options.set_tcp_nodelay(!is_streaming)?;
        options.set_tcp_notsent_lowat(if is_streaming { PIPE_BYTES as u32 } else { SYSTEM_DEFAULT })
    }

    async fn drain(&self, pipe: &Pipe, mut length: usize) -> io::Result<()> {
        while length > 0 {
            let step = self.when_ready(Interest::WRITABLE, |socket| pipe.empty_into(socket, length));
            match self.unless_silent(step).await? {
                0 => return Err(closed()),
                sent => length -= sent,
            }
        }
        Ok(())
    }
}
