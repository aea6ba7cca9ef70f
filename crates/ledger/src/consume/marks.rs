use std::collections::BTreeMap;

use headrace_protocol::RowId;
use headrace_protocol::messages::{SavedTask, TaskSummary};
use roaring::RoaringTreemap;

use crate::rows::Table;

/// What one task has had of the stored rows. A row is in at most one of the three sets.
#[derive(Clone, Default)]
pub struct Marks {
    /// Held by a consumer, or kept for one.
    pub leased: RoaringTreemap,
    pub acknowledged: RoaringTreemap,
    pub set_aside: RoaringTreemap,
    /// How many batches have been cut.
    pub deliveries: u64,
    /// Acknowledgements so far, of rows that are to be used again.
    uses: BTreeMap<RowId, u64>,
    /// Failed deliveries since the last success.
    failures: BTreeMap<RowId, u64>,
}

impl Marks {
    pub fn has(&self, row: RowId) -> bool {
        self.leased.contains(row) || self.is_done_with(row)
    }

    pub fn is_done_with(&self, row: RowId) -> bool {
        self.acknowledged.contains(row) || self.set_aside.contains(row)
    }

    pub fn is_empty(&self) -> bool {
        let sets = [&self.leased, &self.acknowledged, &self.set_aside];
        sets.iter().all(|set| set.is_empty()) && self.uses.is_empty() && self.failures.is_empty()
    }

    pub fn unmarked(&self, rows: RoaringTreemap) -> RoaringTreemap {
        rows - &self.leased - &self.acknowledged - &self.set_aside
    }

    /// How many of the rows failed in their last delivery.
    pub fn count_failed(&self, rows: &[RowId]) -> u64 {
        rows.iter().filter(|row| self.failures.contains_key(row)).count() as u64
    }

    /// How many of the leased rows would be offered again after an acknowledgement.
    pub fn leased_with_uses_left(&self, uses_max: u64) -> u64 {
        let leased = self.leased.iter().take_while(|_| uses_max > 1);
        leased.filter(|row| self.uses.get(row).unwrap_or(&0) + 1 < uses_max).count() as u64
    }

    /// Ends a lease in success.
    pub fn succeed(&mut self, rows: &[RowId], uses_max: u64) {
        for &row in rows.iter().filter(|&&row| self.leased.remove(row)) {
            self.failures.remove(&row);
            match self.uses.remove(&row).unwrap_or(0) + 1 {
                uses if uses < uses_max => _ = self.uses.insert(row, uses),
                _ => _ = self.acknowledged.insert(row),
            }
        }
    }

    /// Counts a failed delivery. Rows that have had too many leave the lease, and are set aside with their uses.
    pub fn fail(&mut self, rows: &[RowId], attempts_max: Option<u64>) {
        for &row in rows {
            if self.leased.contains(row) {
                let failures = self.failures.entry(row).or_default();
                *failures = failures.saturating_add(1);
                if attempts_max.is_some_and(|limit| *failures >= limit) {
                    self.failures.remove(&row);
                    self.leased.remove(row);
                    self.set_aside.insert(row);
                }
            }
        }
    }

    pub fn unlease(&mut self, rows: &[RowId]) {
        rows.iter().for_each(|&row| _ = self.leased.remove(row));
    }

    /// Marks a row as consumed with no lease, as a sampler does.
    pub fn consume(&mut self, row: RowId) {
        self.forget(row);
        self.acknowledged.insert(row);
    }

    pub fn forget(&mut self, row: RowId) {
        [&mut self.leased, &mut self.acknowledged, &mut self.set_aside].into_iter().for_each(|set| _ = set.remove(row));
        [&mut self.uses, &mut self.failures].into_iter().for_each(|counts| _ = counts.remove(&row));
    }

    /// Forgets all but the leases.
    pub fn reset(&mut self) {
        *self = Self { leased: std::mem::take(&mut self.leased), ..Self::default() };
    }

    pub fn summarize(&self, name: &str) -> TaskSummary {
        let (acknowledged, leased, set_aside) = (self.acknowledged.len(), self.leased.len(), self.set_aside.len());
        TaskSummary { name: name.into(), acknowledged, leased, set_aside }
    }

    pub fn save(&self, name: &str) -> SavedTask {
        let (acknowledged, set_aside) = (self.acknowledged.iter().collect(), self.set_aside.iter().collect());
        let (uses, failures, deliveries) = (self.uses.clone(), self.failures.clone(), self.deliveries);
        SavedTask { name: name.into(), acknowledged, set_aside, uses, failures, deliveries, draws: Vec::new() }
    }

    /// Marks of rows that the table lacks are dropped.
    pub fn restore(&mut self, saved: &SavedTask, table: &Table) {
        let acknowledged = RoaringTreemap::from_iter(&saved.acknowledged) & &table.ids;
        let set_aside = (RoaringTreemap::from_iter(&saved.set_aside) & &table.ids) - &acknowledged;
        let [uses, failures] = [saved.uses.clone(), saved.failures.clone()].map(|counts| {
            counts.into_iter().filter(|&(row, count)| table.ids.contains(row) && count < u64::MAX).collect()
        });
        *self = Self { acknowledged, set_aside, uses, failures, deliveries: saved.deliveries, ..Self::default() };
    }
}
