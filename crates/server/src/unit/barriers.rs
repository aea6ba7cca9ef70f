//! A barrier is a number that a unit sends to the controller, and gets back behind the orders that were on their way.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio::sync::oneshot;

#[derive(Default)]
pub struct Barriers(Mutex<State>);

#[derive(Default)]
struct State {
    last_raised: u64,
    last_lifted: u64,
    /// They go on in their order, which a `watch` channel would shuffle.
    waiters: VecDeque<(u64, oneshot::Sender<()>)>,
}

impl Barriers {
    /// Returns its number, and what waits for it.
    pub fn raise(&self) -> (u64, impl Future<Output = ()> + use<>) {
        let (state, (waiter, lifted)) = (&mut *self.0.lock().unwrap(), oneshot::channel());
        state.last_raised += 1;
        // Those that have given up would pile up while the controller is away.
        while state.waiters.front().is_some_and(|(_, waiter)| waiter.is_closed()) {
            state.waiters.pop_front();
        }
        if state.last_raised > state.last_lifted {
            state.waiters.push_back((state.last_raised, waiter));
        }
        (state.last_raised, async { _ = lifted.await })
    }

    /// Also those that are yet to be raised.
    pub fn lift_up_to(&self, barrier: u64) {
        let state = &mut *self.0.lock().unwrap();
        state.last_lifted = state.last_lifted.max(barrier);
        while state.waiters.front().is_some_and(|&(awaited, _)| awaited <= barrier) {
            state.waiters.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_barrier_lifts_those_before_it_and_the_last_lifts_all_to_come() {
        let barriers = Barriers::default();
        let [(_, first), (second_number, second), (_, third)] = [(); 3].map(|()| barriers.raise());
        let mut third = Box::pin(third);
        barriers.lift_up_to(second_number);
        assert_eq!(
            [first.now_or_never(), second.now_or_never(), (&mut third).now_or_never()],
            [Some(()), Some(()), None]
        );
        barriers.lift_up_to(u64::MAX);
        barriers.lift_up_to(0);
        assert_eq!([third.now_or_never(), barriers.raise().1.now_or_never()], [Some(()); 2]);
    }
}
