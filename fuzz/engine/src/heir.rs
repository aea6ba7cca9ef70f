//! A real store that inherits segments, with a disk on which everything works.

use headrace_protocol::messages::Orders;
use headrace_protocol::{Slice, Slices, Ticket};
use headrace_store::{DiskSettings, Estate, FoundSegment, Job, Located, Store};

const JOBS_MAX: usize = 10_000;
const READ_BYTES_MAX: u64 = 1 << 20;

pub struct Heir(pub Store);

impl Default for Heir {
    fn default() -> Self {
        let disk = DiskSettings { folders: 1, budget: 1 << 30, eager_bytes: None, waste_bytes_min: Some(0) };
        Self(Store::new(1 << 20, 4096, Some(disk)))
    }
}

impl Heir {
    /// Returns what is missing.
    pub fn inherit(&mut self, found: Vec<FoundSegment>, live: &Slices) -> Slices {
        let estate = Estate::new(found, live);
        let missing = estate.missing.clone();
        self.0.inherit(estate);
        self.work();
        missing
    }

    /// Of the slice's start, if it is long.
    pub fn read(&mut self, slice: Slice) -> Located {
        let (ticket, length) = (Ticket { connection: 0, request: 1 }, slice.length.min(READ_BYTES_MAX));
        let at_once = self.0.pin(ticket, Slices::from_iter([Slice { length, ..slice }])).unwrap();
        self.work();
        let located = at_once.unwrap_or_else(|| self.0.drain_loaded().remove(0).1.unwrap());
        self.0.release(ticket);
        located
    }

    pub fn free(&mut self, slice: Slice) {
        self.0.obey(&Orders { free: Slices::from_iter([slice]), ..Orders::default() });
        self.work();
    }

    fn work(&mut self) {
        for _ in 0..JOBS_MAX {
            match self.0.next_job(true) {
                None => return,
                Some(Job::Load(load)) => self.0.finish_load(load, Ok(None)),
                Some(Job::Cleanup(cleanup)) => self.0.finish_cleanup(cleanup, true),
                Some(Job::Move(job)) => {
                    let copied = vec![true; job.reads.len()];
                    self.0.finish_move(job, Some(copied));
                }
                Some(Job::Spill(_)) => unreachable!("nothing is put"),
            }
        }
        panic!("the disk's work has no end");
    }
}
