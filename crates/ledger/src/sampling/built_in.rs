//! Runs the samplers that come with TransferQueue on a task's rows, and keeps their batches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use headrace_protocol::messages::{Fetch, SamplerKind, SavedSample};
use headrace_protocol::{Error, Result, RowId, Ticket, error};
use headrace_sampling::{Source, WEIGHT_ENTRY, cached_under, check, sample};

use super::describe;
use crate::consume::{Task, Want};
use crate::open_requests::Claim;
use crate::rows::{Scalar, Table};
use crate::shared::Shared;

/// Cache name, batch index and rank.
type SampleKey = (String, Option<i64>, i64);

struct Sample {
    rows: Vec<RowId>,
    /// The task that holds the rows until the rank fetches them, so that a faster rank cannot have them too.
    promised_to: Option<String>,
}

/// The batches that were chosen for a rank, so that all of its processes get the same.
#[derive(Default)]
pub struct Samples {
    cache: BTreeMap<SampleKey, Sample>,
    size_after_sweep: usize,
    /// Those that the journal has yet to hear of. `None` for all, and so if there is no journal.
    changed: Option<BTreeSet<SampleKey>>,
}

impl Samples {
    /// Empties the batches whose rows are all gone. They stay known, so that a process which comes late for one is told
    /// so, and does not get other rows than its peers did.
    pub fn sweep(&mut self, table: &Table) {
        if self.cache.len() > 2 * self.size_after_sweep {
            let is_gone = |sample: &&mut Sample| !sample.rows.iter().any(|&row| table.ids.contains(row));
            self.cache.values_mut().filter(is_gone).for_each(|sample| sample.rows = Vec::new());
            (self.size_after_sweep, self.changed) = (self.cache.len(), None);
        }
    }

    /// Each task with rows that it holds for a rank.
    pub fn promises(&self) -> impl Iterator<Item = (&String, &[RowId])> {
        self.cache.values().filter_map(|sample| Some((sample.promised_to.as_ref()?, &sample.rows[..])))
    }

    /// For a task that is rewound: drops the batches that it has not had in full.
    pub fn forget_unless(&mut self, task: &str, has_had: impl Fn(RowId) -> bool) {
        self.cache.retain(|(cache_name, ..), Sample { rows, promised_to }| match promised_to {
            Some(holder) => holder != task,
            None => cache_name != task || rows.iter().all(|&row| has_had(row)),
        });
        self.changed = None;
    }

    pub fn save(&self) -> Vec<SavedSample> {
        self.cache.iter().map(save).collect()
    }

    pub fn restore(saved: Vec<SavedSample>) -> Self {
        let mut samples = Self::default();
        samples.replay(saved);
        samples
    }

    pub fn restate(&mut self) {
        self.changed = None;
    }

    /// Those that have changed since the last call, and whether that is all of them.
    pub fn take_changes(&mut self) -> (Vec<SavedSample>, bool) {
        match self.changed.replace(BTreeSet::new()) {
            Some(keys) => (keys.iter().filter_map(|key| self.cache.get_key_value(key)).map(save).collect(), false),
            None => (self.save(), true),
        }
    }

    pub fn replay(&mut self, saved: Vec<SavedSample>) {
        self.cache.extend(saved.into_iter().map(|SavedSample { cache_name, batch_index, rank, rows, promised_to }| {
            ((cache_name, batch_index, rank), Sample { rows, promised_to })
        }));
    }

    /// Returns the one that it replaces.
    fn insert(&mut self, key: SampleKey, sample: Sample) -> Option<Sample> {
        self.changed.iter_mut().for_each(|changed| _ = changed.insert(key.clone()));
        self.cache.insert(key, sample)
    }
}

fn save(((cache_name, batch_index, rank), Sample { rows, promised_to }): (&SampleKey, &Sample)) -> SavedSample {
    let (cache_name, rows, promised_to) = (cache_name.clone(), rows.clone(), promised_to.clone());
    SavedSample { cache_name, batch_index: *batch_index, rank: *rank, rows, promised_to }
}

