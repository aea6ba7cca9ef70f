use std::collections::BTreeSet;

use headrace_protocol::messages::Orders;
use headrace_protocol::{ErrorKind, Extents, Slice, Slices, Ticket};
use headrace_store::{Located, Purpose, Store};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const CAPACITY: u64 = 100;

fn ticket(connection: u64, request: u64) -> Ticket {
    Ticket { connection, request }
}

fn slices(allocation: u64, offset: u64, length: u64) -> Slices {
    [Slice { allocation, offset, length }].into_iter().collect()
}

fn put(store: &mut Store, length: u64) -> Option<(u64, Extents)> {
    let writer = ticket(0, 0);
    let Some(reservation) = store.reserve(writer, length, &[]).unwrap() else {
        store.release(writer);
        return None;
    };
    store.obey(&Orders { seal: vec![reservation.allocation], ..Default::default() });
    Some((reservation.allocation, reservation.extents))
}

fn pin(store: &mut Store, ticket: Ticket, slices: Slices) -> Option<Extents> {
    match store.pin(ticket, slices).unwrap() {
        Some(Located::Here(extents)) => Some(extents),
        Some(Located::Stale) => None,
        other => panic!("{other:?} from a store without a disk"),
    }
}

fn free(store: &mut Store, free: Slices) {
    store.obey(&Orders { free, ..Default::default() });
}

#[test]
fn a_dead_writers_space_is_kept_until_the_controller_decides() {
    let mut store = Store::new(CAPACITY, 16, None);
    let [published, lost] =
        [1, 2].map(|request| store.reserve(ticket(1, request), 30, &[]).unwrap().unwrap().allocation);
    assert_eq!(store.disconnect(1), [published, lost]);
    assert_eq!(store.usage().used, 60);

    store.obey(&Orders { seal: vec![published], abort: vec![lost], ..Default::default() });
    assert_eq!(store.usage().used, 30);
    assert!(pin(&mut store, ticket(2, 1), slices(published, 0, 30)).is_some());
    assert!(pin(&mut store, ticket(2, 2), slices(lost, 0, 30)).is_none());
}

#[test]
fn an_aborted_reservation_is_not_reused_under_a_running_transfer() {
    let mut store = Store::new(CAPACITY, 16, None);
    let allocation = store.reserve(ticket(1, 1), 30, &[]).unwrap().unwrap().allocation;
    assert!(store.pin_reservation(ticket(2, 1), Slice::new(allocation, 10..31)).is_err());
    store.pin_reservation(ticket(2, 1), Slice::new(allocation, 0..30)).unwrap();
    let abort = store.disconnect(1);
    store.obey(&Orders { abort, ..Default::default() });
    assert_eq!(store.usage().used, 30);
    store.disconnect(2);
    assert_eq!(store.usage().used, 0);
}

#[test]
fn later_readers_do_not_delay_a_free() {
    let mut store = Store::new(CAPACITY, 16, None);
    let (allocation, _) = put(&mut store, 50).unwrap();
    pin(&mut store, ticket(1, 1), slices(allocation, 0, 50)).unwrap();
    free(&mut store, slices(allocation, 0, 40));
    pin(&mut store, ticket(1, 2), slices(allocation, 40, 10)).unwrap();
    assert_eq!(store.usage().used, 50);
    store.release(ticket(1, 1));
    assert_eq!(store.usage().used, 10);
}

#[test]
fn a_reader_holds_only_the_part_of_a_put_that_it_reads() {
    let mut store = Store::new(CAPACITY, 16, None);
    let (allocation, _) = put(&mut store, CAPACITY).unwrap();
    pin(&mut store, ticket(1, 1), slices(allocation, 40, 10)).unwrap();
    free(&mut store, slices(allocation, 0, CAPACITY));
    assert!(put(&mut store, CAPACITY - 10).is_some());
    assert!(put(&mut store, 1).is_none());
}

/// Work that grew with readers times cells would not end.
#[test]
fn many_readers_and_many_scattered_slices_are_held_exactly() {
    const CELLS: u64 = 30_000;
    let mut store = Store::new(3 * CELLS, 16, None);
    let (allocation, _) = put(&mut store, 3 * CELLS).unwrap();
    let scattered =
        |first| (0..CELLS).map(move |turn| Slice { allocation, offset: turn * 7 % CELLS * 3 + first, length: 1 });
    pin(&mut store, ticket(1, 0), scattered(0).collect()).unwrap();
    for (request, (read, unread)) in (0..).zip(scattered(1).zip(scattered(2))) {
        pin(&mut store, ticket(2, request), Slices::from_iter([read])).unwrap();
        free(&mut store, Slices::from_iter([unread]));
    }
    free(&mut store, scattered(0).chain(scattered(1)).collect());
    assert_eq!(store.usage().used, 2 * CELLS);
    store.disconnect(2);
    assert_eq!(store.usage().used, CELLS);
    store.disconnect(1);
    assert_eq!(store.usage().used, 0);
}

