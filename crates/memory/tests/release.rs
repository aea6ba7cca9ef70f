//! The release queue against a device that reads each buffer only when a fence after it fires.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use headrace_memory::{Fence, ReleaseLimits, ReleaseQueue, Tally};

const NONE: u64 = u64::MAX;
const GIB: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Broken,
    Interrupted,
}

#[derive(Default)]
struct Device {
    /// For each copy, whether its buffer has been released.
    released: RefCell<Vec<bool>>,
    copies_done: Cell<usize>,
    fences: Cell<usize>,
    waits: Cell<usize>,
    /// The next fence gives this when it is first asked.
    fault: Cell<Option<Fault>>,
    cannot_record: Cell<bool>,
}

impl Device {
    fn run_until(&self, copies: usize) {
        for copy in self.copies_done.get()..copies {
            assert!(!self.released.borrow()[copy], "buffer {copy} was released before the device read it");
            self.copies_done.set(copy + 1);
        }
    }

    fn released(&self) -> Vec<usize> {
        self.released.borrow().iter().enumerate().filter_map(|(copy, &is)| is.then_some(copy)).collect()
    }
}

struct Buffer(Rc<Device>, usize);

impl Drop for Buffer {
    fn drop(&mut self) {
        self.0.released.borrow_mut()[self.1] = true;
    }
}

struct Mark {
    device: Rc<Device>,
    copies: usize,
    fault: Cell<Option<Fault>>,
}

impl Fence for Mark {
    type Stream = Rc<Device>;
    type Error = Fault;

    fn record(device: &Rc<Device>) -> Result<Self, Fault> {
        if device.cannot_record.get() {
            return Err(Fault::Broken);
        }
        device.fences.set(device.fences.get() + 1);
        Ok(Self {
            device: Rc::clone(device),
            copies: device.released.borrow().len(),
            fault: device.fault.take().into(),
        })
    }

    fn has_fired(&self) -> Result<bool, Fault> {
        self.fault.take().map_or(Ok(self.device.copies_done.get() >= self.copies), Err)
    }

    fn wait(&self) -> Result<(), Fault> {
        self.has_fired()?;
        self.device.waits.set(self.device.waits.get() + 1);
        self.device.run_until(self.copies);
        Ok(())
    }

    fn is_interruption(fault: &Fault) -> bool {
        *fault == Fault::Interrupted
    }
}

type Queue = ReleaseQueue<Buffer, Mark>;

fn open(flush_buffers: u64, flush_bytes: u64, held_bytes_max: u64) -> (Rc<Device>, Queue) {
    let device = Rc::<Device>::default();
    (Rc::clone(&device), Queue::new(device, ReleaseLimits { flush_buffers, flush_bytes, held_bytes_max }))
}

fn copy(device: &Rc<Device>, queue: &mut Queue, bytes: u64) -> Result<(), Fault> {
    let number = device.released.borrow().len();
    device.released.borrow_mut().push(false);
    queue.push(Buffer(Rc::clone(device), number), bytes)
}

#[test]
fn a_batch_is_fenced_on_reaching_either_default_limit() {
    let ReleaseLimits { flush_buffers, flush_bytes, held_bytes_max } = ReleaseLimits::default();
    for (bytes, count) in [(1, 64), (16 << 20, 4), ((64 << 20) - 1, 2)] {
        let (device, mut queue) = open(flush_buffers, flush_bytes, held_bytes_max);
        for _ in 0..count {
            assert_eq!(device.fences.get(), 0);
            copy(&device, &mut queue, bytes).unwrap();
        }
        assert_eq!(device.fences.get(), 1);
        // An empty batch needs no fence.
        queue.flush().unwrap();
        assert_eq!((device.fences.get(), device.waits.get(), device.released()), (1, 0, vec![]));
    }
}

#[test]
fn finished_batches_are_released_without_a_wait() {
    let (device, mut queue) = open(2, NONE, NONE);
    (0..6).for_each(|_| copy(&device, &mut queue, 10).unwrap());
    device.run_until(5);
    queue.release_finished().unwrap();
    assert_eq!((device.released(), queue.held_bytes(), device.waits.get()), (vec![0, 1, 2, 3], 20, 0));
}

