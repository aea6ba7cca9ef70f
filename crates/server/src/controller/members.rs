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
/// While units keep joining, each is to get files of its own, and the first not all of them.
const JOINING_TIME: Duration = Duration::from_secs(5);
/// Units that keep joining for longer may be one that keeps dying.
const JOINING_TIME_MAX: Duration = Duration::from_secs(30);
/// Files that a unit could not read are not given to one that is running for this long.
const REST_TIME: Duration = Duration::from_secs(30);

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
    /// The estate that it has been given, and has not answered for yet.
    pending: Option<UnitId>,
}

pub struct Members {
    deployment: Option<u64>,
    by_id: BTreeMap<UnitId, Member>,
    /// How long each of the ledger's awaited units has been away.
    absences: BTreeMap<UnitId, Duration>,
    /// The ticks so far, as a time.
    now: Duration,
    /// While units keep joining: when the first did, and the last.
    joining: Option<[Duration; 2]>,
    resting_until: BTreeMap<UnitId, Duration>,
    /// For each orphan, the usable units that can see its files. `None` if that has to be worked out again.
    sights: Option<BTreeMap<UnitId, Vec<UnitId>>>,
    pub losses: u64,
}

impl Member {
    fn is_usable(&self) -> bool {
        self.is_present && self.is_ready
    }
}

impl Members {
    pub fn new(deployment: Option<u64>) -> Self {
        let (by_id, absences, now, joining, resting_until, sights) = Default::default();
        Self { deployment, by_id, absences, now, joining, resting_until, sights, losses: 0 }
    }

    pub fn directory(&mut self, ledger: &Ledger) -> Units {
        let usable = self.by_id.iter().filter(|(_, member)| member.is_usable());
        let contacts = usable
            .map(|(&unit, member)| (unit, Contact { is_draining: ledger.is_draining(unit), ..member.contact.clone() }))
            .collect();
        let on_the_way = self.by_id.values().filter(|member| member.is_present && member.pending.is_some()).count();
        let unserved_estates = (self.sights(ledger).len() + on_the_way) as u64;
        Units { contacts, unserved_estates, are_some_awaited: ledger.awaited_units().next().is_some() }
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
        contact.is_elastic.then(|| ledger.note_elastic(unit));
        self.by_id.insert(
            unit,
            Member { contact, orders, successors, is_present: true, is_ready, view: None, estates: 0, pending: None },
        );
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
        if report.inherited.is_some() || report.declined.is_some() {
            let declined = member.pending.take().filter(|_| report.declined.is_some());
            self.resting_until.extend(declined.map(|orphan| (orphan, self.now + REST_TIME)));
        }
        self.sights.take_if(|_| report.inherited.is_some() || report.declined.is_some() || report.view.is_some());
        ledger.hear_unit(unit, report);
        // One estate for each newcomer spreads the files over as many units as they came from.
        if let Some(view) = &report.view
            && member.view.replace(view.units.clone()).is_none()
        {
            self.note_arrival();
            let estate = estates_in(ledger, &view.units).pop_last();
            self.bequeath(ledger, estate, unit);
        }
    }

    /// Returns whether that is a loss, and not the end of a drain.
    pub fn lose(&mut self, ledger: &mut Ledger, unit: UnitId) -> bool {
        self.by_id.entry(unit).and_modify(|member| member.is_present = false);
        let is_loss = !ledger.has_left_empty(unit);
        (self.losses, self.sights) = (self.losses + u64::from(is_loss), None);
        if self.deployment.is_some() && is_loss {
            ledger.await_unit(unit);
        } else {
            ledger.lose_unit(unit);
        }
        let others = self.by_id.iter().filter(|(_, member)| member.is_present && self.deployment.is_some());
        others.for_each(|(&other, _)| ledger.order_look(other));
        is_loss
    }

