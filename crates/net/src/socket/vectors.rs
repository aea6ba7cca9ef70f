//! Scattered memory that a transfer reads or fills.

/// Memory for the kernel to copy to or from.
pub struct Vectors(pub Vec<libc::iovec>);

// SAFETY: these are only addresses; `Socket::transfer` states what must hold to follow them.
unsafe impl Send for Vectors {}

impl Vectors {
    pub fn of(spans: impl Iterator<Item = (*mut u8, usize)>) -> Self {
        Self(spans.map(|(start, iov_len)| libc::iovec { iov_base: start.cast(), iov_len }).collect())
    }

    pub fn to_read<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Self {
        Self::of(parts.map(|part| (part.as_ptr().cast_mut(), part.len())))
    }

    pub fn from(&mut self, first: usize) -> &mut [libc::iovec] {
        &mut self.0[first..]
    }

    /// Passes over `bytes` bytes from the vector `first` on, and returns the first vector that is left.
    pub fn advance(&mut self, mut first: usize, mut bytes: usize) -> usize {
        while let Some(vector) = self.0.get_mut(first) {
            if vector.iov_len > bytes {
                *vector =
                    libc::iovec { iov_base: vector.iov_base.wrapping_byte_add(bytes), iov_len: vector.iov_len - bytes };
                break;
            }
            bytes -= vector.iov_len;
            first += 1;
        }
        first
    }

    /// How many bytes there are from the vector `first` on, up to `most`.
    pub fn length_from(&self, first: usize, most: usize) -> usize {
        let mut lengths = self.0[first..].iter().map(|vector| vector.iov_len);
        lengths.try_fold(0, |sum, length| Some(sum + length).filter(|&sum| sum < most)).unwrap_or(most)
    }

    pub fn cursor(&mut self, first: usize) -> Cursor<'_> {
        Cursor { vectors: &self.0[first..], offset: 0 }
    }
}

/// Goes through the vectors' bytes in order.
pub struct Cursor<'a> {
    vectors: &'a [libc::iovec],
    offset: usize,
}

impl Cursor<'_> {
    /// The address and the length of the next bytes, up to `most`. `None` if there are none, or none are wanted.
    fn next(&mut self, most: usize) -> Option<(*mut u8, usize)> {
        while self.vectors.first()?.iov_len == self.offset {
            (self.vectors, self.offset) = (&self.vectors[1..], 0);
        }
        let (start, length) = (self.vectors[0].iov_base.cast::<u8>(), most.min(self.vectors[0].iov_len - self.offset));
        self.offset += length;
        (length > 0).then(|| (start.wrapping_add(self.offset - length), length))
    }

    /// Fills `target` up to its capacity, or with all that is left.
    ///
    /// # Safety
    /// The vectors must be readable, and no part of `target`.
    pub unsafe fn copy_to(&mut self, target: &mut Vec<u8>) {
        while let Some((start, length)) = self.next(target.capacity() - target.len()) {
            // SAFETY: the caller's promise; the bytes fit the spare capacity, and are counted once they are there.
            unsafe {
                start.copy_to_nonoverlapping(target.as_mut_ptr().add(target.len()), length);
                target.set_len(target.len() + length);
            }
        }
    }

    /// # Safety
    /// The vectors must be writable, and no part of `source`.
    pub unsafe fn copy_from(&mut self, mut source: &[u8]) {
        while let Some((start, length)) = self.next(source.len()) {
            // SAFETY: the caller's promise; both are at least that long.
            unsafe { start.copy_from_nonoverlapping(source.as_ptr(), length) };
            source = &source[length..];
        }
    }
}
