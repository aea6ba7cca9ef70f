//! A task in a checkpoint.

use headrace_protocol::messages::SavedTask;

use super::leases::Leases;
use super::rule::Rule;
use super::task::Task;
use crate::rows::Table;

impl Task {
    /// `finished` are the numbers of leases, of any task, that count as acknowledged. `None` if it has nothing to save.
    pub fn save(&self, partition: &str, name: &str, finished: &[u64], leases: &Leases) -> Option<SavedTask> {
        let (mut marks, mut unfinished_batches) =
            (self.marks.clone(), self.holders.values().map(|held| held.requests.len() as u64).sum::<u64>());
        let own = finished.iter().filter_map(|&number| leases.get(number));
        for lease in own.filter(|it| it.share.is_none() && it.partition == partition && it.task == name) {
            marks.succeed(&lease.rows, lease.terms.uses.unwrap_or(1));
            unfinished_batches = unfinished_batches.saturating_sub(1);
        }
        if let Some(split) = &self.split {
            let (rows, uses, later_rounds) = split.progress_up_to(finished);
            marks.succeed(&rows, uses);
            unfinished_batches += later_rounds as u64;
        }
        marks.deliveries = marks.deliveries.saturating_sub(unfinished_batches);
        let draws: Vec<_> =
            self.queues.iter().filter_map(|queue| queue.selection.as_ref()?.save(&marks.leased)).collect();
        (!marks.is_empty() || marks.deliveries > 0 || !draws.is_empty())
            .then(|| SavedTask { draws, ..marks.save(name) })
    }

    /// To be called once the marks are restored, and the queues rebuilt.
    pub fn restore_draws(&mut self, saved: &SavedTask, table: &Table) {
        for draws in &saved.draws {
            let Ok(rule) = Rule::of_draws(draws) else { continue };
            let (index, _) = self.queue_for(rule, table);
            self.queues[index].selection.iter_mut().for_each(|selection| selection.restore(draws, table));
        }
    }
}
