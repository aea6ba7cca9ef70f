//! Carries out a unit's errands in its data folder: looking whose files are there, taking them over, and measuring the room.

use std::sync::Arc;

use headrace_journal::{SegmentIndex, UnitFolder};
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
        match errand {
            Some(Errand::Look) => {
                let units = on_disk(platform, || tier.folder.visible_units()).await?;
                unit.report(Report { view: Some(View { units }), ..Report::default() });
            }
            Some(Errand::Inherit(order)) if order.number > last_order => {
                last_order = order.number;
                let inherited = on_disk(platform, || inherit(unit, tier, &order)).await?;
                unit.report(Report { inherited: Some(inherited), ..unit.heartbeat() });
                unit.catch_up().await;
                unit.is_ready.send_replace(true);
            }
            Some(Errand::Inherit(_)) => {}
            Some(Errand::Stop) | None => return Ok(()),
        }
    }
}

fn inherit(unit: &Unit, tier: &DataTier, order: &Inherit) -> Result<Inherited> {
    // A unit that is running has cells of its own to serve, so it takes what it can.
    if tier.own.get().is_none() {
        tier.folder.check_indexes(&order.ancestors, order.deployment)?;
        let own = UnitFolder::create(&tier.folder, order.deployment, order.heir)?;
        tier.own.get_or_init(|| own);
        unit.change(|state| state.store.assume(order.heir));
    }
    let indexes = tier.own().take_over(&order.ancestors, || unit.change(|state| state.store.new_segment_number()))?;
    let found = indexes.into_iter().map(|(number, SegmentIndex { length, batches, damage })| {
        damage.inspect(|how| tracing::error!("{:?} is damaged: {how}", tier.own().segment(number)));
        FoundSegment { number, length, batches }
    });
    let estate = Estate::new(found.collect(), &order.live);
    let (missing, folder) = (estate.missing.clone(), &tier.folder.path);
    if let bytes @ 1.. = missing.iter().map(|slice| slice.length).sum() {
        tracing::error!("{} of cells are in no file of {folder:?}, and count as lost", size::display(bytes));
    }
    unit.change(|state| state.store.inherit(estate));
    follow_free_space(unit, tier);
    Ok(Inherited { number: order.number, missing })
}

/// A budget that was fixed at the start would outlast a disk that was full then.
fn follow_free_space(unit: &Unit, tier: &DataTier) {
    if let Some(Ok(free)) = tier.has_default_budget.then(|| tier.folder.files.free_bytes(&tier.folder.path)) {
        unit.change(|state| {
            state.store.set_disk_budget(default_budget(free.saturating_add(state.store.usage().disk_used)))
        });
    }
}
