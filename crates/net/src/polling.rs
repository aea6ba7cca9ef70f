//! Polls for a message for a moment before sleeping, on a thread whose waits have lately been short.
//!
//! Waking an idle core can take longer than a peer needs to answer, above all in a virtual machine.

use std::cell::RefCell;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::poll_immediate;

use crate::simulated;

const POLL_TIME_MAX: Duration = Duration::from_micros(500);
/// A poller gives way, since its peer may need this very core. But a thread that computes then keeps the core for a
/// whole time slice, where it would have had to leave it to one that woke. A poller may be *ousted* so once in this time.
const OUSTING_PERIOD: Duration = Duration::from_millis(250);
const SPARE_OUSTINGS: u32 = 3;

thread_local! {
    static HABIT: RefCell<Habit> = const { RefCell::new(Habit::NEW) };
}

/// Who waits. Its number says how many of its thread's last eight waits have to have been short.
#[derive(Clone, Copy)]
pub enum Waiter {
    /// Its thread is blocked in any case.
    Caller = 3,
    /// It would burn its core for clients that only call twice in a row.
    Server = 7,
}

struct Habit {
    /// A bit for each of the last waits.
    short_waits: u8,
    /// When enough time will have passed for the oustings so far.
    oustings_end: Option<Instant>,
    /// One task's polling serves all of its thread's.
    is_polling: bool,
}

impl Habit {
    const NEW: Self = Self { short_waits: 0, oustings_end: None, is_polling: false };

    fn favours_polling(&self, waiter: Waiter, now: Instant) -> bool {
        self.short_waits.count_ones() >= waiter as u32
            && self.oustings_end.is_none_or(|end| end < now + OUSTING_PERIOD * SPARE_OUSTINGS)
            && !self.is_polling
    }

    fn note_wait(&mut self, time: Duration) {
        self.short_waits = self.short_waits << 1 | u8::from(time < POLL_TIME_MAX);
    }

    fn note_giving_way(&mut self, since: Instant, time: Duration) {
        if time > POLL_TIME_MAX {
            self.oustings_end = Some(self.oustings_end.unwrap_or(since).max(since) + OUSTING_PERIOD);
        }
    }
}

/// For a future that stays on its thread.
pub async fn eagerly<T>(waiter: Waiter, work: impl Future<Output = T>) -> T {
    let (mut work, started) = (pin!(work), Instant::now());
    let _until_it_ends = scopeguard::guard((), |()| HABIT.with_borrow_mut(|it| it.note_wait(started.elapsed())));
    if HABIT.with_borrow(|habit| habit.favours_polling(waiter, started)) && !simulated::is_active() {
        HABIT.with_borrow_mut(|habit| habit.is_polling = true);
        let _until_it_sleeps = scopeguard::guard((), |()| HABIT.with_borrow_mut(|habit| habit.is_polling = false));
        while started.elapsed() < POLL_TIME_MAX {
            if let Some(result) = poll_immediate(&mut work).await {
                return result;
            }
            give_way();
            // The runtime then looks at its sockets without sleeping.
            tokio::task::yield_now().await;
        }
    }
    work.await
}

fn give_way() {
    let since = Instant::now();
    std::thread::yield_now();
    HABIT.with_borrow_mut(|habit| habit.note_giving_way(since, since.elapsed()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(waits: impl Iterator<Item = Duration>) -> Habit {
        let mut habit = Habit::NEW;
        waits.for_each(|time| habit.note_wait(time));
        habit
    }

    #[test]
    fn a_thread_polls_while_enough_of_its_waits_are_short() {
        let (short, long) = (POLL_TIME_MAX / 2, POLL_TIME_MAX * 2);
        let polls_after = |pattern: &[Duration]| {
            let habit = after([short; 8].into_iter().chain(pattern.iter().copied().cycle().take(8)));
            [Waiter::Caller, Waiter::Server].map(|waiter| habit.favours_polling(waiter, Instant::now()))
        };
        assert_eq!(polls_after(&[short]), [true, true]);
        assert_eq!(polls_after(&[short, short, long]), [true, false]);
        assert_eq!(polls_after(&[long, long, long, short]), [false, false]);
    }

    #[test]
    fn a_poller_seldom_loses_its_core_to_a_busy_neighbour() {
        let (mut habit, start) = (after([Duration::ZERO; 8].into_iter()), Instant::now());
        let (slice, mut now, mut oustings) = (Duration::from_millis(3), start, 0);
        while now < start + OUSTING_PERIOD * 40 {
            if habit.favours_polling(Waiter::Caller, now) {
                habit.note_giving_way(now, slice);
                (now, oustings) = (now + slice, oustings + 1);
            }
            now += POLL_TIME_MAX;
        }
        assert_eq!(oustings, 40 + SPARE_OUSTINGS);
    }

    #[tokio::test]
    async fn a_long_wait_ends_in_sleep_and_leaves_the_polling_to_others() {
        HABIT.set(after([Duration::ZERO; 8].into_iter()));
        let (sender, mut receiver) = tokio::sync::oneshot::channel();
        let mut waiting = Box::pin(eagerly(Waiter::Caller, &mut receiver));
        assert!(poll_immediate(&mut waiting).await.is_none());
        assert!(tokio::time::timeout(POLL_TIME_MAX * 20, &mut waiting).await.is_err());
        assert!(!HABIT.with_borrow(|habit| habit.is_polling));
        sender.send(7).unwrap();
        assert_eq!(waiting.await, Ok(7));
        assert_eq!(HABIT.with_borrow(|habit| habit.short_waits), !1);
    }
}
