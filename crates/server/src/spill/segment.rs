//! Moves spans between the arena and segment files, and checks them.
//!
//! A segment has nothing but the spans' bytes. It dies with its server, which keeps the index and checksums in memory.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use headrace_disk::{Access, AlignedBuffer, Engine, File, Read, Settings, Write};
use headrace_memory::Arena;
use headrace_protocol::Slice;
use headrace_protocol::limits::LOAD_BYTES_MAX;
use headrace_protocol::messages::Damage;
use headrace_store::{BATCH_BYTES_MAX, Cleanup, DISK_BLOCK_BYTES, SPAN_BYTES_MAX, SegmentId, SpanRead, Spill};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};

/// Enough for a whole load whose ends fall within spans.
const BUFFER_BYTES: u64 = LOAD_BYTES_MAX + 3 * SPAN_BYTES_MAX;
const _: () = assert!(BUFFER_BYTES >= BATCH_BYTES_MAX);
/// Reading across a gap of this size is cheaper than a second request.
const GAP_BYTES_MAX: u64 = 16 << 10;
/// Files that one batch of reads keeps open.
const FILES_MAX: usize = 32;

fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

fn path_of(folders: &[PathBuf], segment: SegmentId) -> PathBuf {
    folders[segment.folder].join(format!("{:08}.bin", segment.number))
}

/// Neighbouring spans, and the whole blocks that hold them.
struct Run<'a> {
    segment: SegmentId,
    blocks: Range<u64>,
    reads: Vec<&'a SpanRead>,
}

impl<'a> Run<'a> {
    fn of(read: &'a SpanRead) -> Self {
        let (start, end) = (read.place.offset, read.place.offset + read.slice.length);
        let blocks = start / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES..end.next_multiple_of(DISK_BLOCK_BYTES);
        Self { segment: read.place.segment, blocks, reads: vec![read] }
    }

    fn length(&self) -> usize {
        (self.blocks.end - self.blocks.start) as usize
    }
}

/// Sorts the reads into batches that fit the buffer.
fn plan(reads: &[SpanRead]) -> Vec<Vec<Run<'_>>> {
    let mut sorted: Vec<_> = reads.iter().collect();
    sorted.sort_unstable_by_key(|read| read.place);
    let (mut batches, mut batch, mut bytes, mut files) = (Vec::new(), Vec::<Run>::new(), 0, 0);
    for run in sorted.into_iter().map(Run::of) {
        if bytes + GAP_BYTES_MAX + run.length() as u64 > BUFFER_BYTES || files == FILES_MAX {
            batches.push(std::mem::take(&mut batch));
            (bytes, files) = (0, 0);
        }
        match batch.last_mut().filter(|last| last.segment == run.segment) {
            Some(last) if run.blocks.start <= last.blocks.end + GAP_BYTES_MAX => {
                bytes += run.blocks.end - last.blocks.end;
                last.blocks.end = run.blocks.end;
                last.reads.extend(run.reads);
            }
            same_file => {
                (bytes, files) = (bytes + run.length() as u64, files + usize::from(same_file.is_none()));
                batch.push(run);
            }
        }
    }
    batches.push(batch);
    batches
}

/// Whether the bytes are at fault, and not this process, which may be short of descriptors or memory.
fn is_damage(cause: &io::Error) -> bool {
    let errno = Errno::from_io_error(cause);
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
        || matches!(errno, Some(Errno::IO | Errno::BADMSG | Errno::UCLEAN | Errno::NODATA | Errno::ILSEQ))
}

fn note_damage(damage: &mut Option<Damage>, read: &SpanRead, cause: impl FnOnce() -> String) {
    let Slice { allocation, offset, .. } = read.slice;
    let damage = damage.get_or_insert_with(|| Damage { cause: cause(), ..Damage::default() });
    damage.slices.push(Slice::new(allocation, offset + read.wanted.start..offset + read.wanted.end));
}

pub struct SegmentIo {
    engine: Engine,
    buffer: AlignedBuffer,
}

impl SegmentIo {
    pub fn new() -> io::Result<Self> {
        let settings = Settings { queue_depth: 32, threads: 1, overlap: true, ..Settings::default() };
        let mut buffer = AlignedBuffer::new(BUFFER_BYTES as usize)?;
        // An embedded server's process may fork during a read.
        buffer.wipe_on_fork();
        Ok(Self { engine: Engine::new(settings)?, buffer })
    }

