use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags, SeekFrom};

use crate::copy::{self, Span};
use crate::fork::{self, PrivateFd, Uninherited};
use crate::huge_pages::{self, HugePages};
use crate::mapping::{HUGE_PAGE_BYTES, Mapping};
use crate::threads;
use crate::view::PrivateMappings;

const IO_STEP_BYTES: usize = 8 << 20;

/// The arena is faulted in, and given back to the system, in aligned blocks of this size.
pub const BLOCK_BYTES: u64 = 256 << 10;
const BLOCK: usize = BLOCK_BYTES as usize;
/// Unlike a result, what is put is seldom read at once, so less of it is worth a place in the caches.
const UNCACHED_WRITE_BYTES_MIN: usize = 4 << 20;

/// A storage unit's memory: a memfd that the unit and its local clients all map.
///
/// Other processes write to it, so no reference into it is ever formed; bytes are only copied in and out. Which ranges
/// a process may touch is settled by reservations and pins, which this type does not know about.
pub struct Arena {
    file: PrivateFd,
    mapping: Uninherited<Mapping>,
    /// For each block, whether it is believed to be in this process's page table.
    populated: Box<[AtomicBool]>,
    page_epoch: AtomicU64,
    huge_pages: HugePages,
    pub(crate) private_mappings: Arc<Mutex<PrivateMappings>>,
}