#[test]
fn waiters_are_served_oldest_first_among_those_that_fit() {
    let mut store = Store::new(CAPACITY, 16, None);
    let (allocation, _) = put(&mut store, CAPACITY).unwrap();
    for (request, length) in [(1, 90), (2, 20), (3, 20)] {
        assert_eq!(store.reserve(ticket(1, request), length, &[]), Ok(None));
    }
    free(&mut store, slices(allocation, 0, 30));
    assert_eq!(store.grant_waiting().iter().map(|(ticket, _)| ticket.request).collect::<Vec<_>>(), [2]);
    assert_eq!(store.refuse(ticket(1, 1)).unwrap().kind(), ErrorKind::StoreFull);
    assert_eq!(store.refuse(ticket(1, 2)), None);
    assert_eq!(store.reserve(ticket(1, 4), CAPACITY + 1, &[]).unwrap_err().kind(), ErrorKind::StoreFull);
}

fn granted(store: &mut Store) -> Vec<u64> {
    store.grant_waiting().iter().map(|(ticket, _)| ticket.request).collect()
}

#[test]
fn room_is_kept_for_a_writer_that_goes_first_while_any_precedence_is_held() {
    let mut store = Store::new(CAPACITY, 16, None);
    let (allocation, _) = put(&mut store, CAPACITY).unwrap();
    assert_eq!(store.reserve(ticket(1, 1), 10, &[]), Ok(None));
    [2, 3].into_iter().for_each(|connection| store.give_precedence(ticket(connection, 0)).unwrap());
    assert_eq!(store.give_precedence(ticket(2, 0)).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(store.reserve_as(ticket(2, 2), 50, &[], Purpose::ExistingRows), Ok(None));

    free(&mut store, slices(allocation, 0, 30));
    assert_eq!(store.reserve(ticket(1, 3), 10, &[]), Ok(None));
    assert_eq!(granted(&mut store), []);
    free(&mut store, slices(allocation, 30, 70));
    assert_eq!(granted(&mut store), [2]);
    assert!(store.reserve_as(ticket(3, 4), 10, &[], Purpose::ExistingRows).unwrap().is_some());

    store.release(ticket(2, 0));
    assert_eq!(granted(&mut store), []);
    store.disconnect(3);
    assert_eq!(granted(&mut store), [1, 3]);
    assert!(put(&mut store, 10).is_some());
}

#[test]
fn a_writer_that_is_held_back_times_out_as_any_other() {
    let mut store = Store::new(CAPACITY, 16, None);
    store.give_precedence(ticket(2, 0)).unwrap();
    assert_eq!(store.reserve(ticket(1, 1), 10, &[]), Ok(None));
    assert_eq!(store.refuse(ticket(1, 1)).unwrap().kind(), ErrorKind::StoreFull);
    store.release(ticket(2, 0));
    assert_eq!((granted(&mut store), store.usage().waiting_writers, store.usage().used), (vec![], 0, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// Each byte is written with its allocation and offset, so a reader can tell whose it is.
    #[test]
    fn exactly_the_live_and_the_pinned_bytes_are_kept(
        steps in prop::collection::vec((0..4, 1..20u64, any::<Index>(), prop::collection::vec(any::<[Index; 3]>(), 0..4)), 0..200),
    ) {
        let mut store = Store::new(CAPACITY, 16, None);
        let mut arena = [(0, 0); CAPACITY as usize];
        let (mut cells, mut freed, mut pins) = (Vec::<Slice>::new(), Vec::new(), Vec::new());
        for (request, (action, length, index, parts)) in (1..).zip(steps) {
            match action {
                0 => if let Some((allocation, extents)) = put(&mut store, 2 * length) {
                    extents.iter().flatten().zip(0..).for_each(|(byte, offset)| arena[byte as usize] = (allocation, offset));
                    cells.extend([0, length].map(|offset| Slice { allocation, offset, length }));
                },
                1 if !cells.is_empty() => {
                    let cell = cells.swap_remove(index.index(cells.len()));
                    free(&mut store, [cell].into_iter().collect());
                    freed.push(cell);
                }
                2 if !cells.is_empty() => {
                    let parts = parts.iter().map(|[cell, from, to]| {
                        let cell = cell.get(&cells);
                        let [from, to] = [from, to].map(|it| cell.offset + it.index(cell.length as usize + 1) as u64);
                        Slice::new(cell.allocation, from.min(to)..from.max(to))
                    });
                    let wanted: Slices = parts.chain([*index.get(&cells)]).collect();
                    pins.push((request, wanted.clone(), pin(&mut store, ticket(1, request), wanted).unwrap()));
                }
                3 if !pins.is_empty() => _ = store.release(ticket(1, pins.swap_remove(index.index(pins.len())).0)),
                _ => {}
            }
            let bytes_of = |slice: Slice| slice.range().map(move |offset| (slice.allocation, offset));
            let mut kept = BTreeSet::from_iter(cells.iter().copied().flat_map(bytes_of));
            for (_, wanted, extents) in &pins {
                let read: Vec<_> = extents.iter().flatten().map(|byte| arena[byte as usize]).collect();
                prop_assert_eq!(&read, &wanted.iter().flat_map(bytes_of).collect::<Vec<_>>());
                kept.extend(read);
            }
            prop_assert_eq!(store.usage().used, kept.len() as u64);
        }
        for cell in freed {
            prop_assert_eq!(pin(&mut store, ticket(2, 0), [cell].into_iter().collect()), None);
        }
        store.disconnect(1);
        prop_assert_eq!(store.usage().used, cells.iter().map(|cell| cell.length).sum::<u64>());
    }
}