    /// Returns the checksum of each span.
    pub fn write(&mut self, folders: &[PathBuf], arena: &Arena, spill: &Spill) -> io::Result<Vec<u32>> {
        let file = File::open(&path_of(folders, spill.place.segment), Access::Write)?;
        let blocks = &mut self.buffer[..spill.length.next_multiple_of(DISK_BLOCK_BYTES) as usize];
        let (mut bytes, padding) = blocks.split_at_mut(spill.length as usize);
        padding.fill(0);
        arena.read(spill.extents.iter(), std::slice::from_mut(&mut bytes))?;
        let spans = spill.spans.iter().filter_map(|span| bytes.split_off_mut(..span.length as usize));
        let checksums = spans.map(|span| checksum(span)).collect();
        self.engine.write(&[Write { file: &file, offset: spill.place.offset, source: blocks }])?;
        Ok(checksums)
    }

    /// Only bytes that have passed their check reach the arena.
    pub fn read(&mut self, folders: &[PathBuf], arena: &Arena, reads: &[SpanRead]) -> io::Result<Option<Damage>> {
        let mut damage = None;
        for batch in plan(reads) {
            match self.fetch(folders, &batch) {
                Ok(()) => self.deliver(folders, arena, &batch, &mut damage)?,
                Err(cause) if !is_damage(&cause) => return Err(cause),
                // Finds out which spans are to blame.
                Err(_) => {
                    for &read in batch.iter().flat_map(|run| &run.reads) {
                        let (alone, path) = ([Run::of(read)], path_of(folders, read.place.segment));
                        match self.fetch(folders, &alone) {
                            Ok(()) => self.deliver(folders, arena, &alone, &mut damage)?,
                            Err(cause) if !is_damage(&cause) => return Err(cause),
                            Err(cause) => note_damage(&mut damage, read, || format!("cannot read {path:?}: {cause}")),
                        }
                    }
                }
            }
        }
        Ok(damage)
    }

    /// Reads the runs into the buffer, end to end.
    fn fetch(&mut self, folders: &[PathBuf], batch: &[Run]) -> io::Result<()> {
        let by_file = || batch.chunk_by(|a, b| a.segment == b.segment);
        let open = |runs: &[Run]| File::open(&path_of(folders, runs[0].segment), Access::Read);
        let files = by_file().map(open).collect::<io::Result<Vec<_>>>()?;
        let (mut rest, mut reads) = (&mut self.buffer[..], Vec::new());
        for (runs, file) in by_file().zip(&files) {
            for run in runs {
                let target = rest.split_off_mut(..run.length()).expect("a batch fits the buffer");
                reads.push(Read { file, offset: run.blocks.start, target });
            }
        }
        self.engine.read(&mut reads)
    }

    fn deliver(
        &self,
        folders: &[PathBuf],
        arena: &Arena,
        batch: &[Run],
        damage: &mut Option<Damage>,
    ) -> io::Result<()> {
        let mut rest = &self.buffer[..];
        for run in batch {
            let blocks = rest.split_off(..run.length()).expect("a batch fits the buffer");
            for &read in &run.reads {
                let span = &blocks[(read.place.offset - run.blocks.start) as usize..][..read.slice.length as usize];
                if checksum(span) == read.checksum {
                    let wanted = &span[read.wanted.start as usize..read.wanted.end as usize];
                    arena.write(read.extents.iter().cloned(), &[wanted], &AtomicBool::new(false))?;
                } else {
                    let path = path_of(folders, run.segment);
                    note_damage(damage, read, || format!("wrong checksum at byte {} of {path:?}", read.place.offset));
                }
            }
        }
        Ok(())
    }
}

pub fn clean(folders: &[PathBuf], cleanup: &Cleanup) -> io::Result<()> {
    let path = path_of(folders, cleanup.segment);
    let Some(holes) = &cleanup.holes else { return std::fs::remove_file(path) };
    let file = std::fs::File::options().write(true).open(path)?;
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let punch = |hole: &Range<u64>| retry_on_intr(|| fallocate(&file, flags, hole.start, hole.end - hole.start));
    Ok(holes.iter().try_for_each(punch)?)
}
