//! Who serves the cells of units that are gone, if those are in a data folder.
//!
//! Each start of a unit is a new unit. It can be given the *estate* of one that is away: that unit's files, with all
//! that it had inherited or was about to. A cell goes on naming the unit that it was put in.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::messages::Inherit;
use headrace_protocol::messages::journal::Lineage;
use headrace_protocol::{RangeSet, Result, Slices, UnitId, allocations_of};

use super::Units;
use crate::cell::{Cell, Place};
use crate::sets::malformed;

/// Its allocations' ids have to fit into 64 bits.
const UNIT_ID_MAX: UnitId = (1 << 24) - 2;

#[derive(Default)]
pub struct Inheritance {
    /// For each unit whose cells another serves.
    heirs: BTreeMap<UnitId, UnitId>,
    /// For each unit whose cells are on their way to another.
    bequests: BTreeMap<UnitId, Bequest>,
    last_order: u64,
    /// What units that are away held at some time since they left. One look at all rows then serves for all of them.
    pub holdings: BTreeMap<UnitId, Slices>,
    /// The units that the journal has yet to hear of.
    pub changed: BTreeSet<UnitId>,
}

#[derive(Clone, Copy)]
struct Bequest {
    heir: UnitId,
    order: u64,
    /// Whose estate it is part of.
    orphan: UnitId,
}

impl Units {
    pub fn server_of(&self, unit: UnitId) -> UnitId {
        self.inheritance.heirs.get(&unit).copied().unwrap_or(unit)
    }

    /// The units that are away, and whose estate has been given to nobody.
    pub fn orphans(&self) -> impl Iterator<Item = UnitId> {
        self.away.keys().copied().filter(|unit| !self.inheritance.bequests.contains_key(unit))
    }

    /// The unit that has its files, or is to get them.
    pub fn keeper_of(&self, unit: UnitId) -> UnitId {
        let server = self.server_of(unit);
        self.inheritance.bequests.get(&server).map_or(server, |bequest| bequest.heir)
    }

    pub fn order_look(&mut self, unit: UnitId) {
        self.due.entry(unit).or_default().orders.look = true;
    }

    /// `cells` are all that are stored or staged. An heir that gets no estate is only told who it is.
    pub fn bequeath<'a>(
        &mut self,
        orphan: Option<UnitId>,
        heir: UnitId,
        deployment: u64,
        cells: impl Iterator<Item = &'a Cell>,
    ) {
        self.inheritance.last_order += 1;
        let mut order = Inherit { number: self.inheritance.last_order, deployment, heir, ..Inherit::default() };
        if let Some(orphan) = orphan {
            order.ancestors = (1..=self.last_id).filter(|&unit| self.keeper_of(unit) == orphan).collect();
            let servers: BTreeSet<_> = order.ancestors.iter().map(|&unit| self.server_of(unit)).collect();
            if !servers.iter().all(|server| self.inheritance.holdings.contains_key(server)) {
                self.take_stock(cells);
            }
            order.live = Slices::union(servers.iter().flat_map(|it| self.inheritance.holdings[it].iter()).collect());
            let bequest = Bequest { heir, order: order.number, orphan };
            self.inheritance.bequests.extend(servers.iter().map(|&server| (server, bequest)));
            self.inheritance.changed.extend(servers);
        }
        self.due.entry(heir).or_default().orders.inherit.push(order);
    }

    /// For an estate that its heir has declined.
    pub fn take_back(&mut self, heir: UnitId, order: u64) {
        self.inheritance.bequests.retain(|&unit, bequest| {
            if (bequest.heir, bequest.order) != (heir, order) {
                return true;
            }
            self.inheritance.changed.insert(unit);
            *bequest = Bequest { heir: bequest.orphan, order: 0, ..*bequest };
            unit != bequest.orphan
        });
    }

    /// Returns whether any of the cells had counted as lost.
    pub fn note_inherited(&mut self, heir: UnitId, order: u64) -> bool {
        let done = self.inheritance.bequests.iter().filter(|(_, it)| (it.heir, it.order) == (heir, order));
        let done: BTreeSet<_> = done.map(|(&unit, _)| unit).collect();
        self.inheritance.bequests.retain(|unit, _| !done.contains(unit));
        for unit in Vec::from_iter((1..=self.last_id).filter(|&unit| done.contains(&self.server_of(unit)))) {
            self.inheritance.heirs.insert(unit, heir);
            // So that a checkpoint's cut keeps them, and no put can name them.
            self.settled.entry(heir).and_modify(|settled| _ = settled.insert(allocations_of(unit)));
        }
        let were_lost = !done.iter().all(|&unit| self.is_awaited(unit));
        for unit in done {
            self.come_back(unit);
            self.forget(unit);
        }
        were_lost
    }

    pub fn has_lineage_changed(&self) -> bool {
        !self.inheritance.changed.is_empty()
    }

    /// What has changed since the last call, or `all`.
    pub fn take_lineage(&mut self, all: bool) -> Option<Lineage> {
        let mut units = std::mem::take(&mut self.inheritance.changed);
        units.extend((1..=self.last_id).take_while(|_| all));
        // One step only, since a bequest can be taken back.
        let next = |unit| self.inheritance.heirs.get(&unit).copied().unwrap_or_else(|| self.keeper_of(unit));
        (!units.is_empty()).then(|| Lineage { keepers: units.into_iter().map(|unit| (unit, next(unit))).collect() })
    }

    /// All are away, and awaited.
    pub fn recover(Lineage { mut keepers }: Lineage) -> Result<Self> {
        // Each pass halves every chain of heirs.
        for _ in 0..=keepers.len().checked_ilog2().unwrap_or(0) {
            keepers = keepers.iter().map(|(&unit, next)| (unit, keepers.get(next).copied().unwrap_or(0))).collect();
        }
        let mut units = Self { last_id: keepers.len().min(UNIT_ID_MAX as usize) as UnitId, ..Self::default() };
        if !keepers.keys().copied().eq(1..=units.last_id) || !keepers.values().all(|it| keepers.get(it) == Some(it)) {
            return Err(malformed("the list of units"));
        }
        for (unit, keeper) in keepers {
            if unit == keeper {
                units.settled.insert(unit, RangeSet::default());
                units.leave(unit, true);
            } else {
                units.inheritance.heirs.insert(unit, keeper);
            }
        }
        Ok(units)
    }

    fn take_stock<'a>(&mut self, cells: impl Iterator<Item = &'a Cell>) {
        let mut holdings: BTreeMap<_, _> = self.away.keys().map(|&unit| (unit, Slices::default())).collect();
        let mut add = |(unit, slice)| holdings.get_mut(&self.server_of(unit)).into_iter().for_each(|it| it.push(slice));
        // A put's cells of one field are neighbours. To join them here leaves far fewer to be sorted.
        let mut runs: Vec<Option<Place>> = Vec::new();
        for (field, (unit, slice)) in cells.flat_map(|cell| cell.pieces().map(|place| (cell.field(), place))) {
            runs.resize(runs.len().max(field as usize + 1), None);
            match &mut runs[field as usize] {
                Some((home, run))
                    if (*home, run.allocation, run.range().end) == (unit, slice.allocation, slice.offset) =>
                {
                    run.length += slice.length
                }
                run => run.replace((unit, slice)).into_iter().for_each(&mut add),
            }
        }
        runs.into_iter().flatten().for_each(add);
        self.inheritance.holdings = holdings;
    }
}