    /// Returns whether its files are still its own.
    pub fn regain(&mut self, ledger: &mut Ledger, unit: UnitId) -> bool {
        let Some(member) = self.by_id.get_mut(&unit) else { return false };
        member.is_present = true;
        self.note_arrival();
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
        self.now += TICK;
        let absence = |unit| (unit, self.absences.get(&unit).map_or(Duration::ZERO, |absence| *absence + TICK));
        self.absences = ledger.awaited_units().map(absence).collect();
        let lost = self.absences.iter().filter(|(_, absence)| **absence >= RESTART_TIME_MAX).map(|(&unit, _)| unit);
        ledger.lose_units(&Vec::from_iter(lost));
        self.resting_until.retain(|_, until| *until > self.now);
        self.joining.take_if(|[_, last]| self.now >= *last + JOINING_TIME);
        if self.joining.is_some_and(|[first, _]| self.now < first + JOINING_TIME_MAX) {
            return;
        }
        for (orphan, heirs) in self.sights(ledger).clone() {
            let is_due = self.absences.get(&orphan).is_none_or(|absence| *absence >= SUCCESSION_TIME);
            let idle =
                heirs.into_iter().filter(|heir| self.by_id[heir].pending.is_none() && !ledger.is_draining(*heir));
            let heir = idle.min_by_key(|heir| (self.by_id[heir].estates, self.by_id[heir].contact.stored));
            if let Some(heir) = heir.filter(|_| is_due && !self.resting_until.contains_key(&orphan)) {
                self.bequeath(ledger, Some(orphan), heir);
            }
        }
    }

    fn note_arrival(&mut self) {
        (self.joining, self.sights) = (Some([self.joining.map_or(self.now, |[first, _]| first), self.now]), None);
    }

    fn sights(&mut self, ledger: &Ledger) -> &BTreeMap<UnitId, Vec<UnitId>> {
        self.sights.get_or_insert_with(|| {
            let mut sights = BTreeMap::<_, Vec<_>>::new();
            for (&unit, member) in
                self.by_id.iter().filter(|(_, it)| it.is_usable() && ledger.orphans().next().is_some())
            {
                let estates = estates_in(ledger, member.view.as_deref().unwrap_or_default());
                estates.into_iter().for_each(|orphan| sights.entry(orphan).or_default().push(unit));
            }
            sights
        })
    }

    fn bequeath(&mut self, ledger: &mut Ledger, orphan: Option<UnitId>, heir: UnitId) {
        let Some(deployment) = self.deployment else { return };
        if let Some(orphan) = orphan {
            tracing::info!("storage unit {heir} takes over the files of unit {orphan}");
            // If it is still running, it is told to start afresh.
            self.by_id.remove(&orphan);
            self.by_id.entry(heir).and_modify(|it| (it.estates, it.pending) = (it.estates + 1, Some(orphan)));
            self.sights = None;
        }
        ledger.bequeath(orphan, heir, deployment);
    }
}

/// The orphans whose files, or whose ancestors' files, are among those of the units.
fn estates_in(ledger: &Ledger, units: &[UnitId]) -> BTreeSet<UnitId> {
    let keepers: BTreeSet<_> = units.iter().map(|&unit| ledger.keeper_of(unit)).collect();
    ledger.orphans().filter(|orphan| keepers.contains(orphan)).collect()
}

#[cfg(test)]
mod tests {
    use headrace_ledger::Allowance;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[test]
    fn a_unit_whose_files_nobody_sees_is_awaited_for_as_long_as_a_restart_may_take() {
        let (mut members, mut ledger) = (Members::new(Some(1)), Ledger::new(1, Allowance::Exactly(1 << 20)));
        let unit = members.join(&mut ledger, Contact::default(), unbounded_channel().0, unbounded_channel().0);
        assert!(!members.directory(&ledger).are_some_awaited);
        members.lose(&mut ledger, unit);
        let mut waited = Duration::ZERO;
        while members.directory(&ledger).are_some_awaited && waited < 2 * RESTART_TIME_MAX {
            members.tick(&mut ledger);
            waited += TICK;
        }
        assert_eq!(waited.as_secs(), 120);
    }
}
