//! A writer waits for its bytes to be in a data folder on the ticket of its reservation.

use headrace_protocol::messages::Orders;
use headrace_protocol::{AllocationId, ErrorKind, Result, Ticket, error};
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
