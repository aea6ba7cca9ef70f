//! Sleeps precisely, without spinning. The runtime's timers round up to a millisecond, which is longer than most calls.

use std::io;
use std::time::Duration;

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};
use tokio::net::unix::pipe::Receiver;

/// A timerfd, which is read like a pipe.
pub struct Timer(Receiver);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        Receiver::from_owned_fd_unchecked(timer).map(Self)
    }

    pub async fn sleep(&self, time: Duration) -> io::Result<()> {
        // Zero would disarm it.
        if time.is_zero() {
            return Ok(());
        }
        let it_value = time.try_into().map_err(io::Error::other)?;
        timerfd_settime(
            &self.0,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: Default::default(), it_value },
        )?;
        loop {
            self.0.readable().await?;
            match self.0.try_read(&mut [0; size_of::<u64>()]) {
                Err(early) if early.kind() == io::ErrorKind::WouldBlock => {}
                expired => return expired.map(drop),
            }
        }
    }
}
