//! The memory of a result: a [`Filling`] lends out [`Piece`]s to be written, and then becomes a [`Buffer`].

use std::alloc::{self, Layout};
use std::io;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::copy::{self, Move, Plan};
use crate::mapping::Mapping;
use crate::pool;

/// What torch gives its own tensors.
const ALIGNMENT: usize = 64;
/// Below this, the allocator already reuses warm memory.
const POOLED_BYTES_MIN: usize = 64 << 10;
/// A source is repeated in parts that stay in a core's cache, so that it is read from memory only once.
const TILE_BYTES: usize = 128 << 10;

/// Initialised bytes, aligned for any element type unless they are lent. Large ones come from a pool, and go back to it on drop.
pub struct Buffer {
    start: NonNull<u8>,
    length: usize,
    source: Source,
}

enum Source {
    Heap,
    Pool(Mapping),
    Lent { _lender: Box<dyn Send + Sync> },
}

// SAFETY: a buffer owns its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

fn heap_layout(length: usize) -> Layout {
    Layout::from_size_align(length.max(1), ALIGNMENT).expect("heap buffers are small")
}

impl Buffer {
    fn new(length: usize) -> io::Result<Self> {
        let pooled = (length >= POOLED_BYTES_MIN).then(|| pool::acquire(length)).transpose()?;
        // SAFETY: the layout's size is not zero.
        let start = pooled.as_ref().map_or_else(|| unsafe { alloc::alloc_zeroed(heap_layout(length)) }, Mapping::start);
        let source = pooled.map_or(Source::Heap, Source::Pool);
        Ok(Self { start: NonNull::new(start).ok_or(io::ErrorKind::OutOfMemory)?, length, source })
    }

    /// Copies each range to where it is to start too. The targets must ascend, and no source may overlap any of them.
    pub fn repeat(&mut self, copies: &[(Range<usize>, usize)]) {
        let target = |(source, start): &(Range<usize>, usize)| *start..start.saturating_add(source.len());
        assert!(copies.is_sorted_by(|a, b| target(a).end <= b.1));
        for copy @ (source, _) in copies {
            let next_target = copies.get(copies.partition_point(|it| target(it).end <= source.start));
            assert!(target(copy).end.max(source.end) <= self.length && next_target.is_none_or(|it| source.end <= it.1));
        }
        let base = self.start.as_ptr();
        let mut moves = Vec::new();
        for (source, start) in copies {
            moves.extend((0..source.len()).step_by(TILE_BYTES).map(|offset| Move {
                from: base.wrapping_add(source.start + offset),
                to: base.wrapping_add(start + offset),
                length: TILE_BYTES.min(source.len() - offset),
            }));
        }
        moves.sort_by_key(|step| step.from);
        // SAFETY: all ranges are within the buffer, which is borrowed exclusively, and no target overlaps another range.
        unsafe { copy::run(&Plan::of(moves), self.length, |_| true) }
    }

    /// For handing the bytes to foreign code, which may write to them while no slice of them is in use.
    pub fn as_raw(&self) -> (*mut u8, usize) {
        (self.start.as_ptr(), self.length)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are owned and initialised. Pieces exist only while the buffer is hidden in a `Filling`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.source, Source::Heap) {
            Source::Pool(mapping) => pool::release(mapping),
            // SAFETY: it was allocated in `new`, with this layout.
            Source::Heap => unsafe { alloc::dealloc(self.start.as_ptr(), heap_layout(self.length)) },
            Source::Lent { .. } => {}
        }
    }
}

/// A buffer that is being written, perhaps by several threads.
pub struct Filling {
    buffer: Hidden,
    lent_up_to: usize,
}

/// The outer count is of the filling and its pieces, and the inner one of its [`Site`]s too.
type Hidden = Arc<Arc<Buffer>>;

/// Where the bytes of a [`Filling`] will be. It keeps the memory alive, and gives no access to it.
pub struct Site(Arc<Buffer>);

impl Site {
    /// Nobody may touch the bytes before the filling has become a buffer.
    pub fn as_raw(&self) -> (*mut u8, usize) {
        self.0.as_raw()
    }
}

impl Filling {
    fn of(buffer: Buffer) -> Self {
        Self { buffer: Arc::new(Arc::new(buffer)), lent_up_to: 0 }
    }

    /// Bytes that no piece overwrites hold zeros, or what an earlier result of this process left there.
    pub fn new(length: usize) -> io::Result<Self> {
        Buffer::new(length).map(Self::of)
    }

    /// Over memory of another's, such as a pinned buffer. `lender` is dropped when the last piece is.
    ///
    /// # Safety
    /// While `lender` lives, the bytes must be initialised and writable, and nobody else may touch them.
    pub unsafe fn lent(start: NonNull<u8>, length: usize, lender: Box<dyn Send + Sync>) -> Self {
        Self::of(Buffer { start, length, source: Source::Lent { _lender: lender } })
    }

    /// Ranges must be asked for in ascending order.
    pub fn piece(&mut self, range: Range<usize>) -> Piece {
        assert!(self.lent_up_to <= range.start && range.start <= range.end && range.end <= self.buffer.length);
        self.lent_up_to = range.end;
        Piece { buffer: Arc::clone(&self.buffer), range }
    }

    pub fn site(&self) -> Site {
        Site(Arc::clone(&*self.buffer))
    }

    /// All pieces and sites must have been dropped.
    pub fn finish(self) -> Buffer {
        Arc::into_inner(self.share()).expect("no site is left")
    }

    /// All pieces must have been dropped.
    pub fn share(self) -> Arc<Buffer> {
        Arc::into_inner(self.buffer).expect("a piece is still being written")
    }
}

/// Exclusive access to part of a [`Filling`]. It keeps the memory alive, so a cancelled read cannot free it mid-copy.
pub struct Piece {
    buffer: Hidden,
    range: Range<usize>,
}

impl Piece {
    pub fn length(&self) -> usize {
        self.range.len()
    }

    /// Cuts off the first `length` bytes, and returns them.
    pub fn split_to(&mut self, length: usize) -> Self {
        assert!(length <= self.range.len());
        self.range.start += length;
        Self { buffer: Arc::clone(&self.buffer), range: self.range.start - length..self.range.start }
    }

    /// Takes in `next` if it starts where this piece ends, and otherwise gives it back.
    pub fn join(&mut self, next: Self) -> Option<Self> {
        if !Arc::ptr_eq(&self.buffer, &next.buffer) || self.range.end != next.range.start {
            return Some(next);
        }
        self.range.end = next.range.end;
        None
    }
}

impl AsMut<[u8]> for Piece {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the range is inside the buffer, which is alive and initialised, and no other piece overlaps it.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.start.as_ptr().add(self.range.start), self.range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_fill_an_aligned_buffer() {
        for length in [4, POOLED_BYTES_MIN + 1] {
            let mut filling = Filling::new(length).unwrap();
            let (mut first, second, last) = (filling.piece(0..1), filling.piece(1..2), filling.piece(3..length));
            assert!(first.join(second).is_none());
            let mut last = first.join(last).expect("there is a gap");
            first.as_mut().fill(1);
            last.as_mut().fill(2);
            drop((first, last));
            let buffer = filling.finish();
            assert_eq!((&buffer[..2], buffer[length - 1], buffer.len()), (&[1, 1][..], 2, length));
            assert_eq!(buffer.as_ptr().addr() % ALIGNMENT, 0);
        }
    }
}
