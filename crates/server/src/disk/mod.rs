//! The disk tier: workers that carry out the store's jobs on segment files.

mod data;
mod inheriting;
pub mod segment;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use headrace_journal::{Folder, failure_of, is_out_of_room};
use headrace_protocol::{Error, Result, error};
use headrace_store::{Cleanup, DISK_BLOCK_BYTES, Job, Spill};
use tokio::sync::mpsc::UnboundedSender;

use self::data::DataTier;
use self::segment::{Layout, SegmentIo};
use crate::platform::{Platform, on_disk};
use crate::spill_folders::Folders;
use crate::unit::Unit;

/// The default budget leaves one part in this many of the room to others.
const SPARED_SHARE: u64 = 10;

pub fn default_budget(room: u64) -> u64 {
    (room - room / SPARED_SHARE).max(DISK_BLOCK_BYTES)
}

pub enum Tier {
    /// They are removed when the last worker ends.
    Spill(Folders),
    Data(DataTier),
}

impl Tier {
    pub fn data(folder: Folder, has_default_budget: bool) -> Self {
        Self::Data(DataTier { folder, own: Default::default(), has_default_budget, tails: Default::default() })
    }

    fn layout(&self) -> &dyn Layout {
        match self {
            Self::Spill(folders) => folders.paths(),
            Self::Data(tier) => tier,
        }
    }

    /// Each has a buffer, and waits for its own I/O, so several keep a disk busy while they checksum and copy.
    fn worker_count(&self) -> usize {
        match self {
            Self::Spill(folders) => (2 + 2 * folders.paths().len()).min(8),
            Self::Data(_) => 6,
        }
    }
}

/// Dismisses the workers when dropped.
pub struct Workers(Arc<Unit>);

impl Workers {
    /// `failures` gets what the unit cannot go on after.
    pub fn start(
        platform: &Arc<dyn Platform>,
        unit: &Arc<Unit>,
        tier: Tier,
        failures: UnboundedSender<Error>,
    ) -> Result<Self> {
        let (tier, workers) = (Arc::new(tier), Self(Arc::clone(unit)));
        let share = || (Arc::clone(platform), Arc::clone(unit), Arc::clone(&tier));
        for index in 0..tier.worker_count() {
            let io = platform.device().and_then(SegmentIo::new);
            let io = io.map_err(|cause| error!(Unavailable, "cannot start disk I/O: {cause}"))?;
            let (shared, unit, tier) = share();
            platform.spawn(
                "headrace-disk",
                Box::pin(async move { work(&*shared, &unit, &tier, io, index % 2 == 0).await }),
            )?;
        }
        if let Tier::Data(_) = *tier {
            let ((shared, unit, tier), errands) = (share(), unit.open_errands());
            let inheriting = async move {
                let Tier::Data(tier) = &*tier else { return };
                _ = inheriting::run(&*shared, &unit, tier, errands).await.map_err(|failure| failures.send(failure));
            };
            platform.spawn("headrace-heir", Box::pin(inheriting))?;
        }
        Ok(workers)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.dismiss_workers();
    }
}

async fn work(platform: &dyn Platform, unit: &Unit, tier: &Tier, mut io: SegmentIo, prefers_loads: bool) {
    while let Some(job) = unit.await_job(prefers_loads).await {
        match (job, tier) {
            (Job::Spill(spill), _) => {
                let checksums = on_disk(platform, || write(unit, tier, &mut io, &spill)).await;
                let failure = checksums.as_ref().err().cloned();
                if unit.change(|state| state.store.finish_spill(spill, checksums)) {
                    match (failure, tier) {
                        (Some(failure), Tier::Spill(_)) => tracing::warn!("{failure}; the cells stay in memory"),
                        (Some(failure), Tier::Data(_)) => tracing::warn!("{failure}"),
                        (None, _) => tracing::info!("writing to disk works again"),
                    }
                }
            }
            (Job::Load(load), _) => {
                let outcome =
                    on_disk(platform, || without_panic(|| io.load(tier.layout(), &unit.arena, &load.reads))).await;
                let outcome = outcome.map_err(|cause| error!(Unavailable, "cannot read spilled cells: {cause}"));
                unit.change(|state| state.store.finish_load(load, outcome));
            }
            (Job::Cleanup(cleanup), _) => {
                let has_worked = on_disk(platform, || clean(platform, tier, &cleanup)).await;
                unit.change(|state| state.store.finish_cleanup(cleanup, has_worked));
            }
            (Job::Move(job), Tier::Data(tier)) => {
                let copied = on_disk(platform, || without_panic(|| tier.carry_out(&mut io, &job))).await;
                let copied =
                    copied.inspect_err(|cause| tracing::debug!("cannot compact {:?}: {cause}", tier.own().path));
                unit.change(|state| state.store.finish_move(job, copied.ok()));
            }
            (Job::Move(_), Tier::Spill(_)) => unreachable!("only a store with a data folder moves spans"),
        }
    }
}

fn write(unit: &Unit, tier: &Tier, io: &mut SegmentIo, spill: &Spill) -> Result<Vec<u32>> {
    match tier {
        Tier::Spill(folders) => without_panic(|| {
            let checksums = io.gather(&unit.arena, spill)?;
            io.write_gathered(folders.paths(), spill).map(|()| checksums)
        })
        .map_err(|cause| {
            error!(Unavailable, "cannot spill to {:?}: {cause}", folders.paths()[spill.place.segment.folder])
        }),
        Tier::Data(tier) => without_panic(|| tier.write(io, &unit.arena, spill)).map_err(|cause| {
            let path = tier.path_of(spill.place.segment);
            match is_out_of_room(&cause) {
                // The writer may wait, and try again.
                true => failure_of("write", &path)(cause).with_amount(1),
                false => error!(Unavailable, "cannot write {path:?}: {cause}"),
            }
        }),
    }
}

/// Returns whether it has worked.
fn clean(platform: &dyn Platform, tier: &Tier, cleanup: &Cleanup) -> bool {
    let outcome = segment::clean(&*platform.files(), tier.layout(), cleanup);
    if cleanup.holes.is_none() {
        if let Tier::Data(tier) = tier {
            tier.tails.lock().unwrap().remove(&cleanup.segment.number);
        }
        // Holes that cannot be punched go with their file. Nothing makes up for a file that stays.
        if let Some(cause) = outcome.as_ref().err().filter(|cause| cause.kind() != io::ErrorKind::NotFound) {
            let path = tier.layout().path_of(cleanup.segment);
            tracing::warn!("cannot remove {path:?}: {cause}; it no longer counts as held");
        }
    }
    outcome.is_ok()
}

/// A job that was never handed back would keep its memory, and its client waiting.
fn without_panic<T>(job: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| Err(io::Error::other("an internal error")))
}
