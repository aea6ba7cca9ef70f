//! What it costs a data folder to keep small, while cells are replaced at random.

use headrace_protocol::messages::Orders;
use headrace_protocol::{AllocationId, Slice, Ticket, error};
use headrace_store::{DiskSettings, Job, Store};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const WRITER: Ticket = Ticket { connection: 1, request: 1 };
const PUT_BYTES: u64 = 256 << 10;
const AMPLE_BYTES: u64 = 1 << 40;
const TURNOVERS: u64 = 4;

struct Folder {
    store: Store,
    live_bytes: u64,
    moved_bytes: u64,
    smallest_hole: u64,
    /// With the copies of a move whose sources are still there.
    peak_bytes: u64,
}

impl Folder {
    fn churned(budget: u64, cell_bytes: u64, live_puts: u64) -> Self {
        let disk = DiskSettings { folders: 1, budget, eager_bytes: None, waste_bytes_min: Some(512 << 10) };
        let mut store = Store::new(4 * PUT_BYTES, 4096, Some(disk));
        store.assume(1);
        let mut folder = Self { store, live_bytes: 0, moved_bytes: 0, smallest_hole: u64::MAX, peak_bytes: 0 };
        let mut dice = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut live = Vec::from_iter((0..live_puts).flat_map(|_| folder.put(cell_bytes)));
        for _ in 0..TURNOVERS * live_puts {
            let new = folder.put(cell_bytes);
            let old = new.iter().map(|_| live.swap_remove(dice.next_u64() as usize % live.len()));
            folder.store.obey(&Orders { free: old.collect(), ..Orders::default() });
            folder.store.revisit_disk();
            folder.work();
            live.extend(new);
        }
        Self { live_bytes: live.len() as u64 * cell_bytes, ..folder }
    }

    fn over_live(&self, bytes: u64) -> f64 {
        bytes as f64 / self.live_bytes as f64
    }

    fn size(&self) -> f64 {
        self.over_live(self.store.usage().disk_used)
    }

    fn begin_put(&mut self, cell_bytes: u64) -> AllocationId {
        let cells = PUT_BYTES / cell_bytes;
        let id = self.store.reserve(WRITER, cells * cell_bytes, &[cells, cell_bytes]).unwrap().unwrap().allocation;
        self.store.persist(WRITER, WRITER).unwrap();
        id
    }

    fn put(&mut self, cell_bytes: u64) -> Vec<Slice> {
        let id = self.begin_put(cell_bytes);
        self.work();
        assert_eq!(self.store.drain_persisted(), [(WRITER, Ok(id))]);
        self.store.obey(&Orders { seal: vec![id], ..Orders::default() });
        (0..PUT_BYTES / cell_bytes).map(|cell| Slice::new(id, cell * cell_bytes..(cell + 1) * cell_bytes)).collect()
    }

    fn work(&mut self) {
        while let Some(job) = self.store.next_job(false) {
            match job {
                Job::Spill(spill) => {
                    let checksums = vec![0; spill.spans.len()];
                    self.store.finish_spill(spill, Ok(checksums));
                }
                Job::Move(job) => {
                    self.moved_bytes += job.reads.iter().map(|read| read.slice.length).sum::<u64>();
                    let copied = vec![true; job.reads.len()];
                    self.store.finish_move(job, Some(copied));
                }
                Job::Cleanup(cleanup) => {
                    let holes = cleanup.holes.iter().flatten().map(|hole| hole.end - hole.start);
                    self.smallest_hole = holes.fold(self.smallest_hole, u64::min);
                    self.store.finish_cleanup(cleanup, true);
                }
                Job::Load(_) => panic!("nothing is read"),
            }
            self.peak_bytes = self.peak_bytes.max(self.store.usage().disk_used);
        }
    }
}

#[test]
fn with_ample_room_it_copies_less_than_is_put_and_punches_no_small_hole() {
    for (cell_bytes, live_puts) in [(1024, 64), (3000, 256), (6000, 128)] {
        let folder = Folder::churned(AMPLE_BYTES, cell_bytes, live_puts);
        let (copies, peak) =
            (folder.over_live(folder.moved_bytes) / TURNOVERS as f64, folder.over_live(folder.peak_bytes));
        assert!(copies < 1.0 && peak < 1.9, "cells of {cell_bytes}: {copies} copies of each byte, a peak of {peak}");
        assert!(folder.smallest_hole >= 32 << 10);
    }
}

#[test]
fn less_waste_stays_where_room_is_scarce() {
    let folder = Folder::churned(128 * PUT_BYTES, 3000, 64);
    assert_eq!(folder.smallest_hole, 4096);
    assert!(folder.size() < 1.3, "{}", folder.size());
}

#[test]
fn a_write_that_meets_a_quota_has_the_waste_given_back() {
    let mut folder = Folder::churned(AMPLE_BYTES, 3000, 64);
    assert!(folder.size() > 1.3, "{}", folder.size());
    folder.begin_put(3000);
    let Some(Job::Spill(spill)) = folder.store.next_job(false) else { panic!("nothing is written") };
    folder.store.finish_spill(spill, Err(error!(StoreFull, "Disk quota exceeded")));
    folder.store.revisit_disk();
    folder.work();
    assert!(folder.size() < 1.1, "{}", folder.size());
}
