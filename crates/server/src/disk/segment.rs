//! Moves spans between the arena and segment files, and checks them.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use headrace_disk::{Access, AlignedBuffer, Engine, File, Read, Settings, Write};
use headrace_journal::Files;
use headrace_memory::Arena;
use headrace_protocol::Slice;
use headrace_protocol::limits::LOAD_BYTES_MAX;
use headrace_protocol::messages::Damage;
use headrace_store::{BATCH_BYTES_MAX, Cleanup, DISK_BLOCK_BYTES, SPAN_BYTES_MAX, SegmentId, SpanRead, Spill};
use rustix::io::Errno;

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

/// Where segments are.
pub trait Layout {
    fn path_of(&self, segment: SegmentId) -> PathBuf;
    /// In its file, of the byte at that offset among a segment's cells.
    fn offset_of(&self, offset: u64) -> u64;
}

/// Spill folders. A segment there has nothing but the spans' bytes, and dies with the server that has its index.
impl Layout for Vec<PathBuf> {
    fn path_of(&self, segment: SegmentId) -> PathBuf {
        self[segment.folder].join(format!("{:08}.bin", segment.number))
    }

    fn offset_of(&self, offset: u64) -> u64 {
        offset
    }
}

/// Of one file: where each read starts, and its target.
pub type BlockRead<'a> = (PathBuf, Vec<(u64, &'a mut [u8])>);

/// Moves whole blocks.
pub trait Device: Send {
    fn write(&mut self, path: &Path, offset: u64, blocks: &[u8]) -> io::Result<()>;
    fn read(&mut self, reads: Vec<BlockRead<'_>>) -> io::Result<()>;
}

pub struct DirectIo(Engine);

impl DirectIo {
    pub fn new() -> io::Result<Self> {
        Engine::new(Settings { queue_depth: 32, threads: 1, overlap: true, ..Settings::default() }).map(Self)
    }
}

impl Device for DirectIo {
    fn write(&mut self, path: &Path, offset: u64, source: &[u8]) -> io::Result<()> {
        self.0.write(&[Write { file: &File::open(path, Access::Write)?, offset, source }])
    }

    fn read(&mut self, reads: Vec<BlockRead<'_>>) -> io::Result<()> {
        let files = reads.iter().map(|(path, _)| File::open(path, Access::Read)).collect::<io::Result<Vec<_>>>()?;
        let reads = reads.into_iter().zip(&files).flat_map(|((_, parts), file)| {
            parts.into_iter().map(move |(offset, target)| Read { file, offset, target })
        });
        self.0.read(&mut Vec::from_iter(reads))
    }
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

/// Is handed each span that has passed its check.
type Sink<'a> = dyn FnMut(&SpanRead, &[u8]) -> io::Result<()> + 'a;

pub struct SegmentIo {
    device: Box<dyn Device>,
    buffer: AlignedBuffer,
}

impl SegmentIo {
    pub fn new(device: Box<dyn Device>) -> io::Result<Self> {
        let mut buffer = AlignedBuffer::new(BUFFER_BYTES as usize)?;
        // An embedded server's process may fork during a read.
        buffer.wipe_on_fork();
        Ok(Self { device, buffer })
    }

    /// Copies the spans out of the arena, and returns the checksum of each.
    pub fn gather(&mut self, arena: &Arena, spill: &Spill) -> io::Result<Vec<u32>> {
        let blocks = &mut self.buffer[..spill.length.next_multiple_of(DISK_BLOCK_BYTES) as usize];
        let (mut bytes, padding) = blocks.split_at_mut(spill.length as usize);
        padding.fill(0);
        arena.read(spill.extents.iter(), std::slice::from_mut(&mut bytes))?;
        let spans = spill.spans.iter().filter_map(|span| bytes.split_off_mut(..span.length as usize));
        Ok(spans.map(|span| checksum(span)).collect())
    }

    /// What was [gathered](Self::gather), in whole blocks.
    pub fn gathered(&self, spill: &Spill) -> &[u8] {
        &self.buffer[..spill.length.next_multiple_of(DISK_BLOCK_BYTES) as usize]
    }

    pub fn write_gathered(&mut self, layout: &dyn Layout, spill: &Spill) -> io::Result<()> {
        let blocks = &self.buffer[..spill.length.next_multiple_of(DISK_BLOCK_BYTES) as usize];
        self.device.write(&layout.path_of(spill.place.segment), layout.offset_of(spill.place.offset), blocks)
    }

    /// Only bytes that have passed their check reach the arena.
    pub fn load(&mut self, layout: &dyn Layout, arena: &Arena, reads: &[SpanRead]) -> io::Result<Option<Damage>> {
        self.read(layout, reads, &mut |read, span| {
            let wanted = &span[read.wanted.start as usize..read.wanted.end as usize];
            arena.write(read.extents.iter().cloned(), &[wanted], &AtomicBool::new(false))
        })
    }

    /// In the order of their places.
    pub fn read(&mut self, layout: &dyn Layout, reads: &[SpanRead], sink: &mut Sink<'_>) -> io::Result<Option<Damage>> {
        let mut damage = None;
        for batch in plan(reads) {
            match self.fetch(layout, &batch) {
                Ok(()) => self.deliver(layout, &batch, sink, &mut damage)?,
                Err(cause) if !is_damage(&cause) => return Err(cause),
                // Finds out which spans are to blame.
                Err(_) => {
                    for &read in batch.iter().flat_map(|run| &run.reads) {
                        let (alone, path) = ([Run::of(read)], layout.path_of(read.place.segment));
                        match self.fetch(layout, &alone) {
                            Ok(()) => self.deliver(layout, &alone, sink, &mut damage)?,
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
    fn fetch(&mut self, layout: &dyn Layout, batch: &[Run]) -> io::Result<()> {
        let mut rest = &mut self.buffer[..];
        let reads = batch.chunk_by(|a, b| a.segment == b.segment).map(|runs| {
            let parts = runs.iter().map(|run| {
                (
                    layout.offset_of(run.blocks.start),
                    rest.split_off_mut(..run.length()).expect("a batch fits the buffer"),
                )
            });
            (layout.path_of(runs[0].segment), parts.collect())
        });
        self.device.read(reads.collect())
    }

    fn deliver(
        &self,
        layout: &dyn Layout,
        batch: &[Run],
        sink: &mut Sink<'_>,
        damage: &mut Option<Damage>,
    ) -> io::Result<()> {
        let mut rest = &self.buffer[..];
        for run in batch {
            let blocks = rest.split_off(..run.length()).expect("a batch fits the buffer");
            for &read in &run.reads {
                let span = &blocks[(read.place.offset - run.blocks.start) as usize..][..read.slice.length as usize];
                if checksum(span) == read.checksum {
                    sink(read, span)?;
                } else {
                    let (path, offset) = (layout.path_of(run.segment), layout.offset_of(read.place.offset));
                    note_damage(damage, read, || format!("wrong checksum at byte {offset} of {path:?}"));
                }
            }
        }
        Ok(())
    }
}

pub fn clean(files: &dyn Files, layout: &dyn Layout, cleanup: &Cleanup) -> io::Result<()> {
    let path = layout.path_of(cleanup.segment);
    let Some(holes) = &cleanup.holes else { return files.remove(&path) };
    let file = files.open(&path, true)?;
    holes.iter().try_for_each(|hole| file.punch(layout.offset_of(hole.start), hole.end - hole.start))
}
