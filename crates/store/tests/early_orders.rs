//! Orders that come before their allocation is filled. No sound controller gives them, but they must not stop a unit.

use headrace_protocol::messages::Orders;
use headrace_protocol::{Slice, Slices, Ticket};
use headrace_store::{DiskSettings, Job, Store};

const WRITER: Ticket = Ticket { connection: 1, request: 1 };
const TRANSFER: Ticket = Ticket { connection: 2, request: 1 };

/// What is spilled of an allocation of two cells, if the orders come while it is being written.
fn spilled_after(orders: impl FnOnce(u64) -> Orders) -> Vec<Slice> {
    let mut store = Store::new(
        8000,
        512,
        Some(DiskSettings { folders: 1, budget: 1 << 20, eager_bytes: Some(1), waste_bytes_min: None }),
    );
    let allocation = store.reserve(WRITER, 200, &[2, 100]).unwrap().unwrap().allocation;
    store.pin_reservation(TRANSFER, Slice::new(allocation, 0..200)).unwrap();
    store.obey(&orders(allocation));
    store.note_filled(WRITER);
    store.release(TRANSFER);
    match store.next_job(false) {
        Some(Job::Spill(spill)) => spill.spans,
        _ => Vec::new(),
    }
}

#[test]
fn nothing_is_spilled_of_an_allocation_that_was_aborted() {
    assert_eq!(spilled_after(|allocation| Orders { abort: vec![allocation], ..Orders::default() }), []);
}

#[test]
fn a_cell_that_was_freed_is_not_spilled() {
    let free = |allocation| Orders { free: Slices::from_iter([Slice::new(allocation, 0..100)]), ..Orders::default() };
    assert_eq!(spilled_after(free), [Slice::new(1, 100..200)]);
}
