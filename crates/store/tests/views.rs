//! Pins for views.

use std::ops::Range;

use headrace_protocol::limits::VIEW_BYTES_MIN;
use headrace_protocol::messages::Orders;
use headrace_protocol::{Slice, Slices, Ticket};
use headrace_store::Store;

fn ticket(request: u64) -> Ticket {
    Ticket { connection: 1, request }
}

/// Returns the allocation.
fn put(store: &mut Store, length: u64) -> u64 {
    let allocation = store.reserve(ticket(0), length, &[]).unwrap().unwrap().allocation;
    store.obey(&Orders { seal: vec![allocation], ..Orders::default() });
    allocation
}

fn slices(allocation: u64, range: Range<u64>) -> Slices {
    Slices::from_iter([Slice::new(allocation, range)])
}

fn free(store: &mut Store, allocation: u64, range: Range<u64>) {
    store.obey(&Orders { free: slices(allocation, range), ..Orders::default() });
}

fn can_view(store: &mut Store, request: u64, slices: &Slices, alignment: u64) -> bool {
    store.pin_view(ticket(request), slices, alignment).unwrap().is_some()
}

#[test]
fn only_bytes_that_lie_end_to_end_and_aligned_are_viewed() {
    let mut store = Store::new(100, 4, None);
    let [first, _, third] = [10, 80, 10].map(|length| put(&mut store, length));
    [first, third].into_iter().for_each(|allocation| free(&mut store, allocation, 0..10));
    let scattered = put(&mut store, 20);
    assert!(!can_view(&mut store, 1, &slices(first, 0..10), 1));
    assert!(!can_view(&mut store, 1, &slices(scattered, 0..20), 1));
    assert!(!can_view(&mut store, 1, &slices(scattered, 1..9), 4));
    assert!(!can_view(&mut store, 1, &slices(scattered, 0..0), 1));
    assert!(can_view(&mut store, 1, &slices(scattered, 0..10), 2));
}

#[test]
fn a_unit_counts_as_empty_only_when_views_are_all_that_is_left() {
    let mut store = Store::new(100, 4, None);
    let allocation = put(&mut store, 30);
    assert!((1..=2).all(|request| can_view(&mut store, request, &slices(allocation, 0..20), 1)));
    store.pin(ticket(3), slices(allocation, 0..5)).unwrap();
    assert_eq!(store.usage().held_bytes(), 30);
    free(&mut store, allocation, 0..15);
    assert_eq!(store.usage().held_bytes(), 30);
    store.release(ticket(3));
    assert_eq!(store.usage().held_bytes(), 15);
    free(&mut store, allocation, 15..30);
    assert_eq!((store.usage().held_bytes(), store.usage().used), (0, 20));
    store.disconnect(1);
    assert_eq!((store.usage().left_to_views, store.usage().used), (0, 0));
}

#[test]
fn a_large_allocation_is_aligned_however_much_memory_is_warm() {
    let (block, large) = (VIEW_BYTES_MIN, 8 * VIEW_BYTES_MIN + 3);
    for odd in [3, block / 2 + 1, block - 4097, block - 1] {
        for warm_blocks in 0..10 {
            let mut store = Store::new(32 * block, block, None);
            put(&mut store, odd);
            (0..warm_blocks).for_each(|_| _ = store.warm_up(block));
            let allocation = put(&mut store, large);
            assert!(can_view(&mut store, 1, &slices(allocation, 0..large / 2), 64), "{odd}, {warm_blocks}");
        }
    }
}

#[test]
fn large_allocations_are_aligned_and_still_get_every_byte() {
    for odd in [1, 63, 65, 4097] {
        let (large, mut store) = (VIEW_BYTES_MIN + 3, Store::new(3 * (VIEW_BYTES_MIN + 3) + odd, 4096, None));
        put(&mut store, odd);
        let [first, second, _] = [large; 3].map(|length| put(&mut store, length));
        for allocation in [first, second] {
            assert!(can_view(&mut store, 1, &slices(allocation, 0..large), 64));
            store.release(ticket(1));
        }
        assert_eq!(store.usage().used, store.arena_bytes());
    }
}
