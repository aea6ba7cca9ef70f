//! The live storage units, and the orders that are due to them.

mod drains;
mod inheritance;

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::messages::{LocatedColumn, Orders, Publish, Report};
use headrace_protocol::{AllocationId, RangeSet, Result, Slice, Slices, UnitId, ensure};

use self::drains::Drain;
use self::inheritance::Inheritance;
use crate::cell::{Cell, Place};
use crate::owners::Owners;
use crate::readers::{Readers, Reading};

#[derive(Default)]
pub struct Units {
    /// For each unit that is live or may come back, the allocations that were published or aborted. Each is settled
    /// once, so a publish that arrives after its writer's death was reported cannot name space that is being reused.
    settled: BTreeMap<UnitId, RangeSet>,
    /// Those that have no link, with the frees that wait for their return.
    away: BTreeMap<UnitId, Slices>,
    /// Those of them whose cells do not count as lost yet, since they are on disk.
    awaited: BTreeSet<UnitId>,
    inheritance: Inheritance,
    drains: BTreeMap<UnitId, Drain>,
    with_disks: BTreeSet<UnitId>,
    pub elastic: BTreeSet<UnitId>,
    /// The budgets for memory and for disk.
    budgets: BTreeMap<UnitId, [u64; 2]>,
    /// Pieces that a reader has found damaged. They are not offered, but can be asked for, in case the disk recovers.
    damaged: BTreeSet<Place>,
    /// The tables that have a piece in common.
    pub owners: Owners,
    due: BTreeMap<UnitId, Due>,
    last_id: UnitId,
    readers: Readers,
}

#[derive(Default)]
struct Due {
    orders: Orders,
    freed: Vec<Slice>,
}

/// Whether the allocation was unsettled until now.
fn settle(settled: &mut RangeSet, allocation: AllocationId) -> bool {
    let is_open = is_unsettled(settled, allocation);
    if is_open {
        settled.insert(allocation..allocation + 1);
    }
    is_open
}

fn is_unsettled(settled: &RangeSet, allocation: AllocationId) -> bool {
    allocation.checked_add(1).is_some_and(|end| settled.run_around(&(allocation..end)).is_none())
}

impl Units {
    pub fn join(&mut self) -> UnitId {
        self.last_id += 1;
        self.settled.insert(self.last_id, RangeSet::default());
        self.inheritance.changed.insert(self.last_id);
        self.last_id
    }

    pub fn note_budgets(&mut self, unit: UnitId, memory: u64, disk: u64) {
        self.with_disks.extend((disk > 0).then_some(unit));
        self.budgets.insert(unit, [memory, disk]);
    }

    /// For memory and for disk, of all units together. `None` if there are no units.
    pub fn total_budgets(&self) -> Option<[u64; 2]> {
        self.budgets.values().copied().reduce(|total, next| [0, 1].map(|tier| total[tier].saturating_add(next[tier])))
    }

    pub fn have_disks(&self) -> bool {
        !self.with_disks.is_empty()
    }

    pub fn leave(&mut self, unit: UnitId, is_awaited: bool) {
        self.away.entry(unit).or_default();
        _ = if is_awaited { self.awaited.insert(unit) } else { self.awaited.remove(&unit) };
    }

    pub fn awaited(&self) -> impl Iterator<Item = UnitId> {
        self.awaited.iter().copied()
    }

    pub fn is_awaited(&self, unit: UnitId) -> bool {
        self.awaited.contains(&unit)
    }

    pub fn are_all_away(&self) -> bool {
        self.settled.keys().all(|unit| self.away.contains_key(unit))
    }

    pub fn come_back(&mut self, unit: UnitId) {
        self.awaited.remove(&unit);
        self.inheritance.holdings.remove(&unit);
        self.away.remove(&unit).unwrap_or_default().iter().for_each(|slice| self.order_free(unit, slice));
    }

    pub fn forget(&mut self, unit: UnitId) {
        self.settled.remove(&unit);
        self.away.remove(&unit);
        self.awaited.remove(&unit);
        self.with_disks.remove(&unit);
        self.elastic.remove(&unit);
        self.budgets.remove(&unit);
        self.due.remove(&unit);
    }

    /// `home` is the unit that a piece was put in.
    pub fn has_lost(&self, home: UnitId) -> bool {
        let unit = self.server_of(home);
        !self.settled.contains_key(&unit) || (self.away.contains_key(&unit) && !self.is_awaited(unit))
    }

    /// Whether that is news.
    pub fn note_damage(&mut self, place: Place) -> bool {
        self.damaged.insert(place)
    }

    pub fn has_damage(&self) -> bool {
        !self.damaged.is_empty()
    }

