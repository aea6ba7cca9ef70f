//! A real store spills cells to real files, which the input then damages.
//!
//! A read must give the right bytes or report damage, and it may report only cells whose bytes on disk were touched.
#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{LazyLock, Mutex};

use headrace_journal::LocalFiles;
use headrace_memory::{Arena, BLOCK_BYTES};
use headrace_protocol::messages::Orders;
use headrace_protocol::{Slice, Slices, Ticket};
use headrace_store::{DISK_BLOCK_BYTES, DiskSettings, Job, Located, Store};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use xxhash_rust::xxh3::xxh3_64;

use self::segment::Layout;

#[path = "../../../crates/server/src/disk/segment.rs"]
#[allow(dead_code, reason = "only spilling is used here")]
mod segment;

const BUDGET: u64 = 1 << 20;
const SETTINGS: DiskSettings =
    DiskSettings { folders: 2, budget: 64 << 20, eager_bytes: Some(1), waste_bytes_min: None };

/// What is too slow to make for each input.
struct Tools {
    io: segment::SegmentIo,
    arena: Arena,
    folders: Vec<PathBuf>,
    /// Cells are cut from it.
    noise: Vec<u8>,
}

static TOOLS: LazyLock<Mutex<Tools>> = LazyLock::new(|| {
    let arena = Arena::create(Store::new(BUDGET, BLOCK_BYTES, Some(SETTINGS)).arena_bytes()).unwrap();
    let folders = ["a", "b"].map(|name| std::env::temp_dir().join("headrace-fuzz-segment").join(name)).into();
    let noise = (0..BUDGET / 4).flat_map(|word| xxh3_64(&word.to_le_bytes()).to_le_bytes()).collect();
    let io = segment::SegmentIo::new(Box::new(segment::DirectIo::new().unwrap())).unwrap();
    Mutex::new(Tools { io, arena, folders, noise })
});

/// Where part of a cell was written.
struct Written {
    span: Slice,
    path: PathBuf,
    offset: usize,
}

struct Unit<'a> {
    tools: &'a mut Tools,
    store: Store,
    cells: Vec<Slice>,
    written: Vec<Written>,
    last_request: u64,
}

impl Tools {
    fn bytes_of(&self, slice: Slice) -> &[u8] {
        &self.noise[(slice.allocation * 1009 + slice.offset) as usize..][..slice.length as usize]
    }
}

