//! The units that have joined, and who gets the files of those that stay away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use headrace_ledger::Ledger;
use headrace_net::Socket;
use headrace_protocol::UnitId;
use headrace_protocol::limits::RESTART_TIME_MAX;
use headrace_protocol::messages::{Contact, Orders, Report, Units};
use tokio::sync::mpsc::UnboundedSender;

use super::durable::TICK;

/// For this long, a unit's files are kept for the unit itself, or for one that starts in its place.
const SUCCESSION_TIME: Duration = Duration::from_secs(3);

struct Member {
    contact: Contact,
    orders: UnboundedSender<Orders>,
    successors: UnboundedSender<Socket>,
    is_present: bool,
    /// With a data folder, not before it has what it inherits at its start.
    is_ready: bool,
    /// The units whose files it has seen.
    view: Option<Vec<UnitId>>,
    estates: u64,
}

pub struct Members {
    deployment: Option<u64>,
    by_id: BTreeMap<UnitId, Member>,
    /// How long each of the ledger's awaited units has been away.
    absences: BTreeMap<UnitId, Duration>,
    pub losses: u64,
}

impl Members {
    pub fn new(deployment: Option<u64>) -> Self {
        Self { deployment, by_id: BTreeMap::new(), absences: BTreeMap::new(), losses: 0 }
    }

    pub fn directory(&self, ledger: &Ledger) -> Units {
        let usable = self.by_id.iter().filter(|(_, member)| member.is_present && member.is_ready);
        let contacts: BTreeMap<_, _> = usable.clone().map(|(&unit, member)| (unit, member.contact.clone())).collect();
        let views =
            usable.filter_map(|(_, member)| member.view.as_ref()).take_while(|_| ledger.orphans().next().is_some());
        let in_sight = BTreeSet::from_iter(views.flat_map(|view| estates_in(ledger, view))).len();
        let on_the_way = ledger.pending_heirs().filter(|heir| self.by_id.get(heir).is_some_and(|it| it.is_present));
        Units { contacts, unserved_estates: (in_sight + on_the_way.count()) as u64 }
    }

    pub fn order(&self, unit: UnitId, orders: Orders) {
        if let Some(member) = self.by_id.get(&unit) {
            _ = member.orders.send(orders);
        }
    }

    pub fn join(
        &mut self,
        ledger: &mut Ledger,
        contact: Contact,
        orders: UnboundedSender<Orders>,
        successors: UnboundedSender<Socket>,
    ) -> UnitId {
        let (unit, is_ready) = (ledger.join_unit(), self.deployment.is_none());
        ledger.note_budgets(unit, contact.capacity, contact.disk_capacity);
        self.by_id
            .insert(unit, Member { contact, orders, successors, is_present: true, is_ready, view: None, estates: 0 });
        unit
    }

    pub fn hand_over(&self, incarnation: u64, socket: Socket) -> Result<(), Socket> {
        match self.by_id.values().find(|member| member.contact.incarnation == incarnation) {
            Some(member) => member.successors.send(socket).map_err(|unsent| unsent.0),
            None => Err(socket),
        }
    }

    pub fn hear(&mut self, ledger: &mut Ledger, unit: UnitId, report: &Report) {
        let Some(member) = self.by_id.get_mut(&unit) else { return };
        member.contact.stored = report.stored.unwrap_or(member.contact.stored);
        if let Some(bytes) = report.disk_capacity.filter(|&bytes| bytes != member.contact.disk_capacity) {
            member.contact.disk_capacity = bytes;
            ledger.note_budgets(unit, member.contact.capacity, bytes);
        }
        member.is_ready |= report.inherited.is_some();
        ledger.hear_unit(unit, report);
        // One estate for each newcomer spreads the files over as many units as they came from.
        if let Some(view) = &report.view
            && member.view.replace(view.units.clone()).is_none()
        {
            let estate = estates_in(ledger, &view.units).pop_last();
            self.bequeath(ledger, estate, unit);
        }
    }

    pub fn lose(&mut self, ledger: &mut Ledger, unit: UnitId) {
        self.by_id.entry(unit).and_modify(|member| member.is_present = false);
        self.losses += 1;
        if self.deployment.is_none() {
            return ledger.lose_unit(unit);
        }
        ledger.await_unit(unit);
        self.by_id.iter().filter(|(_, member)| member.is_present).for_each(|(&other, _)| ledger.order_look(other));
    }

    /// Returns whether its files are still its own.
    pub fn regain(&mut self, ledger: &mut Ledger, unit: UnitId) -> bool {
        let Some(member) = self.by_id.get_mut(&unit) else { return false };
        member.is_present = true;
        ledger.regain_unit(unit);
        if self.deployment.is_some() {
            ledger.order_look(unit);
        }
        true
    }

    pub fn forget(&mut self, ledger: &mut Ledger, unit: UnitId) {
        self.by_id.remove(&unit);
        // Files can turn up at any time.
        if self.deployment.is_none() {
            ledger.forget_unit(unit);
        }
    }

    pub fn tick(&mut self, ledger: &mut Ledger) {
        let absence = |unit| (unit, self.absences.get(&unit).map_or(Duration::ZERO, |absence| *absence + TICK));
        self.absences = ledger.awaited_units().map(absence).collect();
        for (&unit, _) in self.absences.iter().filter(|(_, absence)| **absence >= RESTART_TIME_MAX) {
            ledger.lose_unit(unit);
        }
        let is_due = |unit: &UnitId| self.absences.get(unit).is_none_or(|absence| *absence >= SUCCESSION_TIME);
        let due = Vec::from_iter(ledger.orphans().filter(is_due));
        let heirs = self.by_id.iter().filter(|(_, member)| !due.is_empty() && member.is_present && member.is_ready);
        let sights: Vec<_> =
            heirs.map(|(&unit, it)| (unit, estates_in(ledger, it.view.as_deref().unwrap_or_default()))).collect();
        for orphan in due {
            let heirs = sights.iter().filter(|(_, estates)| estates.contains(&orphan)).map(|&(unit, _)| unit);
            if let Some(heir) = heirs.min_by_key(|heir| (self.by_id[heir].estates, self.by_id[heir].contact.stored)) {
                self.bequeath(ledger, Some(orphan), heir);
            }
        }
    }

    fn bequeath(&mut self, ledger: &mut Ledger, orphan: Option<UnitId>, heir: UnitId) {
        let Some(deployment) = self.deployment else { return };
        if let Some(orphan) = orphan {
            tracing::info!("storage unit {heir} takes over the files of unit {orphan}");
            // If it is still running, it is told to start afresh.
            self.by_id.remove(&orphan);
            self.by_id.entry(heir).and_modify(|member| member.estates += 1);
        }
        ledger.bequeath(orphan, heir, deployment);
    }
}

/// The orphans whose files, or whose ancestors' files, are among those of the units.
fn estates_in(ledger: &Ledger, units: &[UnitId]) -> BTreeSet<UnitId> {
    let keepers: BTreeSet<_> = units.iter().map(|&unit| ledger.keeper_of(unit)).collect();
    ledger.orphans().filter(|orphan| keepers.contains(orphan)).collect()
}
