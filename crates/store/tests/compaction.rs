//! What it costs a data folder to keep small, while cells are replaced at random.

use headrace_protocol::messages::Orders;
use headrace_protocol::{Slice, Ticket};
use headrace_store::{DiskSettings, Job, Store};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const WRITER: Ticket = Ticket { connection: 1, request: 1 };
const PUT_BYTES: u64 = 256 << 10;
const TURNOVERS: u64 = 4;

struct Folder {
    store: Store,
    moved_bytes: u64,
    /// With the copies of a move whose sources are still there.
    peak_bytes: u64,
}

impl Folder {
    fn new() -> Self {
        let disk = DiskSettings { folders: 1, budget: 1 << 40, eager_bytes: None, waste_bytes_min: Some(512 << 10) };
        let mut store = Store::new(4 * PUT_BYTES, 4096, Some(disk));
        store.assume(1);
        Self { store, moved_bytes: 0, peak_bytes: 0 }
    }

    fn put(&mut self, cell_bytes: u64) -> Vec<Slice> {
        let cells = PUT_BYTES / cell_bytes;
        let id = self.store.reserve(WRITER, cells * cell_bytes, &[cells, cell_bytes]).unwrap().unwrap().allocation;
        self.store.persist(WRITER, WRITER).unwrap();
        self.work();
        assert_eq!(self.store.drain_persisted(), [(WRITER, Ok(id))]);
        self.store.obey(&Orders { seal: vec![id], ..Orders::default() });
        (0..cells).map(|cell| Slice::new(id, cell * cell_bytes..(cell + 1) * cell_bytes)).collect()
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
                Job::Cleanup(cleanup) => self.store.finish_cleanup(cleanup, true),
                Job::Load(_) => panic!("nothing is read"),
            }
            self.peak_bytes = self.peak_bytes.max(self.store.usage().disk_used);
        }
    }
}

#[test]
fn it_copies_less_than_is_put_and_stays_below_twice_the_live_bytes() {
    for (cell_bytes, live_puts) in [(1024, 64), (3000, 256), (6000, 128)] {
        let (mut folder, mut dice) = (Folder::new(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        let mut live = Vec::from_iter((0..live_puts).flat_map(|_| folder.put(cell_bytes)));
        for _ in 0..TURNOVERS * live_puts {
            let new = folder.put(cell_bytes);
            let old = new.iter().map(|_| live.swap_remove(dice.next_u64() as usize % live.len()));
            folder.store.obey(&Orders { free: old.collect(), ..Orders::default() });
            folder.work();
            live.extend(new);
        }
        let live_bytes = (live.len() as u64 * cell_bytes) as f64;
        let (copies, peak) =
            (folder.moved_bytes as f64 / live_bytes / TURNOVERS as f64, folder.peak_bytes as f64 / live_bytes);
        assert!(copies < 1.0 && peak < 1.9, "cells of {cell_bytes}: {copies} copies of each byte, a peak of {peak}");
    }
}
