//! Decides what the disk does next, and takes in what it has done.

mod loading;
mod moving;
mod spilling;

pub use loading::{Load, SpanRead};
pub use moving::Move;
pub use spilling::{BATCH_BYTES_MAX, Spill};

use crate::Store;
use crate::disk::Cleanup;

/// Work for the disk. Each job has to be handed back, to the `finish_` method of its kind.
pub enum Job {
    Spill(Spill),
    Load(Load),
    Cleanup(Cleanup),
    Move(Move),
}

impl Store {
    /// Workers that differ in `prefers_loads` keep readers and writers from starving each other.
    pub fn next_job(&mut self, prefers_loads: bool) -> Option<Job> {
        let load = |store: &mut Self| store.next_load().map(Job::Load);
        let cleanup = |store: &mut Self| store.disk.as_mut()?.segments.next_cleanup().map(Job::Cleanup);
        let spill = |store: &mut Self| cleanup(store).or_else(|| store.next_spill().map(Job::Spill));
        let urgent =
            if prefers_loads { load(self).or_else(|| spill(self)) } else { spill(self).or_else(|| load(self)) };
        urgent.or_else(|| self.next_read_ahead().map(Job::Load)).or_else(|| self.next_move().map(Job::Move))
    }

    /// If not, there is surely none.
    pub fn may_have_job(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| {
            self.next_reader().is_some()
                || !disk.expected.is_empty()
                || disk.segments.has_cleanup()
                || self.wants_spill()
                || self.may_want_move()
        })
    }

    pub fn finish_cleanup(&mut self, cleanup: Cleanup, has_worked: bool) {
        self.disk_mut().segments.finish_cleanup(cleanup, has_worked);
        if let Some(durable) = self.durable_mut() {
            durable.is_move_futile = false;
            self.has_new_room = true;
        }
    }

    /// To be called now and then. Has folders whose last write failed tried again, and small holes punched if need be.
    pub fn revisit_disk(&mut self) {
        let waiting_bytes = self.waiting_bytes;
        let disk = self.disk_mut();
        disk.segments.revisit(disk.room(waiting_bytes));
        self.durable_mut().into_iter().for_each(|it| (it.has_move_failed, it.is_move_futile) = (false, false));
    }
}
