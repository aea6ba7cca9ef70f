//! When units were last awaited, so that a lease does not run out while its holder can only wait for one.

use std::collections::BTreeMap;

use headrace_protocol::UnitId;

use crate::units::Units;

#[derive(Default)]
pub struct Absences {
    last_ms: BTreeMap<UnitId, u64>,
    /// When no unit was left to take a put.
    last_of_all_ms: Option<u64>,
}

impl Absences {
    /// To be called before each change, so that the last call of an absence is at its end.
    pub fn note(&mut self, units: &Units, now_ms: u64) {
        if units.awaited().next().is_some() {
            self.last_ms.extend(units.awaited().map(|unit| (unit, now_ms)));
            self.last_of_all_ms = units.are_all_away().then_some(now_ms).or(self.last_of_all_ms);
        }
    }

    /// The last time, from `since_ms` on, at which nothing could be put, or pieces with those `homes` could not be read.
    pub fn last_hindrance(&self, since_ms: u64, homes: impl Iterator<Item = UnitId>, units: &Units) -> Option<u64> {
        let mut by_server = BTreeMap::new();
        for (&unit, &last_ms) in self.last_ms.iter().filter(|(_, last_ms)| **last_ms >= since_ms) {
            let latest = by_server.entry(units.server_of(unit)).or_default();
            *latest = last_ms.max(*latest);
        }
        let homes = homes.take_while(|_| !by_server.is_empty());
        let of_pieces = homes.filter_map(|home| by_server.get(&units.server_of(home)).copied());
        of_pieces.chain(self.last_of_all_ms.filter(|&last_ms| last_ms >= since_ms)).max()
    }
}
