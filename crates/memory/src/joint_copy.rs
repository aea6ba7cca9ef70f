//! A copy out of an arena that one thread begins, and that another can join when it has nothing else to do.

use std::io;
use std::ops::Range;
use std::sync::{Arc, RwLock};

use crate::arena::Arena;
use crate::buffer::Piece;
use crate::copy::{Claims, MOVE_BYTES_MAX, Plan};

/// Threads copy under the read lock, so whoever gets the write lock knows that none is still at work.
#[derive(Clone)]
pub struct JointCopy(Arc<RwLock<Option<Work>>>);

struct Work {
    arena: Arc<Arena>,
    plan: Plan,
    claims: Claims,
    _targets: Vec<Piece>,
    _pin: Box<dyn Send + Sync>,
}

impl JointCopy {
    /// Of `extents`, end to end, into `targets`. Those and `pin` are dropped when all bytes are there.
    pub fn new(
        arena: Arc<Arena>,
        extents: impl Iterator<Item = Range<u64>>,
        mut targets: Vec<Piece>,
        pin: Box<dyn Send + Sync>,
    ) -> io::Result<Self> {
        let plan = arena.plan_read(extents, &mut targets)?;
        let claims = Claims::new(&plan, MOVE_BYTES_MAX, std::ptr::copy_nonoverlapping);
        Ok(Self(Arc::new(Some(Work { arena, plan, claims, _targets: targets, _pin: pin }).into())))
    }

    /// Copies what no other thread has claimed, and waits for what they have.
    pub fn finish(&self) {
        if let Some(Work { arena, plan, claims, .. }) = &*self.0.read().unwrap() {
            // SAFETY: the work keeps the arena alive, and owns the pieces that the targets lie in.
            unsafe { claims.work(plan, |step| arena.prepare_read(step)) };
        }
        *self.0.write().unwrap() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Filling;

    const LENGTH: usize = 5 * MOVE_BYTES_MAX + 3;

    /// The bytes, a result that is to have them, its copy, and the pin.
    fn begin() -> (Vec<u8>, Filling, JointCopy, Arc<()>) {
        let (arena, pin) = (Arc::new(Arena::create(2 * LENGTH as u64).unwrap()), Arc::new(()));
        let bytes = Vec::from_iter((0..LENGTH).map(|index| (index % 251) as u8));
        let extents = || [LENGTH as u64..LENGTH as u64 + 9, 1..LENGTH as u64 - 8].into_iter();
        arena.write(extents(), &[&bytes], &false.into()).unwrap();
        let mut filling = Filling::new(LENGTH).unwrap();
        let mut targets = vec![filling.piece(0..100), filling.piece(100..LENGTH)];
        // The pool has buffers with the same bytes.
        targets.iter_mut().for_each(|target| target.as_mut().fill(0));
        let copy = JointCopy::new(arena, extents(), targets, Box::new(Arc::clone(&pin))).unwrap();
        (bytes, filling, copy, pin)
    }

    #[test]
    fn a_thread_that_comes_late_is_not_waited_for_and_writes_nothing() {
        let (bytes, filling, copy, pin) = begin();
        let late = copy.clone();
        assert_eq!(Arc::strong_count(&pin), 2);
        copy.finish();
        let buffer = filling.finish();
        assert!(buffer[..] == bytes);
        assert_eq!(Arc::strong_count(&pin), 1);
        // SAFETY: no slice of the buffer is in use.
        unsafe { buffer.as_raw().0.write(7) };
        late.finish();
        assert_eq!(buffer[0], 7);
    }

    #[test]
    fn a_thread_that_races_another_ends_with_all_bytes() {
        for _ in 0..50 {
            let (bytes, filling, copy, pin) = begin();
            let other = copy.clone();
            let thread = std::thread::spawn(move || other.finish());
            copy.finish();
            assert!(filling.finish().iter().rev().eq(bytes.iter().rev()));
            assert_eq!(Arc::strong_count(&pin), 1);
            thread.join().unwrap();
        }
    }
}
