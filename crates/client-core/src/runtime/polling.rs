//! Has a blocking call poll for its reply for a moment before it sleeps.
//!
//! Waking an idle core can take as long as a server needs to answer, above all in a virtual machine. But polling is in
//! vain if the server is slow or far, or needs this very core, so each failure has it tried half as often.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::poll_immediate;

const POLL_TIME_MAX: Duration = Duration::from_micros(150);
const PAUSE_CALLS_MAX: u32 = 64;

thread_local! {
    static BACKOFF: Cell<Backoff> = const { Cell::new(Backoff { pause: 0, left: 0 }) };
}

/// In calls.
#[derive(Clone, Copy)]
struct Backoff {
    pause: u32,
    left: u32,
}

impl Backoff {
    fn after(self, has_paid: bool) -> Self {
        let pause = if has_paid { self.pause / 2 } else { (2 * self.pause + 1).min(PAUSE_CALLS_MAX) };
        Self { pause, left: if has_paid { 0 } else { pause } }
    }
}

/// For the future that a runtime's `block_on` is given.
pub async fn eagerly<T>(work: impl Future<Output = T>) -> T {
    let backoff = BACKOFF.get();
    if let Some(left) = backoff.left.checked_sub(1) {
        BACKOFF.set(Backoff { left, ..backoff });
        return work.await;
    }
    let (mut work, started) = (std::pin::pin!(work), Instant::now());
    while started.elapsed() < POLL_TIME_MAX {
        if let Some(result) = poll_immediate(&mut work).await {
            BACKOFF.set(backoff.after(true));
            return result;
        }
        // The runtime then looks at its sockets without sleeping.
        tokio::task::yield_now().await;
    }
    BACKOFF.set(backoff.after(false));
    work.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_are_slow_are_seldom_polled_until_they_are_quick_again() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut polled_count = 0;
        for call in 0..200 {
            polled_count += u32::from(BACKOFF.get().left == 0);
            // It outlasts the polling, however this thread is scheduled.
            let mut is_ending = false;
            let slow = std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                std::thread::sleep(POLL_TIME_MAX);
                if std::mem::replace(&mut is_ending, true) { call.into() } else { std::task::Poll::Pending }
            });
            assert_eq!(runtime.block_on(eagerly(slow)), call);
        }
        assert!(polled_count < 12, "{polled_count}");
        (0..2 * PAUSE_CALLS_MAX).for_each(|_| runtime.block_on(eagerly(async {})));
        assert_eq!(BACKOFF.get().pause, 0);
    }
}
