//! Cuts a batch into the blocks that threads take in turn.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use crate::{ALIGNMENT, File};

/// Larger blocks would leave too few bounce buffers for copying to overlap with I/O.
const BOUNCED_BLOCK_BYTES_MAX: usize = 1 << 20;
/// Copying this much costs less than the extra requests for the unaligned ends of a read.
const UNSPLIT_READ_BYTES_MAX: usize = 128 << 10;

pub enum Memory<'a> {
    Target(&'a mut [u8]),
    Source(&'a [u8]),
}

/// Memory, and the part of a file that it stands for.
pub struct Span<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub memory: Memory<'a>,
}

impl<'a> Span<'a> {
    pub fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::Target(bytes) => bytes,
            Memory::Source(bytes) => bytes,
        }
    }

    pub fn len(&self) -> usize {
        self.bytes().len()
    }

    /// How far the span starts past an aligned offset.
    pub fn lead(&self) -> usize {
        (self.offset % self.file.alignment() as u64) as usize
    }

    /// The length of the aligned part of the file that holds the span.
    pub fn window_bytes(&self) -> usize {
        (self.lead() + self.len()).next_multiple_of(self.file.alignment())
    }

    pub fn needs_bounce(&self) -> bool {
        self.window_bytes() != self.len() || !self.bytes().as_ptr().addr().is_multiple_of(self.file.alignment())
    }

    /// Removes and returns the first `length` bytes, or as many as there are.
    fn take_front(&mut self, length: usize) -> Self {
        let length = length.min(self.len());
        let memory = match &mut self.memory {
            Memory::Target(bytes) => Memory::Target(bytes.split_off_mut(..length).expect("it is that long")),
            Memory::Source(bytes) => Memory::Source(bytes.split_off(..length).expect("it is that long")),
        };
        let front = Self { file: self.file, offset: self.offset, memory };
        self.offset += length as u64;
        front
    }

    /// The unaligned head, the part that is aligned in the file, and the unaligned tail. Any may be empty.
    pub fn split_at_alignment(mut self) -> [Self; 3] {
        let alignment = self.file.alignment();
        let head = self.take_front((alignment - self.lead()) % alignment);
        let middle = self.take_front(self.len() / alignment * alignment);
        [head, middle, self]
    }
}

/// Refuses a range that no file can have.
pub fn check_range(offset: u64, length: usize) -> io::Result<()> {
    if offset.saturating_add(length as u64) > i64::MAX as u64 - ALIGNMENT as u64 {
        let message = format!("{length} bytes at offset {offset} end past the largest possible file");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    Ok(())
}

/// The blocks of a batch that have not been started. They are cut as they are taken.
pub struct Plan<'a> {
    spans: Mutex<VecDeque<Span<'a>>>,
    block_bytes: usize,
    pub block_count: usize,
    /// The size of a bounce buffer that fits every block. Zero if none needs one.
    pub bounce_bytes: usize,
}

impl<'a> Plan<'a> {
    pub fn new(block_bytes: usize) -> Self {
        let block_bytes = block_bytes.next_multiple_of(ALIGNMENT);
        Self { spans: Mutex::default(), block_bytes, block_count: 0, bounce_bytes: 0 }
    }

    pub fn add_read(&mut self, span: Span<'a>) {
        let is_in_step = span.bytes().as_ptr().addr() % span.file.alignment() == span.lead();
        if is_in_step && span.len() > UNSPLIT_READ_BYTES_MAX {
            span.split_at_alignment().into_iter().for_each(|part| self.add(part));
        } else {
            self.add(span);
        }
    }

    /// A span to be written must be aligned in its file.
    pub fn add(&mut self, span: Span<'a>) {
        if span.len() == 0 {
            return;
        }
        let block_bytes = self.block_bytes_for(&span);
        self.block_count += span.window_bytes().div_ceil(block_bytes);
        if span.needs_bounce() {
            self.bounce_bytes = self.bounce_bytes.max(block_bytes.min(span.window_bytes()));
        }
        self.spans.get_mut().unwrap().push_back(span);
    }

    pub fn next_block(&self) -> Option<Span<'a>> {
        let mut spans = self.spans.lock().unwrap();
        let span = spans.front_mut()?;
        let block = span.take_front(self.block_bytes_for(span) - span.lead());
        if span.len() == 0 {
            spans.pop_front();
        }
        Some(block)
    }

    /// After an error, so that the other threads stop too.
    pub fn abandon(&self) {
        self.spans.lock().unwrap().clear();
    }

    fn block_bytes_for(&self, span: &Span<'_>) -> usize {
        if span.needs_bounce() { self.block_bytes.min(BOUNCED_BLOCK_BYTES_MAX) } else { self.block_bytes }
    }
}
