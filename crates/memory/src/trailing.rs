//! A copy that trails its read: the result is handed on at once, and whoever needs its bytes first helps to finish it.
//!
//! Building Python's objects around a batch of a few mebibytes takes about as long as copying it, and needs no bytes.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, RwLock};

use crate::arena::Arena;
use crate::buffer::{Buffer, LateWriter, Piece};
use crate::copy::{Claims, MOVE_BYTES_MAX, Move};
use crate::fork::Uninherited;

pub struct TrailingCopy {
    /// Threads copy under its read lock, so whoever gets the write lock knows that none is still at work.
    work: Uninherited<RwLock<Option<Work>>>,
    is_finished: AtomicBool,
}

struct Work {
    arena: Arc<Arena>,
    moves: Vec<Move>,
    claims: Claims,
    _targets: Vec<Arc<Buffer>>,
    _pin: Box<dyn Send + Sync>,
}

impl TrailingCopy {
    /// Of `extents`, end to end, into `targets`. Returns what does the copy, unless a reader of the bytes comes first.
    /// `pin` is dropped when they are all there.
    pub fn begin(
        arena: Arc<Arena>,
        extents: impl Iterator<Item = Range<u64>>,
        mut targets: Vec<Piece>,
        pin: Box<dyn Send + Sync>,
    ) -> io::Result<impl FnOnce() + Send + 'static> {
        let moves = arena.plan_read(extents, &mut targets)?;
        let claims = Claims::new(&moves, MOVE_BYTES_MAX, std::ptr::copy_nonoverlapping);
        let buffers = targets.iter().map(Piece::buffer).collect();
        let work = Work { arena, moves, claims, _targets: buffers, _pin: pin };
        let copy = Arc::new(Self { work: Uninherited::new(Some(work).into()), is_finished: false.into() });
        targets.into_iter().for_each(|target| target.leave_to(copy.clone()));
        Ok(move || copy.finish())
    }
}

impl LateWriter for TrailingCopy {
    fn finish(&self) {
        if self.is_finished.load(Acquire) {
            return;
        }
        let work = self.work.get().expect("a forked child does not use a result that its parent was still reading");
        if let Some(Work { arena, moves, claims, .. }) = &*work.read().unwrap() {
            // SAFETY: the work keeps the arena and the buffers alive. It has the targets from their pieces, and a buffer
            // shows no bytes before this has returned.
            unsafe { claims.work(moves, |step| arena.prepare_read(step)) };
        }
        let mut work = work.write().unwrap();
        *work = None;
        self.is_finished.store(true, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Filling;

    const LENGTH: usize = 5 * MOVE_BYTES_MAX + 3;

    /// The bytes, a result that is to have them, what copies them, and the pin.
    fn begin() -> (Vec<u8>, Arc<Buffer>, impl FnOnce() + Send, Arc<()>) {
        let (arena, pin) = (Arc::new(Arena::create(2 * LENGTH as u64).unwrap()), Arc::new(()));
        let bytes = Vec::from_iter((0..LENGTH).map(|index| (index % 251) as u8));
        let extents = || [LENGTH as u64..LENGTH as u64 + 9, 1..LENGTH as u64 - 8].into_iter();
        arena.write(extents(), &[&bytes], &false.into()).unwrap();
        let mut filling = Filling::new(LENGTH).unwrap();
        let mut targets = vec![filling.piece(0..100), filling.piece(100..LENGTH)];
        // The pool has buffers with the same bytes.
        targets.iter_mut().for_each(|target| target.as_mut().fill(0));
        let copy = TrailingCopy::begin(arena, extents(), targets, Box::new(Arc::clone(&pin))).unwrap();
        (bytes, filling.share(), copy, pin)
    }

    #[test]
    fn a_reader_does_not_wait_for_a_thread_that_has_not_begun() {
        let (bytes, buffer, copy, pin) = begin();
        assert_eq!(Arc::strong_count(&pin), 2);
        assert!(buffer[..] == bytes);
        assert_eq!((Arc::strong_count(&pin), Arc::strong_count(&buffer)), (1, 1));
        // SAFETY: no slice of the buffer is in use.
        unsafe { buffer.as_raw().0.write(7) };
        copy();
        assert_eq!(buffer[0], 7);
    }

    #[test]
    fn a_reader_that_races_the_thread_sees_all_bytes() {
        for _ in 0..50 {
            let (bytes, buffer, copy, pin) = begin();
            let thread = std::thread::spawn(copy);
            assert!(buffer.iter().rev().eq(bytes.iter().rev()));
            assert_eq!(Arc::strong_count(&pin), 1);
            thread.join().unwrap();
        }
    }

    #[test]
    fn a_result_that_is_dropped_unread_lasts_only_until_it_is_copied() {
        let (_, buffer, copy, pin) = begin();
        let dropped = Arc::downgrade(&{ buffer });
        assert!(dropped.strong_count() > 0);
        copy();
        assert_eq!((dropped.strong_count(), Arc::strong_count(&pin)), (0, 1));
    }
}
