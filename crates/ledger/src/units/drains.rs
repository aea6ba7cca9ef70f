//! The units that are being emptied, or have been.

use headrace_protocol::messages::{DrainOutcome, DrainState};
use headrace_protocol::{Result, UnitId};

use super::Units;

#[derive(Default)]
pub struct Drain {
    /// How many requests hold it open.
    holders: u64,
    moved_bytes: u64,
    outcome: Option<DrainOutcome>,
}

impl Units {
    pub fn is_draining(&self, unit: UnitId) -> bool {
        self.drains.get(&unit).is_some_and(|drain| drain.holders > 0) || self.departure_of(unit).is_some()
    }

    /// If the unit has said that it is about to stop.
    pub fn departure_of(&self, unit: UnitId) -> Option<&DrainOutcome> {
        self.drains.get(&unit)?.outcome.as_ref().filter(|outcome| outcome.is_leaving)
    }

    pub fn show_drain(&self, unit: UnitId) -> DrainState {
        let show = |Drain { holders, moved_bytes, outcome }: &Drain| DrainState {
            is_under_way: *holders > 0,
            moved_bytes: *moved_bytes,
            outcome: outcome.clone(),
        };
        self.drains.get(&unit).map(show).unwrap_or_default()
    }

    pub fn ask_to_drain(&mut self, unit: UnitId, timeout_ms: u64) -> Result<()> {
        self.check_present(unit)?;
        if !self.is_draining(unit) {
            self.drains.remove(&unit);
            self.due.entry(unit).or_default().orders.drain_within_ms = Some(timeout_ms);
        }
        Ok(())
    }

    pub fn begin_drain(&mut self, unit: UnitId) -> Result<()> {
        self.check_present(unit)?;
        let drain = self.drains.entry(unit).or_default();
        (drain.holders, drain.outcome) = (drain.holders + 1, None);
        self.due.entry(unit).or_default().orders.is_draining = Some(true);
        Ok(())
    }

    pub fn note_moved(&mut self, unit: UnitId, bytes: u64) {
        self.drains.entry(unit).and_modify(|drain| drain.moved_bytes = drain.moved_bytes.saturating_add(bytes));
    }

    pub fn note_drain_outcome(&mut self, unit: UnitId, outcome: DrainOutcome) {
        self.drains.entry(unit).and_modify(|drain| drain.outcome = Some(outcome));
    }

    pub fn release_drain(&mut self, unit: UnitId) {
        self.drains.entry(unit).and_modify(|drain| drain.holders -= 1);
        if !self.is_draining(unit) && self.settled.contains_key(&unit) {
            self.due.entry(unit).or_default().orders.is_draining = Some(false);
        }
    }
}
