//! The memory of a result: a [`Filling`] lends out [`Piece`]s to be written, and then becomes a [`Buffer`].

use std::alloc::{self, Layout};
use std::io;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock};

use crate::copy::{self, Move};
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
    late_writers: OnceLock<Vec<Arc<dyn LateWriter>>>,
}

/// Writes pieces of a buffer even after its filling has ended.
pub(crate) trait LateWriter: Send + Sync {
    /// Returns when it has written them all.
    fn finish(&self);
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
        let start = NonNull::new(start).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, length, source, late_writers: OnceLock::new() })
    }

    /// Returns when all bytes are there.
    pub fn settle(&self) {
        self.late_writers.get().into_iter().flatten().for_each(|writer| writer.finish());
    }

    /// Copies each range to where it is to start too. The targets must ascend, and no source may overlap any of them.
    pub fn repeat(&mut self, copies: &[(Range<usize>, usize)]) {
        let target = |(source, start): &(Range<usize>, usize)| *start..start.saturating_add(source.len());
        assert!(copies.is_sorted_by(|a, b| target(a).end <= b.1));
        for copy @ (source, _) in copies {
            let next_target = copies.get(copies.partition_point(|it| target(it).end <= source.start));
            assert!(target(copy).end.max(source.end) <= self.length && next_target.is_none_or(|it| source.end <= it.1));
        }
        let (base, _) = self.as_raw();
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
        unsafe { copy::run(&moves, self.length, |_| true) }
    }

    /// For handing the bytes to foreign code, which may write to them while no slice of them is in use.
    pub fn as_raw(&self) -> (*mut u8, usize) {
        self.settle();
        self.place()
    }

    /// Where the bytes will be. Nobody may touch them before [`settle`](Self::settle) has returned.
    pub fn place(&self) -> (*mut u8, usize) {
        (self.start.as_ptr(), self.length)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.settle();
        // SAFETY: the bytes are owned and initialised. Pieces exist only while the buffer is hidden in a `Filling`, and
        // late writers have finished.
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
    hidden: Arc<Hidden>,
    lent_up_to: usize,
}

/// Only a filling and its pieces refer to this.
struct Hidden {
    buffer: Arc<Buffer>,
    late_writers: Mutex<Vec<Arc<dyn LateWriter>>>,
}

impl Filling {
    fn of(buffer: Buffer) -> Self {
        Self { hidden: Arc::new(Hidden { buffer: buffer.into(), late_writers: Mutex::default() }), lent_up_to: 0 }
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
        Self::of(Buffer { start, length, source: Source::Lent { _lender: lender }, late_writers: OnceLock::new() })
    }

    /// Ranges must be asked for in ascending order.
    pub fn piece(&mut self, range: Range<usize>) -> Piece {
        assert!(self.lent_up_to <= range.start && range.start <= range.end && range.end <= self.hidden.buffer.length);
        self.lent_up_to = range.end;
        Piece { hidden: Arc::clone(&self.hidden), range }
    }

    /// All pieces must have been dropped, or left to a trailing copy, for which this waits.
    pub fn finish(self) -> Buffer {
        let buffer = self.share();
        buffer.settle();
        Arc::into_inner(buffer).expect("a writer that has finished has let go")
    }

    /// As [`finish`](Self::finish), but it is the readers of the bytes that wait.
    pub fn share(self) -> Arc<Buffer> {
        let Hidden { buffer, late_writers } = Arc::into_inner(self.hidden).expect("a piece is still being written");
        buffer.late_writers.get_or_init(|| late_writers.into_inner().unwrap());
        buffer
    }
}

/// Exclusive access to part of a [`Filling`]. It keeps the memory alive, so a cancelled read cannot free it mid-copy.
pub struct Piece {
    hidden: Arc<Hidden>,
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
        Self { hidden: Arc::clone(&self.hidden), range: self.range.start - length..self.range.start }
    }

    /// Takes in `next` if it starts where this piece ends, and otherwise gives it back.
    pub fn join(&mut self, next: Self) -> Option<Self> {
        if !Arc::ptr_eq(&self.hidden, &next.hidden) || self.range.end != next.range.start {
            return Some(next);
        }
        self.range.end = next.range.end;
        None
    }

    /// For a late writer, which has to keep the memory alive.
    pub(crate) fn buffer(&self) -> Arc<Buffer> {
        Arc::clone(&self.hidden.buffer)
    }

    pub(crate) fn leave_to(self, writer: Arc<dyn LateWriter>) {
        let mut writers = self.hidden.late_writers.lock().unwrap();
        if writers.last().is_none_or(|last| !Arc::ptr_eq(last, &writer)) {
            writers.push(writer);
        }
    }
}

impl AsMut<[u8]> for Piece {
    fn as_mut(&mut self) -> &mut [u8] {
        let (start, _) = self.hidden.buffer.place();
        // SAFETY: the range is inside the buffer, which is alive and initialised, and no other piece overlaps it.
        unsafe { std::slice::from_raw_parts_mut(start.add(self.range.start), self.range.len()) }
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
