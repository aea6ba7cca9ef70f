//! Plays the disk's workers on a store, in any order, with an arena and files in which each byte says whose it is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use headrace_protocol::messages::{Damage, Orders};
use headrace_protocol::{ErrorKind, Extents, RangeSet, Slice, Slices, Ticket};
use headrace_store::{DISK_BLOCK_BYTES, DiskSettings, Job, Located, Reservation, SegmentId, Store};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const BUDGET: u64 = 8000;
const CONNECTIONS: u64 = 3;

/// An allocation and an offset in it.
type Byte = (u64, u64);

struct Unit {
    store: Store,
    arena: HashMap<u64, Byte>,
    files: BTreeMap<SegmentId, BTreeMap<u64, Byte>>,
    jobs: Vec<Job>,
    cells: Vec<Slice>,
    span_ends: BTreeSet<Byte>,
    /// With the lengths of their cells.
    writers: HashMap<Ticket, [u64; 2]>,
    readers: BTreeMap<Ticket, (Slice, Option<Extents>)>,
    last_request: u64,
    writes: u64,
}

impl Unit {
    fn new(disk_budget: u64, eager_bytes: Option<u64>) -> Self {
        let store = Store::new(
            BUDGET,
            512,
            Some(DiskSettings { folders: 2, budget: disk_budget, eager_bytes, waste_bytes_min: None }),
        );
        let (arena, files, jobs, cells, span_ends, writers, readers) = Default::default();
        Self { store, arena, files, jobs, cells, span_ends, writers, readers, last_request: 0, writes: 0 }
    }

    fn ticket(&mut self) -> Ticket {
        self.last_request += 1;
        Ticket { connection: 1, request: self.last_request }
    }

    fn put(&mut self, lengths: [u64; 2]) -> Ticket {
        let (ticket, [first, second]) = (self.ticket(), lengths);
        self.writers.insert(ticket, lengths);
        if let Some(reservation) = self.store.reserve(ticket, first + second, &[1, first, 1, second]).unwrap() {
            self.fill(ticket, reservation);
        }
        ticket
    }

    fn fill(&mut self, ticket: Ticket, Reservation { allocation, extents }: Reservation) {
        let [first, second] = self.writers.remove(&ticket).unwrap();
        self.arena.extend(extents.iter().flatten().zip((0..).map(|offset| (allocation, offset))));
        self.cells.extend([0..first, first..first + second].map(|range| Slice::new(allocation, range)));
        self.store.obey(&Orders { seal: vec![allocation], ..Orders::default() });
    }

    fn free(&mut self, index: usize) {
        self.store.obey(&Orders { free: Slices::from_iter([self.cells.remove(index)]), ..Orders::default() });
    }

    fn read(&mut self, cell: Slice) -> Ticket {
        let ticket = self.ticket();
        let ticket = Ticket { connection: ticket.request % CONNECTIONS, ..ticket };
        self.readers.insert(ticket, (cell, None));
        self.store.pin(ticket, Slices::from_iter([cell])).unwrap().into_iter().for_each(|it| self.answer(ticket, it));
        ticket
    }

    fn answer(&mut self, ticket: Ticket, located: Located) {
        let (cell, _) = self.readers.remove(&ticket).unwrap();
        match located {
            Located::Here(extents) => _ = self.readers.insert(ticket, (cell, Some(extents))),
            other => assert!(other == Located::Stale && !self.cells.contains(&cell), "{other:?}"),
        }
    }

    fn start_job(&mut self, prefers_loads: bool) -> bool {
        let may_have_job = self.store.may_have_job();
        let job = self.store.next_job(prefers_loads).map(|job| self.jobs.push(job));
        assert!(may_have_job || job.is_none());
        job.is_some()
    }

    fn finish_job(&mut self, index: usize, fails: bool) {
        match self.jobs.remove(index) {
            Job::Spill(spill) => {
                let bytes = spill.extents.iter().flatten().map(|byte| self.arena[&byte]);
                self.files.entry(spill.place.segment).or_default().extend((spill.place.offset..).zip(bytes));
                self.span_ends.extend(spill.spans.iter().map(|span| (span.allocation, span.range().end)));
                let checksums = if fails {
                    Err(headrace_protocol::error!(Unavailable, "it broke"))
                } else {
                    Ok(vec![0; spill.spans.len()])
                };
                self.store.finish_spill(spill, checksums);
                self.writes += 1;
            }
            Job::Load(load) => {
                let mut damage = None;
                for read in &load.reads {
                    for (byte, offset) in read.extents.iter().cloned().flatten().zip(read.wanted.clone()) {
                        match self.files.get(&read.place.segment).and_then(|it| it.get(&(read.place.offset + offset))) {
                            Some(&found) => _ = self.arena.insert(byte, found),
                            None => damage = Some(Damage::default()),
                        }
                    }
                }
                self.store.finish_load(load, Ok(damage));
            }
            Job::Move(_) => panic!("only a store with a data folder moves spans"),
            Job::Cleanup(cleanup) => {
                match (&cleanup.holes, self.files.get_mut(&cleanup.segment)) {
                    (Some(holes), Some(file)) => file.retain(|at, _| !holes.iter().any(|hole| hole.contains(at))),
                    _ => _ = self.files.remove(&cleanup.segment),
                }
                self.store.finish_cleanup(cleanup, true);
            }
        }
    }

