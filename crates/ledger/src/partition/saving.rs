//! A partition in a checkpoint, apart from its rows.

use headrace_protocol::messages::journal::Set;
use headrace_protocol::messages::{SamplerKind, SavedPartition};
use roaring::RoaringTreemap;

use super::Partition;
use crate::consume::Leases;
use crate::rows::{Census, Table};
use crate::sampling::Samples;
use crate::shared::Shared;

impl Partition {
    /// `sets` gets the acknowledged rows, as in a [`CutMade`](headrace_protocol::messages::CutMade).
    pub fn save(&self, finished: &[u64], leases: &Leases, sets: &mut Vec<Set>) -> SavedPartition {
        let Partition { name, table, tasks, samples, lifetime, .. } = self;
        SavedPartition {
            name: name.clone(),
            fields: table.fields.iter().map(|(name, field)| field.save(name)).collect(),
            tasks: tasks
                .iter()
                .filter_map(|(task_name, task)| task.save(name, task_name, finished, leases, sets))
                .collect(),
            samples: samples.save(),
            reserved_start: table.reserved.start,
            reserved_end: table.reserved.end,
            is_sealed: table.is_sealed,
            lifetime: lifetime.clone(),
            limit: table.limit,
            once_tethered: table.once_tethered.iter().collect(),
        }
    }

    pub fn restore(&mut self, mut table: Table, census: Census, mut saved: SavedPartition, shared: &mut Shared) {
        table.restore_fields(&saved.fields);
        // The ids that were reserved may have been given to rows since the save, so as many new ones take their place.
        let start = shared.history.next_row;
        shared.history.next_row += saved.reserved_end - saved.reserved_start;
        (table.reserved, table.is_sealed) = (start..shared.history.next_row, saved.is_sealed);
        (table.limit, table.once_tethered) =
            (saved.limit, RoaringTreemap::from_iter(&saved.once_tethered) & &table.ids);
        shared.row_count += table.rows.len() as u64;
        for task in &saved.tasks {
            self.tasks.entry(task.name.clone()).or_default().restore_marks(task, &table);
        }
        // Rows that are held for a rank which this sampler does not have would never be fetched.
        let sampler = shared.settings.sampler;
        let ranks = if sampler.kind() == SamplerKind::Balanced { sampler.ranks } else { 0 };
        saved.samples.retain(|sample| sample.promised_to.is_none() || (sample.rank as u64) < ranks);
        (self.samples, self.lifetime) = (Samples::restore(saved.samples), saved.lifetime);
        for (task, rows) in self.samples.promises() {
            let marks = &mut self.tasks.entry(task.clone()).or_default().marks;
            let held: Vec<_> = rows.iter().copied().filter(|&row| table.ids.contains(row) && !marks.has(row)).collect();
            marks.lease(&held);
        }
        self.tasks.values_mut().for_each(|task| task.rebuild_queues(&table));
        for task in &saved.tasks {
            self.tasks.entry(task.name.clone()).or_default().restore_draws(task, &table);
        }
        (self.census, self.table) = (census, table);
        // A batch that was saved as acknowledged may have been the last use of its rows.
        self.clear_finished(self.table.ids.clone(), shared);
    }
}
