//! The tables of partitions that were removed. No request finds them, and their rows are freed in steps.

use headrace_protocol::UnitId;

use crate::agenda::Job;
use crate::rows::Table;
use crate::shared::{Ruin, Shared};

impl Shared {
    pub fn abandon(&mut self, birth: u64, mut table: Table) {
        table.changes = None;
        let mut ruin = Ruin { birth, table, barriers: Vec::new() };
        if !self.remove_rows_of(&mut ruin, self.agenda.step_rows()) {
            self.ruins.push_back(ruin);
            self.agenda.add(Job::Demolish);
        }
    }

    /// Removes that many rows of the oldest ruin, and returns whether it is gone.
    pub fn demolish(&mut self, count: usize) -> bool {
        let Some(mut ruin) = self.ruins.pop_front() else { return true };
        let is_gone = self.remove_rows_of(&mut ruin, count);
        match is_gone {
            true => ruin.barriers.into_iter().for_each(|(unit, barrier)| self.units.send_back(unit, barrier)),
            false => self.ruins.push_front(ruin),
        }
        is_gone
    }

    /// For what has to find every owner of a piece among the partitions.
    pub fn demolish_all(&mut self) {
        while !self.ruins.is_empty() {
            self.demolish(usize::MAX);
        }
    }

    pub fn pass_barrier(&mut self, unit: UnitId, barrier: u64) {
        match self.ruins.back_mut() {
            Some(ruin) if barrier > 0 => ruin.barriers.push((unit, barrier)),
            _ => self.units.send_back(unit, barrier),
        }
    }

    fn remove_rows_of(&mut self, Ruin { birth, table, .. }: &mut Ruin, count: usize) -> bool {
        let rows = Vec::from_iter(table.ids.iter().take(count));
        self.snapshots.preserve(*birth, rows.iter(), table, &self.units);
        table.remove(&rows, &mut self.units);
        table.voided = Default::default();
        table.ids.is_empty()
    }
}
