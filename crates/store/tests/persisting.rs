//! A writer waits for its bytes to be in a data folder on the ticket of its reservation.

use headrace_protocol::messages::Orders;
use headrace_protocol::{AllocationId, ErrorKind, Result, Slice, Ticket, error};
use headrace_store::{DiskSettings, Job, Store};

const WRITER: Ticket = Ticket { connection: 1, request: 1 };

fn persisting() -> (Store, AllocationId) {
    let disk = DiskSettings { folders: 1, budget: 1 << 30, eager_bytes: None, waste_bytes_min: Some(1 << 20) };
    let mut store = Store::new(8000, 512, Some(disk));
    store.assume(1);
    let allocation = store.reserve(WRITER, 200, &[2, 100]).unwrap().unwrap().allocation;
    store.persist(WRITER, WRITER).unwrap();
    (store, allocation)
}

fn write(store: &mut Store, outcome: Result<()>) {
    let Some(Job::Spill(spill)) = store.next_job(false) else { panic!("nothing is written") };
    let checksums = vec![0; spill.spans.len()];
    store.finish_spill(spill, outcome.map(|()| checksums));
}

#[test]
fn it_is_answered_once_the_bytes_are_written_and_still_has_its_reservation() {
    let (mut store, allocation) = persisting();
    assert_eq!(store.persist(WRITER, WRITER).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(store.drain_persisted(), []);
    write(&mut store, Ok(()));
    assert_eq!(store.drain_persisted(), [(WRITER, Ok(allocation))]);
    assert_eq!(store.refuse(WRITER), None);
    assert_eq!(store.release(WRITER), Some(allocation));
}

#[test]
fn it_hears_of_a_failed_write_and_its_space_is_freed_by_the_controller() {
    let ((mut store, allocation), failure) = (persisting(), error!(Unavailable, "it broke"));
    write(&mut store, Err(failure));
    assert!(matches!(store.drain_persisted()[..], [(WRITER, Err(_))]));
    let abort = store.disconnect(WRITER.connection);
    assert_eq!(abort, [allocation]);
    store.obey(&Orders { abort, ..Orders::default() });
    assert_eq!((store.usage().used, store.holdings_bytes()), (0, 0));
}

#[test]
fn one_that_has_timed_out_or_left_is_not_answered_again() {
    let (mut store, allocation) = persisting();
    assert_eq!(store.refuse(WRITER).unwrap().kind(), ErrorKind::Unavailable);
    write(&mut store, Ok(()));
    assert_eq!((store.drain_persisted(), store.release(WRITER)), (vec![], Some(allocation)));

    let (mut store, allocation) = persisting();
    assert_eq!(store.release(WRITER), Some(allocation));
    write(&mut store, Ok(()));
    assert_eq!(store.drain_persisted(), []);
}

/// The lengths of the holes that the next job punches.
fn punch(store: &mut Store) -> Vec<u64> {
    let Some(Job::Cleanup(cleanup)) = store.next_job(false) else { return Vec::new() };
    let lengths = cleanup.holes.iter().flatten().map(|hole| hole.end - hole.start).collect();
    store.finish_cleanup(cleanup, true);
    lengths
}

#[test]
fn small_holes_wait_until_their_file_is_quiet_or_a_writer_waits() {
    const CELL: u64 = 4096;
    let disk = DiskSettings { folders: 1, budget: 256 * CELL, eager_bytes: None, waste_bytes_min: Some(1 << 20) };
    let mut store = Store::new(256 * CELL, 512, Some(disk));
    store.assume(1);
    let allocation = store.reserve(WRITER, 64 * CELL, &[64, CELL]).unwrap().unwrap().allocation;
    store.persist(WRITER, WRITER).unwrap();
    write(&mut store, Ok(()));
    store.obey(&Orders { seal: vec![allocation], ..Orders::default() });
    let free = |store: &mut Store, first: u64, count: u64| {
        let free = [Slice::new(allocation, first * CELL..(first + count) * CELL)].into_iter().collect();
        store.obey(&Orders { free, ..Orders::default() });
    };

    for first in [0, 2] {
        free(&mut store, first, 1);
        store.revisit_disk();
        assert_eq!(punch(&mut store), []);
    }
    free(&mut store, 10, 8);
    assert_eq!(punch(&mut store), [8 * CELL]);
    (0..2).for_each(|_| store.revisit_disk());
    assert_eq!(punch(&mut store), [CELL; 2]);

    free(&mut store, 4, 1);
    assert!(store.reserve(Ticket { request: 2, ..WRITER }, 240 * CELL, &[240, CELL]).unwrap().is_none());
    store.revisit_disk();
    assert_eq!(punch(&mut store), [CELL]);
}