/// For a batch that no sampler has cached. A cached one stays consumed, since its rank gets it by asking again.
pub fn note_fetched(ticket: Ticket, fetch: &Fetch, rows: Vec<RowId>, shared: &mut Shared) {
    let (partition, task) = (fetch.partition.clone(), fetch.task.clone());
    shared.open_requests.open(ticket, Claim::Fetched { partition, task, rows }, None);
}

impl Task {
    /// Returns whether the fetch was answered.
    pub fn try_fetch(
        &mut self,
        queue: usize,
        ticket: Ticket,
        want: &mut Want,
        table: &Table,
        samples: &mut Samples,
        shared: &mut Shared,
    ) -> bool {
        if shared.settings.sampler.kind() == SamplerKind::Hosted {
            shared.host.consider(ticket, want, &self.queues[queue]);
            return false;
        }
        let Want::Fetch { fetch, .. } = want else { return false };
        // The sampler may have been replaced since the fetch came.
        let sampler = shared.settings.sampler;
        let place = cached_under(&sampler, fetch);
        let rows = check(&sampler, fetch).and_then(|()| {
            let place = place.unwrap_or_default();
            sample(&sampler, fetch, &mut Fetching { task: self, queue, fetch, place, table, samples })
        });
        let Some(rows) = rows.transpose() else { return false };
        let outcome = rows.and_then(|rows| {
            if rows.is_empty() || !rows.iter().all(|&row| table.ids.contains(row)) {
                // The rest may have been promised to this rank.
                if sampler.kind() == SamplerKind::Balanced {
                    self.let_go(&table.stored(rows), table);
                }
                return Err(error!(
                    NotFound,
                    "rows of that batch_index have been cleared; use another, or clear_partition"
                ));
            }
            Ok((describe(table, &rows, &fetch.fields, true, shared)?, rows))
        });
        match outcome {
            Ok((described, rows)) => {
                self.consume(&rows);
                shared.open_requests.answer(ticket, described);
                if place.is_none() {
                    note_fetched(ticket, fetch, rows, shared);
                }
            }
            Err(refusal) => shared.open_requests.answer(ticket, refusal),
        }
        true
    }
}

/// What a sampler sees of a task while it serves one fetch.
struct Fetching<'a> {
    task: &'a mut Task,
    queue: usize,
    fetch: &'a Fetch,
    /// The batch index and the rank.
    place: (Option<i64>, i64),
    table: &'a Table,
    samples: &'a mut Samples,
}

impl Fetching<'_> {
    fn key(&self, rank: i64) -> SampleKey {
        (self.fetch.cache_name.as_ref().unwrap_or(&self.fetch.task).clone(), self.place.0, rank)
    }
}

impl Source for Fetching<'_> {
    type Error = Error;

    fn recall(&mut self) -> Result<Option<Vec<RowId>>> {
        let rows = self.samples.cache.get(&self.key(self.place.1)).map(|sample| sample.rows.clone());
        rows.iter().try_for_each(|rows| self.keep(rows)).map(|()| rows)
    }

    fn keep(&mut self, rows: &[RowId]) -> Result<()> {
        self.samples.insert(self.key(self.place.1), Sample { rows: rows.to_vec(), promised_to: None });
        Ok(())
    }

    fn promise(&mut self, shares: Vec<Vec<RowId>>) -> Result<()> {
        self.task.hold(&shares.concat());
        for (rank, rows) in (0..).zip(shares) {
            let share = Sample { rows, promised_to: Some(self.fetch.task.clone()) };
            if let Some(Sample { rows, promised_to: Some(_) }) = self.samples.insert(self.key(rank), share) {
                self.task.let_go(&rows, self.table);
            }
        }
        Ok(())
    }

    fn ready(&self) -> Result<(u64, impl Iterator<Item = RowId>)> {
        let ready = &self.task.queues[self.queue].ready;
        Ok((ready.len(), ready.iter()))
    }

    fn put_of(&self, row: RowId) -> Option<Range<RowId>> {
        Some(self.table.rows[&row].put_range(row))
    }

    fn weights(&self, rows: &[RowId]) -> Result<Option<Vec<Option<f64>>>> {
        let weight = |row| Scalar::in_tag(self.table.rows[row].tag(), WEIGHT_ENTRY)?.as_float();
        Ok(Some(rows.iter().map(weight).collect()))
    }
}