impl Unit<'_> {
    fn ticket(&mut self) -> Ticket {
        self.last_request += 1;
        Ticket { connection: 0, request: self.last_request }
    }

    fn put(&mut self, input: &mut Unstructured) -> Result<()> {
        let longest = *input.choose(&[16, 5000, 30_000, 300_000])?;
        let lengths = (0..input.int_in_range(1..=3)?).map(|_| input.int_in_range(1..=longest));
        let lengths = lengths.collect::<Result<Vec<u64>>>()?;
        let (ticket, runs) = (self.ticket(), lengths.iter().flat_map(|&length| [1, length]).collect::<Vec<_>>());
        let reservation = self.store.reserve(ticket, lengths.iter().sum(), &runs).unwrap().expect("all is spilled");
        let (allocation, mut end) = (reservation.allocation, 0);
        for length in lengths {
            self.cells.push(Slice::new(allocation, end..end + length));
            end += length;
        }
        let bytes = self.tools.bytes_of(Slice::new(allocation, 0..end));
        self.tools.arena.write(reservation.extents.iter(), &[bytes], &AtomicBool::new(false)).unwrap();
        self.store.obey(&Orders { seal: vec![allocation], ..Orders::default() });
        Ok(())
    }

    fn free(&mut self, input: &mut Unstructured) -> Result<()> {
        let cell = self.cells.swap_remove(input.choose_index(self.cells.len())?);
        self.store.obey(&Orders { free: Slices::from_iter([cell]), ..Orders::default() });
        Ok(())
    }

    fn damage(&mut self, input: &mut Unstructured) -> Result<()> {
        let [target, other] = [input.choose(&self.written)?, input.choose(&self.written)?];
        let Ok(mut file) = fs::read(&target.path) else { return Ok(()) };
        let at = (target.offset + input.int_in_range(0..=target.span.length + 64)? as usize).min(file.len());
        let foreign = match input.int_in_range(0..=5)? {
            0 => {
                fs::remove_file(&target.path).unwrap();
                return Ok(());
            }
            1 => {
                file.truncate(at);
                Vec::new()
            }
            2 => vec![0; DISK_BLOCK_BYTES as usize],
            3 => Vec::from_iter(file.get(at).map(|byte| byte ^ 1)),
            4 => self.tools.bytes_of(other.span).to_vec(),
            _ => input.arbitrary()?,
        };
        file.resize(file.len().max(at + foreign.len()), 0);
        file[at..][..foreign.len()].copy_from_slice(&foreign);
        fs::write(&target.path, file).unwrap();
        Ok(())
    }

    fn read(&mut self, input: &mut Unstructured) -> Result<()> {
        let mut wanted = Vec::new();
        for _ in 0..input.int_in_range(1..=6)? {
            let cell = *input.choose(&self.cells)?;
            let skipped = if input.ratio(1, 4)? { input.int_in_range(0..=cell.length - 1)? } else { 0 };
            wanted.push(Slice::new(cell.allocation, cell.offset + skipped..cell.range().end));
        }
        let ticket = self.ticket();
        let at_once = self.store.pin(ticket, wanted.iter().copied().collect()).unwrap();
        self.work();
        match at_once.unwrap_or_else(|| self.store.drain_loaded().remove(0).1.unwrap()) {
            Located::Here(extents) => {
                let mut found = [vec![0; extents.total_bytes() as usize]];
                self.tools.arena.read(extents.iter(), &mut found).unwrap();
                let right: Vec<_> = wanted.iter().map(|&slice| self.tools.bytes_of(slice)).collect();
                assert!(found[0] == right.concat(), "wrong bytes for {wanted:?}");
            }
            Located::Damaged(damage) => {
                assert!(damage.slices.iter().next().is_some() && !damage.cause.is_empty());
                damage.slices.iter().for_each(|slice| assert!(self.is_touched(slice), "{slice:?} is intact"));
            }
            other => panic!("{other:?} for {wanted:?}"),
        }
        self.store.release(ticket);
        Ok(())
    }

    /// A file is read in whole blocks, so one that ends within a span's last block counts.
    fn is_touched(&self, slice: Slice) -> bool {
        let overlaps = |span: Slice| span.offset < slice.range().end && slice.offset < span.range().end;
        let mut spans = self.written.iter().filter(|it| it.span.allocation == slice.allocation && overlaps(it.span));
        spans.any(|&Written { span, ref path, offset }| {
            let (file, end) = (fs::read(path).unwrap_or_default(), offset + span.length as usize);
            file.len() < end.next_multiple_of(DISK_BLOCK_BYTES as usize)
                || &file[offset..end] != self.tools.bytes_of(span)
        })
    }

    fn work(&mut self) {
        let Tools { io, arena, folders, .. } = self.tools;
        while let Some(job) = self.store.next_job(true) {
            match job {
                Job::Spill(spill) => {
                    let path = folders.path_of(spill.place.segment);
                    let mut offset = spill.place.offset as usize;
                    for &span in &spill.spans {
                        self.written.push(Written { span, path: path.clone(), offset });
                        offset += span.length as usize;
                    }
                    let checksums = io.gather(arena, &spill).unwrap();
                    io.write_gathered(folders, &spill).unwrap();
                    self.store.finish_spill(spill, Ok(checksums));
                }
                Job::Load(load) => {
                    let damage = io.load(folders, arena, &load.reads).unwrap();
                    self.store.finish_load(load, Ok(damage));
                }
                Job::Cleanup(cleanup) => {
                    let has_worked = segment::clean(&LocalFiles, folders, &cleanup).is_ok();
                    self.store.finish_cleanup(cleanup, has_worked);
                }
                Job::Move(_) => unreachable!("it has no data folder"),
            }
        }
    }
}

fuzz_target!(|bytes: &[u8]| {
    let (tools, input) = (&mut *TOOLS.lock().unwrap(), &mut Unstructured::new(bytes));
    for folder in &tools.folders {
        _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder).unwrap();
    }
    let store = Store::new(BUDGET, BLOCK_BYTES, Some(SETTINGS));
    let mut unit = Unit { tools, store, cells: Vec::new(), written: Vec::new(), last_request: 0 };
    for _ in 0..32 {
        let Ok(step) = input.bytes(1) else { break };
        // A step fails only if there is nothing to choose from yet.
        _ = match step[0] % 8 {
            0 | 1 => unit.put(input),
            2 => unit.free(input),
            3 | 4 => unit.damage(input),
            _ => unit.read(input),
        };
        unit.work();
    }
});
