//! Readers that ask for spilled cells and then never let go of them.

use headrace_protocol::limits::LOAD_BYTES_MAX;
use headrace_protocol::messages::Orders;
use headrace_protocol::{Slice, Slices, Ticket};
use headrace_store::{DiskSettings, Job, Located, Store};

const CELL: u64 = LOAD_BYTES_MAX;
const BUDGET: u64 = 16 * CELL;
const WRITER: Ticket = Ticket { connection: 0, request: 0 };
/// The first that was put.
const SPILLED: Slice = Slice { allocation: 1, offset: 0, length: CELL };

/// Returns the readers that were served.
fn work(store: &mut Store) -> Vec<Ticket> {
    while let Some(job) = store.next_job(true) {
        match job {
            Job::Spill(spill) => {
                let checksums = vec![0; spill.spans.len()];
                store.finish_spill(spill, Ok(checksums));
            }
            Job::Load(load) => store.finish_load(load, Ok(None)),
            Job::Cleanup(cleanup) => store.finish_cleanup(cleanup, true),
            Job::Move(_) => panic!("only a store with a data folder moves spans"),
        }
    }
    let answers = store.drain_loaded();
    assert!(answers.iter().all(|(_, answer)| matches!(answer, Ok(Located::Here(_)))));
    answers.into_iter().map(|(ticket, _)| ticket).collect()
}

fn put(store: &mut Store) -> bool {
    let reservation = store.reserve(WRITER, CELL, &[1, CELL]).unwrap();
    store.obey(&Orders { seal: reservation.iter().map(|it| it.allocation).collect(), ..Orders::default() });
    store.release(WRITER);
    work(store);
    reservation.is_some()
}

/// It has been given twice its memory, or as much as it takes.
fn filled_store(disk_budget: u64) -> Store {
    let mut store = Store::new(
        BUDGET,
        1 << 20,
        Some(DiskSettings { folders: 1, budget: disk_budget, eager_bytes: None, waste_bytes_min: None }),
    );
    (0..2 * BUDGET / CELL).for_each(|_| _ = put(&mut store));
    store
}

fn ask(store: &mut Store, connection: u64, requests: u64) {
    for request in 0..requests {
        assert_eq!(store.pin(Ticket { connection, request }, Slices::from_iter([SPILLED])), Ok(None));
    }
}

#[test]
fn one_with_many_requests_stops_neither_readers_nor_writers() {
    let mut store = filled_store(1 << 40);
    ask(&mut store, 1, 100);
    assert_eq!(work(&mut store).len(), 8);
    assert!(!store.may_have_job());
    ask(&mut store, 2, 1);
    assert_eq!(work(&mut store), [Ticket { connection: 2, request: 0 }]);
    assert!(put(&mut store));
}

#[test]
fn with_memory_and_disk_full_four_leave_room_for_another() {
    let mut store = filled_store(CELL);
    assert!(!put(&mut store));
    for connection in 1..=5 {
        ask(&mut store, connection, 100);
        assert!(work(&mut store).contains(&Ticket { connection, request: 0 }));
    }
}

#[test]
fn with_memory_and_disk_full_a_client_s_eight_connections_leave_room_for_another() {
    let mut store = filled_store(CELL);
    (1..=9).for_each(|connection| ask(&mut store, connection, 1));
    assert_eq!(work(&mut store).len(), 9);
}

#[test]
fn the_disk_makes_up_for_what_many_hold() {
    let mut store = filled_store(1 << 40);
    for connection in 1..=20 {
        ask(&mut store, connection, 1);
        assert_eq!(work(&mut store), [Ticket { connection, request: 0 }]);
    }
    assert!(put(&mut store));
}

#[test]
fn one_that_goes_on_gets_the_rest_in_order() {
    let mut store = filled_store(CELL);
    ask(&mut store, 1, 100);
    let mut served = work(&mut store);
    for index in 0..100 {
        store.release(served[index]);
        served.extend(work(&mut store));
    }
    assert!(served.iter().map(|ticket| ticket.request).eq(0..100));
}

#[test]
fn connections_take_turns() {
    let mut store = filled_store(1 << 40);
    (1..=3).for_each(|connection| ask(&mut store, connection, 2));
    assert!(work(&mut store).iter().map(|ticket| ticket.connection).eq([1, 2, 3, 1, 2, 3]));
}