    fn settle(&mut self) {
        self.store.grant_waiting().into_iter().for_each(|(ticket, reservation)| self.fill(ticket, reservation));
        self.store.drain_loaded().into_iter().for_each(|(ticket, located)| self.answer(ticket, located.unwrap()));
        for (cell, extents) in self.readers.values().filter_map(|(cell, extents)| Some((cell, extents.as_ref()?))) {
            let read = extents.iter().flatten().map(|byte| self.arena[&byte]);
            assert!(read.eq(cell.range().map(|offset| (cell.allocation, offset))));
        }
        let usage = self.store.usage();
        assert!(usage.disk_used <= usage.disk_capacity);
    }

    /// Memory is in use only for live cells, readers and jobs. Asking where the cells are must change nothing.
    fn check_memory(&mut self) {
        let mut used = Vec::new();
        for cell in self.cells.clone() {
            self.find_in_memory(cell, &mut used);
        }
        used.extend(self.readers.values().flat_map(|(_, extents)| extents).flat_map(Extents::iter));
        for job in &self.jobs {
            match job {
                Job::Spill(spill) => used.extend(spill.extents.iter()),
                // It also holds what its reader wants from memory, which a job does not show.
                Job::Load(_) => return,
                Job::Cleanup(_) | Job::Move(_) => {}
            }
        }
        let mut union = RangeSet::default();
        for extent in used {
            union.subtract(&extent);
            union.insert(extent);
        }
        assert_eq!(self.store.usage().used, union.runs().map(|run| run.end - run.start).sum::<u64>());
    }

    /// A cell goes to disk, and is read ahead, in spans that end anywhere.
    fn find_in_memory(&mut self, cell: Slice, found: &mut Vec<Range<u64>>) {
        let ends = self.span_ends.range((cell.allocation, cell.offset + 1)..(cell.allocation, cell.range().end));
        let (ticket, mut start) = (Ticket { connection: CONNECTIONS, request: 0 }, cell.offset);
        for end in ends.map(|&(_, end)| end).chain([cell.range().end]) {
            let part = Slices::from_iter([Slice::new(cell.allocation, std::mem::replace(&mut start, end)..end)]);
            if let Some(Located::Here(extents)) = self.store.pin(ticket, part).unwrap() {
                found.extend(extents.iter());
            }
            self.store.release(ticket);
        }
    }

    fn disconnect_all(&mut self) {
        self.readers.clear();
        (0..CONNECTIONS).for_each(|connection| _ = self.store.disconnect(connection));
    }

    fn work_until_idle(&mut self) {
        self.settle();
        while !self.jobs.is_empty() || self.start_job(true) {
            self.finish_job(0, false);
            self.settle();
        }
        self.settle();
    }
}

#[test]
fn small_cells_go_to_disk_in_batches() {
    let mut unit = Unit::new(1 << 30, None);
    for _ in 0..2000 {
        unit.put([10, 10]);
        unit.work_until_idle();
    }
    let usage = unit.store.usage();
    assert_eq!((usage.spilled, usage.spilled_cells), (unit.writes * BUDGET / 4, unit.writes * BUDGET / 40));
    assert!(usage.used <= BUDGET * 3 / 4 && usage.used + usage.spilled == 40_000);
}

#[test]
fn only_large_cells_are_spilled_eagerly() {
    let mut unit = Unit::new(1 << 30, Some(100));
    unit.put([99, 100]);
    unit.work_until_idle();
    assert_eq!((unit.store.usage().used, unit.store.usage().spilled), (99, 100));
}

#[test]
fn what_was_read_ahead_needs_no_disk_and_yields_to_writers() {
    let mut unit = Unit::new(1 << 30, Some(1));
    unit.put([300, 400]);
    unit.work_until_idle();
    unit.store.obey(&Orders { read_ahead: Slices::from_iter([unit.cells[1]]), ..Orders::default() });
    unit.work_until_idle();
    let [cold, warm] = [0, 1].map(|index| unit.read(unit.cells[index]));
    assert!(unit.readers[&cold].1.is_none() && unit.readers[&warm].1.is_some());

    unit.disconnect_all();
    unit.put([BUDGET - 1, 1]);
    assert!(unit.writers.is_empty());
}

