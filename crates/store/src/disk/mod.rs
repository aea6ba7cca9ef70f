//! The disk tier's bookkeeping.
//!
//! What goes to disk is cut into *spans*, each of which lies within one cell and has a checksum of its own. So damage
//! costs only the cells that it touches. Spans are written in batches to the end of a *segment*, which is one file.

mod backlog;
mod durable;
mod readers;
mod segments;
mod spans;

use std::collections::VecDeque;

use headrace_protocol::Slice;
use headrace_protocol::messages::Usage;
pub use headrace_protocol::spans::SPAN_BYTES_MAX;
pub use segments::{Cleanup, DISK_BLOCK_BYTES, Place, SegmentId};
pub use spans::Span;

use self::backlog::Backlog;
pub use self::backlog::CellRuns;
pub use self::durable::{Durable, Unwritten};
use self::readers::Readers;
pub use self::readers::STAGING_BYTES;
use self::segments::{Room, Segments, Tolerance};
use self::spans::Spans;

#[derive(Clone, Copy)]
pub struct DiskSettings {
    pub folders: usize,
    /// For all folders together.
    pub budget: u64,
    /// Cells of at least this size are spilled at once, whether or not memory is short.
    pub eager_bytes: Option<u64>,
    /// If the one folder is a data folder: how much waste in it is left alone.
    pub waste_bytes_min: Option<u64>,
}

impl DiskSettings {
    pub fn is_durable(&self) -> bool {
        self.waste_bytes_min.is_some()
    }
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
    pub durable: Option<Durable>,
}

impl Disk {
    pub fn new(DiskSettings { folders, budget, eager_bytes, waste_bytes_min }: DiskSettings) -> Self {
        let is_durable = waste_bytes_min.is_some();
        let backlog = Backlog::new(if is_durable { Some(0) } else { eager_bytes });
        let (segments, durable) = (Segments::new(folders, budget, waste_bytes_min), is_durable.then(Durable::default));
        Self { backlog, segments, durable, counts: Usage { has_disk: true, ..Usage::default() }, ..Self::default() }
    }

    pub fn usage(&self) -> Usage {
        let (spilled, spilled_cells) = (self.spans.bytes, self.spans.cells);
        let (disk_used, disk_capacity) = (self.segments.held_bytes(), self.segments.budget());
        Usage { spilled, spilled_cells, disk_used, disk_capacity, ..self.counts.clone() }
    }

    pub fn free(&mut self, slice: Slice) {
        self.backlog.subtract(slice);
        while let Some(span) = self.spans.pop_overlapping(slice) {
            self.segments.free_span(span.position, span.length.into());
        }
        self.durable.iter_mut().for_each(|durable| durable.note_freed(slice));
    }

    pub fn room(&self, waiting_bytes: u64) -> Room {
        if waiting_bytes > 0 && self.lacks_room_for(waiting_bytes) { Room::Lacking } else { self.segments.spare_room() }
    }

    pub fn tolerance(&self, waiting_bytes: u64) -> Tolerance {
        self.segments.tolerance(self.room(waiting_bytes))
    }

    /// Whether so many more bytes would not fit into a data folder's budget.
    pub fn lacks_room_for(&self, length: u64) -> bool {
        self.durable.as_ref().is_some_and(|durable| {
            length.saturating_add(self.segments.held_bytes() + durable.promised_bytes) > self.segments.budget()
        })
    }
}