impl Arena {
    /// Takes no memory until it is written to.
    pub fn create(length: u64) -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = PrivateFd::open(|| Ok(fs::memfd_create("headrace-arena", flags)?))?;
        fs::ftruncate(&file, length.next_multiple_of(BLOCK_BYTES))?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Self::open(file)
    }

    pub fn open(file: PrivateFd) -> io::Result<Self> {
        // A file that can shrink would turn a copy into SIGBUS.
        if !fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the arena is not sealed against shrinking"));
        }
        let length = fs::fstat(&file)?.st_size as u64 / BLOCK_BYTES * BLOCK_BYTES;
        let mapping = fork::excluded(|| Mapping::shared(file.as_fd(), length as usize))?;
        let populated = (0..length / BLOCK_BYTES).map(|_| AtomicBool::new(false)).collect();
        Ok(Self {
            file,
            mapping: Uninherited::new(mapping),
            populated,
            page_epoch: AtomicU64::new(0),
            huge_pages: HugePages::default(),
            private_mappings: Arc::default(),
        })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(crate) fn len(&self) -> usize {
        self.mapping().len()
    }

    /// Copies `sources`, end to end, into `extents`. It stops short, and fails, once `cancel` is set.
    pub fn write<S: AsRef<[u8]>>(
        &self,
        extents: impl Iterator<Item = Range<u64>>,
        sources: &[S],
        cancel: &AtomicBool,
    ) -> io::Result<()> {
        let sources =
            sources.iter().map(S::as_ref).map(|bytes| Span { start: bytes.as_ptr().cast_mut(), length: bytes.len() });
        let targets = self.spans(extents)?;
        let plan = copy::plan(sources, targets.iter().copied()).ok_or_else(length_mismatch)?;
        self.make_huge_pages(&targets, threads::count_for(plan.length), cancel);
        let prepare = |step: &copy::Move| {
            self.populate(step.to, step.length);
            !cancel.load(Relaxed)
        };
        let whole = if plan.length < UNCACHED_WRITE_BYTES_MIN { plan.length } else { usize::MAX };
        // SAFETY: the sources are borrowed slices, and the targets are in the mapping, which no slice points into.
        unsafe { copy::run(&plan, whole, prepare) };
        if cancel.load(Relaxed) { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }

    /// Copies `extents`, end to end, into `targets`.
    pub fn read<T: AsMut<[u8]>>(&self, extents: impl Iterator<Item = Range<u64>>, targets: &mut [T]) -> io::Result<()> {
        self.read_part(extents, targets, 0)
    }

    /// As [`read`](Self::read), for part of a result of `whole` bytes.
    pub fn read_part<T: AsMut<[u8]>>(
        &self,
        extents: impl Iterator<Item = Range<u64>>,
        targets: &mut [T],
        whole: u64,
    ) -> io::Result<()> {
        let plan = self.plan_read(extents, targets)?;
        // SAFETY: the targets are exclusively borrowed slices, and the sources are in the mapping.
        unsafe { copy::run(&plan, whole as usize, |step| self.prepare_read(step)) };
        Ok(())
    }

    pub(crate) fn plan_read<T: AsMut<[u8]>>(
        &self,
        extents: impl Iterator<Item = Range<u64>>,
        targets: &mut [T],
    ) -> io::Result<copy::Plan> {
        let targets =
            targets.iter_mut().map(T::as_mut).map(|bytes| Span { start: bytes.as_mut_ptr(), length: bytes.len() });
        copy::plan(self.spans(extents)?.into_iter(), targets).ok_or_else(length_mismatch)
    }

    /// A read always goes on.
    pub(crate) fn prepare_read(&self, step: &copy::Move) -> bool {
        self.populate(step.from, step.length);
        true
    }

    /// The extents as vectors for the kernel to copy to or from, in steps. They are valid while the arena lives.
    ///
    /// A step gets its pages only when it is asked for. All at once would take so long that a peer gives up.
    pub fn io_vectors(
        &self,
        extents: impl Iterator<Item = Range<u64>>,
    ) -> io::Result<impl Iterator<Item = Vec<libc::iovec>> + Send> {
        let address = |span: &Span| span.start.expose_provenance();
        let mut rest = VecDeque::from_iter(self.spans(extents)?.iter().map(|it| address(it)..address(it) + it.length));
        Ok(std::iter::from_fn(move || {
            let (mut step, mut room) = (Vec::new(), IO_STEP_BYTES);
            while let Some(next) = rest.front_mut().filter(|_| room > 0) {
                let (start, length) = (std::ptr::with_exposed_provenance_mut::<u8>(next.start), next.len().min(room));
                // The step may end within a huge page, which it would leave with small ones.
                let reach = (next.start + length).next_multiple_of(HUGE_PAGE_BYTES).min(next.end) - next.start;
                self.make_huge_pages(&[Span { start, length: reach }], 1, &AtomicBool::new(false));
                self.populate(start, length);
                step.push(libc::iovec { iov_base: start.cast(), iov_len: length });
                (next.start, room) = (next.start + length, room - length);
                if next.start == next.end {
                    rest.pop_front();
                }
            }
            (!step.is_empty()).then_some(step)
        }))
    }

    /// Gives a range its pages, so that its first writer need not wait for them. Contents are kept.
    pub fn fault_in(&self, range: Range<u64>) {
        self.mapping().populate(range.start as usize..range.end as usize);
    }

    /// Gives a range's pages back to the system. It reads as zeros afterwards.
    ///
    /// Part of a huge page [stays](Self::has_pages) while a socket or a device is using any other part.
    pub fn discard(&self, range: Range<u64>) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(fs::fallocate(&self.file, flags, range.start, range.end - range.start)?)
    }

    pub fn has_pages(&self, range: Range<u64>) -> bool {
        fs::seek(&self.file, SeekFrom::Data(range.start)).is_ok_and(|first| first < range.end)
    }

    /// Takes note of the unit's count of discards. After one, pages have to be entered in the page table again.
    pub fn observe_page_epoch(&self, epoch: u64) {
        if self.page_epoch.fetch_max(epoch, Relaxed) < epoch {
            self.populated.iter().for_each(|block| block.store(false, Relaxed));
        }
    }

    fn mapping(&self) -> &Mapping {
        self.mapping.get().expect("a forked child does not use its parent's arena")
    }

    fn spans(&self, extents: impl Iterator<Item = Range<u64>>) -> io::Result<Vec<Span>> {
        let mapping = self.mapping();
        let span = |Range { start, end }| {
            if start > end || end > mapping.len() as u64 {
                return Err(io::Error::other("an extent lies outside the arena"));
            }
            Ok(Span { start: mapping.start().wrapping_add(start as usize), length: (end - start) as usize })
        };
        extents.map(span).collect()
    }

    fn make_huge_pages(&self, spans: &[Span], threads: usize, cancel: &AtomicBool) {
        let mapping = self.mapping();
        let pages = spans.iter().flat_map(|span| {
            let offset = span.start.addr() - mapping.start().addr();
            huge_pages::within(offset..offset + span.length)
        });
        let has_none = |&page: &usize| {
            !self.populated[page / BLOCK].load(Relaxed) && !self.has_pages(page as u64..(page + HUGE_PAGE_BYTES) as u64)
        };
        self.huge_pages.make(mapping, &Vec::from_iter(pages.filter(has_none)), threads, cancel);
    }

    fn populate(&self, start: *const u8, length: usize) {
        let mapping = self.mapping();
        let offset = start.addr() - mapping.start().addr();
        for block in offset / BLOCK..(offset + length).div_ceil(BLOCK) {
            if !self.populated[block].load(Relaxed) {
                self.populated[block].store(true, Relaxed);
                mapping.populate(block * BLOCK..(block + 1) * BLOCK);
            }
        }
    }
}