#[test]
fn with_memory_and_disk_full_writers_are_told_why_and_readers_are_served() {
    let mut unit = Unit::new(DISK_BLOCK_BYTES, None);
    while unit.writers.is_empty() {
        unit.put([500, 500]);
        unit.work_until_idle();
    }
    assert!(!unit.store.may_yet_make_room());
    let refusal = unit.store.refuse(*unit.writers.keys().next().unwrap()).unwrap();
    assert!(refusal.kind() == ErrorKind::StoreFull && refusal.to_string().contains("disk budget of 4.0 KiB"));
    let reader = unit.read(unit.cells[0]);
    assert!(unit.readers[&reader].1.is_none());
    unit.work_until_idle();
    assert!(unit.readers[&reader].1.is_some());
}

#[test]
fn memory_that_is_still_being_filled_will_become_room() {
    let mut unit = Unit::new(1 << 30, None);
    let slow = unit.ticket();
    assert!(unit.store.reserve(slow, BUDGET, &[1, BUDGET]).unwrap().is_some());
    unit.put([1, 1]);
    assert!(!unit.store.is_making_room() && unit.store.may_yet_make_room());
    unit.store.release(slow);
    assert!(!unit.store.may_yet_make_room());
}

#[test]
fn a_large_writer_is_not_overtaken_while_the_disk_makes_room_for_it() {
    let mut unit = Unit::new(1 << 30, None);
    unit.put([2000, 2000]);
    let [large, small] = [[3000, 3000], [1, 1]].map(|lengths| unit.put(lengths));
    assert!(unit.writers.contains_key(&large) && unit.writers.contains_key(&small));
    unit.work_until_idle();
    assert!(unit.writers.is_empty());
}

#[test]
fn a_folder_that_hangs_leaves_workers_to_the_other() {
    let mut unit = Unit::new(1 << 30, Some(1));
    let mut hung = 0;
    for _ in 0..20 {
        unit.put([100, 100]);
        assert!(unit.start_job(false));
        match unit.jobs.last() {
            Some(Job::Spill(spill)) if spill.place.segment.folder == 0 => hung += 1,
            _ => unit.finish_job(hung, false),
        }
    }
    assert_eq!(hung, 2);
}

#[test]
fn a_paused_reader_lets_the_rest_of_its_put_be_spilled() {
    let mut unit = Unit::new(1 << 30, None);
    unit.put([BUDGET - 10, 10]);
    unit.read(unit.cells[1]);
    unit.put([BUDGET - 11, 1]);
    unit.work_until_idle();
    assert!(unit.writers.is_empty());
}

#[test]
fn a_write_that_hangs_holds_only_what_it_writes() {
    let mut unit = Unit::new(1 << 30, Some(1000));
    unit.put([1000, 500]);
    assert!(unit.start_job(false));
    unit.free(1);
    assert_eq!(unit.store.usage().used, 1000);
}

#[test]
fn a_reservation_has_to_tell_its_cells() {
    let refusal = Unit::new(1 << 30, None).store.reserve(Ticket { connection: 1, request: 1 }, 10, &[]).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..Default::default() })]

    #[test]
    fn no_byte_is_lost_mixed_up_or_leaked(
        steps in prop::collection::vec((0..14, 1..2500u64, 1..40u64, any::<Index>()), 0..150),
        disk_blocks in prop_oneof![Just(3u64), Just(1 << 20)],
        eager_bytes in prop::option::of(Just(1000)),
    ) {
        let mut unit = Unit::new(disk_blocks * DISK_BLOCK_BYTES, eager_bytes);
        for (action, large, small, index) in steps {
            match action {
                0..=2 => _ = unit.put([large, small]),
                3 if !unit.cells.is_empty() => unit.free(index.index(unit.cells.len())),
                4 | 5 if !unit.cells.is_empty() => _ = unit.read(*index.get(&unit.cells)),
                6 if !unit.readers.is_empty() => {
                    let ticket = *unit.readers.keys().nth(index.index(unit.readers.len())).unwrap();
                    unit.readers.remove(&ticket);
                    unit.store.release(ticket);
                }
                7 if !unit.cells.is_empty() => {
                    let read_ahead = Slices::from_iter([*index.get(&unit.cells)]);
                    unit.store.obey(&Orders { read_ahead, ..Orders::default() });
                }
                8..=10 => _ = unit.start_job(small % 2 == 0),
                11 | 12 if !unit.jobs.is_empty() => unit.finish_job(index.index(unit.jobs.len()), small < 8),
                _ => unit.store.revisit_disk(),
            }
            unit.settle();
            unit.check_memory();
        }

        unit.cells.clone().into_iter().for_each(|cell| _ = unit.read(cell));
        unit.work_until_idle();
        prop_assert!(unit.readers.values().all(|(_, extents)| extents.is_some()));

        unit.disconnect_all();
        (0..unit.cells.len()).for_each(|_| unit.free(0));
        unit.work_until_idle();
        let usage = unit.store.usage();
        prop_assert_eq!((usage.used, usage.spilled, usage.spilled_cells, usage.disk_used), (0, 0, 0, 0));
        prop_assert!(unit.files.is_empty());
    }
}
