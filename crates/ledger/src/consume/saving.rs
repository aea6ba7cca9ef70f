//! A task in a checkpoint.

use headrace_protocol::messages::SavedTask;
use headrace_protocol::messages::journal::Set;
use roaring::RoaringTreemap;

use super::leases::Leases;
use super::marks::Marks;
use super::rule::Rule;
use super::task::Task;
use crate::rows::Table;

impl Task {
    /// `finished` are the numbers of leases, of any task, that count as acknowledged. `None` if it has nothing to save.
    pub fn save(
        &self,
        partition: &str,
        name: &str,
        finished: &[u64],
        leases: &Leases,
        sets: &mut Vec<Set>,
    ) -> Option<SavedTask> {
        let marks = self.marks_after(self.marks.clone(), [partition, name], finished, leases);
        let draws: Vec<_> =
            self.queues.iter().filter_map(|queue| queue.selection.as_ref()?.save(&marks.leased)).collect();
        (!marks.is_empty() || marks.deliveries > 0 || !draws.is_empty() || !self.bookmarks.is_empty()).then(|| {
            let saved = marks.save(name, sets);
            let marks = self.bookmarks.all.iter().map(|(name, marks)| marks.save(name, sets)).collect();
            SavedTask { draws, marks, ..saved }
        })
    }

    /// A copy of the task's marks, as it would be if the `finished` leases were acknowledged, and no others granted.
    pub(super) fn marks_after(&self, mut marks: Marks, place: [&str; 2], finished: &[u64], leases: &Leases) -> Marks {
        marks.leased.clone_from(&self.marks.leased);
        let mut unfinished_batches = self.holders.values().map(|held| held.requests.len() as u64).sum::<u64>();
        let own = finished.iter().filter_map(|&number| leases.get(number));
        for lease in own.filter(|lease| lease.share.is_none() && lease.is_of(place)) {
            marks.succeed(&lease.held_rows(), lease.terms.uses.unwrap_or(1));
            unfinished_batches = unfinished_batches.saturating_sub(1);
        }
        if let Some(split) = &self.split {
            let (mut rows, uses, later_rounds) = split.progress_up_to(finished);
            let replicas = leases.of_task(place).filter(|(_, it)| it.share.is_some_and(|(seat, _)| seat.replicas > 1));
            let released =
                RoaringTreemap::from_iter(replicas.flat_map(|(_, it)| it.forfeited_rows()).map(|(row, _)| row));
            rows.retain(|&row| !released.contains(row));
            marks.succeed(&rows, uses);
            unfinished_batches += later_rounds as u64;
        }
        marks.deliveries = marks.deliveries.saturating_sub(unfinished_batches);
        marks
    }

    pub fn restore_marks(&mut self, saved: &SavedTask, table: &Table) {
        self.marks = Marks::restore(saved, table);
        self.bookmarks.all = saved.marks.iter().map(|it| (it.name.clone(), Marks::restore(it, table))).collect();
        self.bookmarks.have_changed = true;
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