fn length_mismatch() -> io::Error {
    io::Error::other("the extents do not match the length of the data")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_transfer_gets_its_pages_step_by_step() {
        let (step, arena) = (IO_STEP_BYTES as u64, Arena::create(8 * IO_STEP_BYTES as u64).unwrap());
        let resident = || fs::fstat(arena.file()).unwrap().st_blocks as u64 * 512;
        let mut steps = arena.io_vectors([5 * step..5 * step + 7, 0..3 * step].into_iter()).unwrap();
        let lengths = |step: Vec<libc::iovec>| Vec::from_iter(step.iter().map(|it| it.iov_len as u64));
        assert_eq!(lengths(steps.next().unwrap()), [7, step - 7]);
        assert!(resident() < 2 * step);
        assert_eq!(Vec::from_iter(steps.flat_map(lengths)), [step, step, 7]);
        assert!(resident() >= 3 * step);
    }

    fn second_mapping(arena: &Arena) -> Arena {
        Arena::open(PrivateFd::open(|| arena.file().try_clone_to_owned()).unwrap()).unwrap()
    }

    #[test]
    fn a_scattered_stream_comes_back_through_another_mapping() {
        const MIB: u64 = 1 << 20;
        let arena = Arena::create(32 * MIB).unwrap();
        let data: Vec<u8> = (0..12 * MIB + 3).map(|index| (index % 251) as u8).collect();
        let extents = [20 * MIB + 1..29 * MIB + 1, 7..10, MIB..4 * MIB];
        arena.write(extents.iter().cloned(), &[&data[..5], &[], &data[5..]], &false.into()).unwrap();

        let mut read = vec![0; data.len()];
        let mut targets: Vec<_> = read.chunks_mut(1_000_003).collect();
        second_mapping(&arena).read(extents.into_iter(), &mut targets).unwrap();
        assert!(read == data);
    }

    #[test]
    fn extents_that_do_not_fit_are_refused() {
        let arena = Arena::create(BLOCK_BYTES).unwrap();
        for extent in [BLOCK_BYTES - 1..BLOCK_BYTES + 1, 0..1, 0..3] {
            assert!(arena.write([extent].into_iter(), &[b"ab"], &false.into()).is_err());
        }
    }

    #[test]
    fn discarded_pages_leave_the_file() {
        let arena = Arena::create(4 * BLOCK_BYTES).unwrap();
        let resident = || fs::fstat(arena.file()).unwrap().st_blocks as u64 * 512;
        assert_eq!(resident(), 0);
        arena.write(std::iter::once(0..4 * BLOCK_BYTES), &[vec![1; 4 * BLOCK_BYTES as usize]], &false.into()).unwrap();
        arena.discard(0..3 * BLOCK_BYTES).unwrap();
        assert_eq!(resident(), BLOCK_BYTES);
    }
}
