//! A unit's writes to its data folder.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use headrace_journal::{Folder, Tail, UnitFolder, cells_offset};
use headrace_memory::Arena;
use headrace_protocol::messages::journal::Batch;
use headrace_protocol::spans::SpanRecord;
use headrace_store::{DISK_BLOCK_BYTES, Move, SegmentId, Spill};

use super::segment::{Layout, SegmentIo};

/// Less goes through the page cache, which takes fewer system calls.
const DIRECT_BYTES_MIN: u64 = 256 << 10;
/// A put's sync waits for all that its disk has been given, so a compaction gives it no more than this at a time.
const MOVED_BYTES_PER_SYNC: usize = 1 << 20;

pub struct DataTier {
    pub folder: Folder,
    /// Known once the controller has said who the unit is, and so before there is any job.
    pub own: OnceLock<UnitFolder>,
    /// The disk's budget follows what is free.
    pub has_default_budget: bool,
    /// Of the indexes, by the segments' numbers.
    pub tails: Mutex<BTreeMap<u64, Tail>>,
}

impl Layout for DataTier {
    fn path_of(&self, segment: SegmentId) -> PathBuf {
        self.own().segment(segment.number)
    }

    fn offset_of(&self, offset: u64) -> u64 {
        cells_offset(offset)
    }
}

impl DataTier {
    pub fn own(&self) -> &UnitFolder {
        self.own.get().expect("a unit has no jobs before it has a folder")
    }

    /// Returns the checksum of each span, once all would survive a power cut.
    pub fn write(&self, io: &mut SegmentIo, arena: &Arena, spill: &Spill) -> io::Result<Vec<u32>> {
        let (checksums, number) = (io.gather(arena, spill)?, spill.place.segment.number);
        let spans = spill.spans.iter().zip(&checksums).zip(&spill.starts_cell);
        let spans = spans.map(|((&slice, &checksum), &starts_cell)| SpanRecord { slice, checksum, starts_cell });
        let tail = self.tails.lock().unwrap().remove(&number);
        let tail = self.own().append(number, tail, &Batch::new(spill.place.offset, spans), |file| {
            match spill.length < DIRECT_BYTES_MIN {
                true => file.write_at(io.gathered(spill), cells_offset(spill.place.offset)),
                false => io.write_gathered(self, spill),
            }
        })?;
        self.tails.lock().unwrap().insert(number, tail);
        Ok(checksums)
    }

    /// Returns whether each span could be read, and so is in the new segment.
    pub fn carry_out(&self, io: &mut SegmentIo, job: &Move) -> io::Result<Vec<bool>> {
        let draft = self.own().draft(job.target.number)?;
        let (mut copied, mut unwritten, mut written) = (vec![false; job.reads.len()], Vec::new(), 0);
        io.read(self, &job.reads, &mut |read, span| {
            copied[job.reads.partition_point(|earlier| earlier.place < read.place)] = true;
            unwritten.extend_from_slice(span);
            if unwritten.len() >= MOVED_BYTES_PER_SYNC {
                draft.file.write_at(&unwritten, cells_offset(written))?;
                draft.file.sync()?;
                written += unwritten.drain(..).len() as u64;
            }
            Ok(())
        })?;
        let end = (written + unwritten.len() as u64).next_multiple_of(DISK_BLOCK_BYTES);
        unwritten.resize((end - written) as usize, 0);
        draft.file.write_at(&unwritten, cells_offset(written))?;
        let records = job.records.iter().zip(&copied).filter_map(|(&record, is_copied)| is_copied.then_some(record));
        draft.publish(&Batch::new(0, records)).map(|()| copied)
    }
}
