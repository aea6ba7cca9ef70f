//! What the ledger tells those who watch it.

use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::messages::{RequestBody, Statistics, Summary};

use super::routing::{Routed, reply};
use crate::Ledger;
use crate::consume::Task;
use crate::open_requests::Claim;
use crate::partition::Partition;

impl Ledger {
    pub(super) fn route_statistics(&mut self, request: RequestBody) -> Routed {
        match request {
            RequestBody::Summarize(_) => Break(reply(self.summarize())),
            other => Continue(other),
        }
    }

    /// Leaves out what only a server knows: its memory, its clients and the times of their requests.
    pub fn statistics(&mut self) -> Statistics {
        let (now_ms, rows_max) = (self.shared.open_requests.now_ms, self.shared.settings.rows_max);
        let shown = self.partitions.values_mut().filter(|it| it.exists || it.tasks.values().any(Task::has_waiters));
        let mut shown = Vec::from_iter(shown);
        shown.sort_by_key(|partition| partition.birth);
        let mut statistics = Statistics {
            uptime_ms: now_ms,
            partitions: shown.into_iter().map(|partition| partition.statistics(now_ms)).collect(),
            rows_max: (rows_max < u64::MAX).then_some(rows_max),
            used: self.shared.budget.used,
            capacity: self.shared.budget.capacity,
            waiting_writers: self.shared.budget.waiters.len() as u64,
            awaited_units: self.shared.units.awaited().collect(),
            disk_shortage: self.shared.budget.disk_shortage.clone(),
            weights: self.weights.models.iter().map(|(name, it)| it.statistics(name, &self.shared.units)).collect(),
            ..Statistics::default()
        };
        for (unit, rows) in self.partitions.values().flat_map(|partition| partition.census.rows_by_unit()) {
            *statistics.rows_by_unit.entry(self.shared.units.server_of(unit)).or_default() += rows;
        }
        statistics
    }

    fn summarize(&self) -> Summary {
        let partitions = self.all_existing().into_iter().map(Partition::summarize);
        let waiting = self.shared.open_requests.claims().filter(|(_, claim)| matches!(claim, Claim::Waiting { .. }));
        Summary { partitions: partitions.collect(), waiting_takes: waiting.count() as u64 }
    }
}
