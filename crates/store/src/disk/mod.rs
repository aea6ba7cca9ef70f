//! The disk tier's bookkeeping.
//!
//! What goes to disk is cut into *spans*, each of which lies within one cell and has a checksum of its own. So damage
//! costs only the cells that it touches. Spans are written in batches to the end of a *segment*, which is one file.

mod backlog;
mod loading;
mod readers;
mod segments;
mod spans;
mod spilling;

use std::collections::VecDeque;

use headrace_protocol::Slice;
use headrace_protocol::messages::Usage;
pub use loading::{Load, SpanRead};
pub use segments::{Cleanup, DISK_BLOCK_BYTES, Place, SegmentId};
pub use spans::SPAN_BYTES_MAX;
pub use spilling::{BATCH_BYTES_MAX, Spill};

use self::backlog::Backlog;
pub use self::backlog::CellRuns;
use self::readers::Readers;
pub use self::readers::STAGING_BYTES;
use self::segments::Segments;
use self::spans::Spans;
use crate::Store;

#[derive(Clone, Copy)]
pub struct DiskSettings {
    pub folders: usize,
    /// For all folders together.
    pub budget: u64,
    /// Cells of at least this size are spilled at once, whether or not memory is short.
    pub eager_bytes: Option<u64>,
}

/// Work for the disk. Each job has to be handed back, to the `finish_` method of its kind.
pub enum Job {
    Spill(Spill),
    Load(Load),
    Cleanup(Cleanup),
}

pub struct Disk {
    pub backlog: Backlog,
    pub segments: Segments,
    spans: Spans,
    /// Of the spills that are under way.
    spilling_bytes: u64,
    /// Pins that wait for their bytes.
    pub readers: Readers,
    /// What the controller last expected to be read.
    expected: VecDeque<Slice>,
    /// What was read ahead, oldest first. It is on disk too, so its memory can be had at once.
    read_ahead: VecDeque<Slice>,
    read_ahead_bytes: u64,
    is_reading_ahead: bool,
    /// Its counters.
    counts: Usage,
}

impl Disk {
    pub fn new(DiskSettings { folders, budget, eager_bytes }: DiskSettings) -> Self {
        Self {
            backlog: Backlog::new(eager_bytes),
            segments: Segments::new(folders, budget),
            spans: Spans::default(),
            spilling_bytes: 0,
            readers: Readers::default(),
            expected: VecDeque::new(),
            read_ahead: VecDeque::new(),
            read_ahead_bytes: 0,
            is_reading_ahead: false,
            counts: Usage { has_disk: true, disk_capacity: budget, ..Usage::default() },
        }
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

    pub fn holds_any_of(&self, allocation: u64) -> bool {
        self.spans.has_any_of(allocation)
    }
}

impl Store {
    /// Workers that differ in `prefers_loads` keep readers and writers from starving each other.
    pub fn next_job(&mut self, prefers_loads: bool) -> Option<Job> {
        let load = |store: &mut Self| store.next_load().map(Job::Load);
        let cleanup = |store: &mut Self| store.disk.as_mut()?.segments.next_cleanup().map(Job::Cleanup);
        let spill = |store: &mut Self| cleanup(store).or_else(|| store.next_spill().map(Job::Spill));
        let urgent =
            if prefers_loads { load(self).or_else(|| spill(self)) } else { spill(self).or_else(|| load(self)) };
        urgent.or_else(|| self.next_read_ahead().map(Job::Load))
    }

    /// If not, there is surely none.
    pub fn may_have_job(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| {
            self.next_reader().is_some()
                || !disk.expected.is_empty()
                || disk.segments.has_cleanup()
                || self.wants_spill()
        })
    }

    pub fn finish_cleanup(&mut self, cleanup: Cleanup, has_worked: bool) {
        self.disk_mut().segments.finish_cleanup(cleanup, has_worked);
    }

    /// Has folders whose last write failed tried again.
    pub fn retry_failed_folders(&mut self) {
        self.disk_mut().segments.retry_failed_folders();
    }

    fn disk_mut(&mut self) -> &mut Disk {
        self.disk.as_mut().expect("only a store with a disk has jobs")
    }
}
