//! The disk tier's bookkeeping.
//!
//! What goes to disk is cut into *spans*, each of which lies within one cell and has a checksum of its own. So damage
//! costs only the cells that it touches. Spans are written in batches to the end of a *segment*, which is one file.

mod backlog;
mod readers;
mod segments;
mod spans;

use std::collections::VecDeque;

use headrace_protocol::Slice;
use headrace_protocol::messages::Usage;
pub use segments::{Cleanup, DISK_BLOCK_BYTES, Place, SegmentId};
pub use spans::{SPAN_BYTES_MAX, Span};

use self::backlog::Backlog;
pub use self::backlog::CellRuns;
use self::readers::Readers;
pub use self::readers::STAGING_BYTES;
use self::segments::Segments;
use self::spans::Spans;

#[derive(Clone, Copy)]
pub struct DiskSettings {
    pub folders: usize,
    /// For all folders together.
    pub budget: u64,
    /// Cells of at least this size are spilled at once, whether or not memory is short.
    pub eager_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Disk {
    pub backlog: Backlog,
    pub segments: Segments,
    pub spans: Spans,
    /// Of the spills that are under way.
    pub spilling_bytes: u64,
    /// Pins that wait for their bytes.
    pub readers: Readers,
    /// What the controller last expected to be read.
    pub expected: VecDeque<Slice>,
    /// What was read ahead, oldest first. It is on disk too, so its memory can be had at once.
    pub read_ahead: VecDeque<Slice>,
    pub read_ahead_bytes: u64,
    pub is_reading_ahead: bool,
    /// Its counters.
    pub counts: Usage,
}

impl Disk {
    pub fn new(DiskSettings { folders, budget, eager_bytes }: DiskSettings) -> Self {
        let counts = Usage { has_disk: true, disk_capacity: budget, ..Usage::default() };
        Self { backlog: Backlog::new(eager_bytes), segments: Segments::new(folders, budget), counts, ..Self::default() }
    }

    pub fn usage(&self) -> Usage {
        let (spilled, spilled_cells) = (self.spans.bytes, self.spans.cells);
        Usage { spilled, spilled_cells, disk_used: self.segments.held_bytes(), ..self.counts.clone() }
    }

    pub fn free(&mut self, slice: Slice) {
        self.backlog.subtract(slice);
        while let Some(span) = self.spans.pop_overlapping(slice) {
            self.segments.free(span.position..span.position + u64::from(span.length));
        }
    }
}
