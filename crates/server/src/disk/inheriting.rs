//! Carries out a unit's errands in its data folder: looking whose files are there, taking them over, and measuring the room.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use headrace_journal::{Flaw, SegmentIndex, UnitFolder};
use headrace_net::TICK;
use headrace_protocol::messages::{Inherit, Inherited, Report, View};
use headrace_protocol::{Result, size};
use headrace_store::{Estate, FoundSegment};
use tokio::sync::mpsc::UnboundedReceiver;

use super::data::DataTier;
use super::default_budget;
use crate::platform::{Platform, on_disk};
use crate::unit::{Errand, Unit};

/// Ends when it fails, or is told to.
pub async fn run(
    platform: &dyn Platform,
    unit: &Arc<Unit>,
    tier: &DataTier,
    mut errands: UnboundedReceiver<Errand>,
) -> Result<()> {
    let mut last_order = 0;
    loop {
        let Ok(errand) = tokio::time::timeout(TICK, errands.recv()).await else {
            follow_free_space(unit, tier);
            continue;
        };
        let is_estate = matches!(errand, Some(Errand::Inherit(_)));
        match errand {
            // Each loss of a unit has all others look, and many can be lost at once.
            Some(Errand::Look) if unit.has_to_look.swap(false, SeqCst) => {
                let units = persevere(platform, unit, || tier.folder.visible_units()).await?;
                unit.report(Report { view: Some(View { units }), ..Report::default() });
            }
            Some(Errand::Inherit(order)) if order.number > last_order => {
                last_order = order.number;
                match on_disk(platform, || tier.folder.check_indexes(&order.ancestors, order.deployment)).await {
                    Ok(()) => inherit(platform, unit, tier, &order).await?,
                    Err(failure) if tier.own.get().is_none() => return Err(failure),
                    Err(failure) => {
                        tracing::error!("cannot take over the files of a unit that is gone: {failure}");
                        unit.report(Report { declined: Some(order.number), ..Report::default() });
                    }
                }
            }
            Some(Errand::Look | Errand::Inherit(_)) => {}
            Some(Errand::Stop) | None => return Ok(()),
        }
        unit.estates_due.fetch_sub(usize::from(is_estate), SeqCst);
    }
}

/// A failure ends only a unit that is starting. One that is running has cells of its own to serve.
async fn persevere<T>(platform: &dyn Platform, unit: &Unit, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut has_warned = false;
    loop {
        match on_disk(platform, &mut attempt).await {
            Err(failure) if *unit.is_ready.borrow() && !unit.is_stopping() => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::error!("{failure}; trying again until it works");
                }
                tokio::time::sleep(TICK).await;
            }
            outcome => return outcome,
        }
    }
}

async fn inherit(platform: &dyn Platform, unit: &Unit, tier: &DataTier, order: &Inherit) -> Result<()> {
    if tier.own.get().is_none() {
        let own = on_disk(platform, || UnitFolder::create(&tier.folder, order.deployment, order.heir)).await?;
        tier.own.get_or_init(|| own);
        unit.change(|state| state.store.assume(order.heir));
    }
    let (mut numbers, new_number) = (Vec::new(), || unit.change(|state| state.store.new_segment_number()));
    let found = persevere(platform, unit, || {
        let indexes = tier.own().take_over(&order.ancestors, &mut numbers, new_number)?;
        let found = indexes.into_iter().map(|(number, SegmentIndex { length, batches, damage })| match damage {
            // What lies behind the damage would be taken for free space.
            Some(how) => Err(Flaw::Damage(how).of(&tier.own().segment(number))),
            None => Ok(FoundSegment { number, length, batches }),
        });
        found.collect()
    });
    let estate = Estate::new(found.await?, &order.live);
    let (missing, folder) = (estate.missing.clone(), &tier.folder.path);
    if let bytes @ 1.. = missing.iter().map(|slice| slice.length).sum() {
        tracing::error!("{} of cells are in no file of {folder:?}, and count as lost", size::display(bytes));
    }
    unit.change(|state| state.store.inherit(estate));
    follow_free_space(unit, tier);
    unit.report(Report { inherited: Some(Inherited { number: order.number, missing }), ..unit.heartbeat() });
    unit.catch_up().await;
    unit.is_ready.send_replace(true);
    Ok(())
}

/// A budget that was fixed at the start would outlast a disk that was full then.
fn follow_free_space(unit: &Unit, tier: &DataTier) {
    if let Some(Ok(free)) = tier.has_default_budget.then(|| tier.folder.files.free_bytes(&tier.folder.path)) {
        unit.change(|state| {
            state.store.set_disk_budget(default_budget(free.saturating_add(state.store.usage().disk_used)))
        });
    }
}
