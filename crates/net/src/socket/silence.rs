//! Tells a silent peer from a slow link. A peer cannot answer before it has all that was sent, which may be megabytes.

use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;

use super::{Socket, Wire};
use crate::patience::{SILENT_TICKS_MAX, silence, within_ticks};

/// The kernel of a paused peer takes in small requests for a long time, so those are no sign of life.
const TELLING_BYTES_MIN: libc::c_int = 64 << 10;

/// Counts the ticks in which nothing has come from a peer.
#[derive(Default)]
pub struct Silence {
    ticks: u32,
    /// At the last tick.
    undelivered_bytes: libc::c_int,
}

impl Silence {
    /// Returns the count, which starts over if the peer has taken in more of a long message.
    pub fn tick(&mut self, socket: &Socket) -> u32 {
        let before = std::mem::replace(&mut self.undelivered_bytes, socket.undelivered_bytes());
        let is_taking_in = before >= TELLING_BYTES_MIN && self.undelivered_bytes < before;
        self.ticks = if is_taking_in { 0 } else { self.ticks + 1 };
        self.ticks
    }
}

impl Socket {
    pub(super) async fn unless_silent<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        if !self.gives_up_on_silence {
            return step.await;
        }
        let (mut step, mut wait) = (pin!(step), Silence::default());
        loop {
            match within_ticks(1, &mut step).await {
                Some(outcome) => return outcome,
                None if wait.tick(self) >= SILENT_TICKS_MAX => return Err(silence()),
                None => {}
            }
        }
    }

    /// Those that this kernel has taken, and the peer's has not. 0 if it does not say.
    fn undelivered_bytes(&self) -> libc::c_int {
        let Wire::Kernel(fd) = &self.wire else { return 0 };
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one `c_int`, or fails and writes nothing.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes
    }
}