#[test]
fn lengths_past_four_gibibytes_count_in_full() {
    let (device, mut queue) = open(NONE, 8 * GIB, NONE);
    copy(&device, &mut queue, 5 * GIB).unwrap();
    assert_eq!((queue.held_bytes(), device.fences.get()), (5 * GIB, 0));
    copy(&device, &mut queue, 3 * GIB).unwrap();
    assert_eq!((queue.held_bytes(), device.fences.get()), (8 * GIB, 1));
}

#[test]
fn a_buffer_larger_than_the_cap_is_waited_for() {
    let (device, mut queue) = open(NONE, NONE, GIB);
    copy(&device, &mut queue, 5 * GIB).unwrap();
    assert_eq!((queue.held_bytes(), device.released()), (0, vec![0]));
}

#[test]
fn counters_stop_at_their_maximum_and_come_down_again() {
    let (device, mut queue) = open(NONE, NONE, NONE);
    [u64::MAX - 1, 5, u64::MAX, 7].into_iter().for_each(|bytes| copy(&device, &mut queue, bytes).unwrap());
    assert_eq!((queue.held_bytes(), device.fences.get()), (u64::MAX, 2));
    device.run_until(3);
    queue.release_finished().unwrap();
    assert_eq!(queue.held_bytes(), 7);
    for _ in 0..2 {
        device.fault.set(Some(Fault::Broken));
        assert_eq!(copy(&device, &mut queue, u64::MAX), Err(Fault::Broken));
    }
    assert_eq!((queue.set_aside(), queue.held_bytes()), (Tally { buffers: 3, bytes: u64::MAX }, 0));
}

#[test]
fn a_batch_whose_fence_failed_is_never_released() {
    let (device, mut queue) = open(NONE, NONE, NONE);
    copy(&device, &mut queue, 3).unwrap();
    device.fault.set(Some(Fault::Broken));
    queue.flush().unwrap();
    assert_eq!(copy(&device, &mut queue, 4), Err(Fault::Broken));
    assert_eq!(queue.set_aside(), Tally { buffers: 1, bytes: 3 });
    drop(queue);
    assert_eq!(device.released(), [1]);
}

#[test]
fn an_interrupted_wait_can_be_made_again() {
    let (device, mut queue) = open(NONE, NONE, NONE);
    copy(&device, &mut queue, 1).unwrap();
    device.fault.set(Some(Fault::Interrupted));
    assert_eq!((queue.drain(), device.released()), (Err(Fault::Interrupted), vec![]));
    assert_eq!((queue.drain(), device.released()), (Ok(()), vec![0]));
}

#[test]
fn buffers_that_cannot_be_fenced_outlive_the_queue() {
    let (device, mut queue) = open(2, NONE, NONE);
    (0..3).for_each(|_| copy(&device, &mut queue, 1).unwrap());
    device.cannot_record.set(true);
    assert_eq!(copy(&device, &mut queue, 1), Err(Fault::Broken));
    drop(queue);
    assert_eq!(device.released(), [0, 1]);
}

#[test]
fn under_random_use_the_cap_holds_and_a_drop_drains() {
    for mut seed in 1..200u64 {
        let mut below = |bound: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % bound
        };
        let cap = below(300);
        let (device, mut queue) = open(1 + below(8), 1 + below(200), cap);
        let mut lengths = Vec::new();
        for _ in 0..100 {
            lengths.push(below(100));
            copy(&device, &mut queue, lengths[lengths.len() - 1]).unwrap();
            let held = lengths.iter().sum::<u64>() - device.released().iter().map(|&copy| lengths[copy]).sum::<u64>();
            assert!(held == queue.held_bytes() && held <= cap);
            device.run_until(below(lengths.len() as u64 + 1) as usize);
        }
        drop(queue);
        assert_eq!((device.copies_done.get(), device.released().len()), (100, 100));
    }
}