    pub fn is_damaged(&self, place: Place) -> bool {
        self.damaged.contains(&place)
    }

    pub fn is_lost_or_damaged(&self, cell: &Cell) -> bool {
        // Neighbouring pieces are mostly in one unit.
        let mut sound = 0;
        cell.pieces().any(|place @ (home, _)| {
            (std::mem::replace(&mut sound, home) != home && self.has_lost(home)) || self.damaged.contains(&place)
        })
    }

    pub fn check_sealable(&self, publish: &Publish) -> Result<()> {
        publish.check_stripes()?;
        publish.stripes.iter().try_for_each(|stripe| self.check_unsettled(stripe.unit, stripe.allocation))
    }

    pub fn check_present(&self, unit: UnitId) -> Result<()> {
        let is_present = self.settled.contains_key(&unit) && !self.away.contains_key(&unit);
        ensure!(is_present, Unavailable, "storage unit {unit} is gone");
        Ok(())
    }

    pub fn check_unsettled(&self, unit: UnitId, allocation: AllocationId) -> Result<()> {
        self.check_present(unit)?;
        let settled = &self.settled[&unit];
        ensure!(is_unsettled(settled, allocation), Unavailable, "the put's space in storage unit {unit} was given up");
        Ok(())
    }

    pub fn seal(&mut self, publish: &Publish) {
        publish.stripes.iter().for_each(|stripe| self.seal_one(stripe.unit, stripe.allocation));
    }

    pub fn seal_one(&mut self, unit: UnitId, allocation: AllocationId) {
        if self.settled.get_mut(&unit).is_some_and(|settled| settle(settled, allocation)) {
            self.due.entry(unit).or_default().orders.seal.push(allocation);
        }
    }

    /// For a piece that a table no longer has.
    pub fn free(&mut self, place @ (home, slice): Place) {
        if self.owners.remove(place) {
            self.damaged.remove(&place);
            if !self.readers.withhold((self.server_of(home), slice)) {
                self.order_free(home, slice);
            }
        }
    }

    pub fn read_ahead(&mut self, (home, slice): Place) {
        let unit = self.server_of(home);
        if self.with_disks.contains(&unit) && !self.away.contains_key(&unit) {
            self.due.entry(unit).or_default().orders.read_ahead.push(slice);
        }
    }

    /// Keeps them from being freed, until the reading is [ended](Self::end_reading).
    pub fn hold_cells(&mut self, columns: &[LocatedColumn]) -> Reading {
        self.hold_places(columns.iter().flat_map(LocatedColumn::places).collect())
    }

    /// Each names the unit that serves it.
    pub fn hold_places(&mut self, places: Vec<Place>) -> Reading {
        self.readers.hold_places(places)
    }

    /// As [`hold_cells`](Self::hold_cells), for all that are stored now.
    pub fn hold_everything(&mut self) -> Reading {
        self.readers.hold_allocations(self.settled.clone())
    }

    pub fn end_reading(&mut self, reading: Reading) {
        self.readers.end(reading).into_iter().for_each(|(unit, slice)| self.order_free(unit, slice));
    }

    pub fn order_unmirroring(&mut self, version: u64) {
        self.settled.keys().for_each(|&unit| self.due.entry(unit).or_default().orders.unmirror.push(version));
    }

    /// For bytes that no table has.
    pub fn order_free(&mut self, unit: UnitId, slice: Slice) {
        let unit = self.server_of(unit);
        if let Some(missed) = self.away.get_mut(&unit) {
            missed.push(slice);
        } else if self.settled.contains_key(&unit) {
            self.due.entry(unit).or_default().freed.push(slice);
        }
    }

    pub fn hear(&mut self, unit: UnitId, report: &Report) {
        let Some(settled) = self.settled.get_mut(&unit) else { return };
        let orders = &mut self.due.entry(unit).or_default().orders;
        orders.abort.extend(report.abandoned.iter().filter(|&&allocation| settle(settled, allocation)));
    }

    pub fn send_back(&mut self, unit: UnitId, barrier: u64) {
        if self.settled.contains_key(&unit) {
            let orders = &mut self.due.entry(unit).or_default().orders;
            orders.barrier = orders.barrier.max(barrier);
        }
    }

    pub fn drain_orders(&mut self) -> impl Iterator<Item = (UnitId, Orders)> + use<> {
        std::mem::take(&mut self.due).into_iter().map(|(unit, Due { orders, mut freed })| {
            // Neighbours then join, so that a whole batch is freed as one range.
            freed.sort_unstable();
            (unit, Orders { free: freed.into_iter().collect(), ..orders })
        })
    }
}
