//! The four samplers that come with TransferQueue.

use std::collections::BTreeMap;
use std::ops::Range;

use headrace_protocol::messages::{Fetch, Sampler, SamplerKind, SavedSample};
use headrace_protocol::{Result, RowId, Ticket, ensure, error};

use super::describe;
use crate::balance;
use crate::consume::{Task, Want};
use crate::open_requests::Claim;
use crate::rows::{Scalar, Table};
use crate::shared::Shared;

/// The tag entry by which the balanced sampler weighs a row.
const WEIGHT_ENTRY: &str = "total_lengths";

/// The first `count` runs of `size` consecutive ids among the ascending `ready`, or `None` if there are fewer.
///
/// `put_of` gives the ids that were created together with one. If they are whole groups, runs align to their start, so
/// that none mixes two prompts. Other rows are grouped by adjacency alone.
pub fn first_groups(
    ready: impl Iterator<Item = RowId>,
    size: u64,
    count: u64,
    put_of: impl Fn(RowId) -> Option<Range<RowId>>,
) -> Option<Vec<RowId>> {
    let wanted = size.saturating_mul(count);
    let (mut chosen, mut run_length, mut run_origin) = (Vec::<RowId>::new(), 0, None);
    for id in ready {
        if run_length == 0 && chosen.len() as u64 == wanted {
            break;
        }
        let origin = put_of(id).filter(|put| (put.end - put.start) % size == 0).map(|put| put.start);
        if origin != run_origin || chosen.last().and_then(|last| last.checked_add(1)) != Some(id) {
            chosen.truncate(chosen.len() - run_length as usize);
            (run_length, run_origin) = (0, origin);
        }
        if run_length > 0 || origin.is_none_or(|start| (id - start) % size == 0) {
            chosen.push(id);
            run_length = (run_length + 1) % size;
        }
    }
    (run_length == 0 && chosen.len() as u64 == wanted).then_some(chosen)
}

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
}

impl Samples {
    /// Empties the batches whose rows are all gone. They stay known, so that a process which comes late for one is told
    /// so, and does not get other rows than its peers did.
    pub fn sweep(&mut self, table: &Table) {
        if self.cache.len() > 2 * self.size_after_sweep {
            self.cache
                .values_mut()
                .filter(|sample| !sample.is_alive(table))
                .for_each(|sample| sample.rows = Vec::new());
            self.size_after_sweep = self.cache.len();
        }
    }

    /// Each task with rows that it holds for a rank.
    pub fn promises(&self) -> impl Iterator<Item = (&String, &[RowId])> {
        self.cache.values().filter_map(|sample| Some((sample.promised_to.as_ref()?, &sample.rows[..])))
    }

    pub fn save(&self) -> Vec<SavedSample> {
        let saved = self.cache.iter().map(|((cache_name, batch_index, rank), sample)| SavedSample {
            cache_name: cache_name.clone(),
            batch_index: *batch_index,
            rank: *rank,
            rows: sample.rows.clone(),
            promised_to: sample.promised_to.clone(),
        });
        saved.collect()
    }

    pub fn restore(saved: Vec<SavedSample>) -> Self {
        let samples = saved.into_iter().map(|SavedSample { cache_name, batch_index, rank, rows, promised_to }| {
            ((cache_name, batch_index, rank), Sample { rows, promised_to })
        });
        Self { cache: samples.collect(), size_after_sweep: 0 }
    }

    fn recall(&mut self, key: &SampleKey) -> Option<Vec<RowId>> {
        let sample = self.cache.get_mut(key)?;
        sample.promised_to = None;
        Some(sample.rows.clone())
    }
}

impl Sample {
    fn is_alive(&self, table: &Table) -> bool {
        self.rows.iter().any(|&row| table.ids.contains(row))
    }
}

fn group_size(sampler: &Sampler, fetch: &Fetch) -> u64 {
    let has_groups = matches!(sampler.kind(), SamplerKind::Groups | SamplerKind::Balanced);
    if has_groups { fetch.group_size.unwrap_or(sampler.group_size) } else { 1 }
}

pub fn check(sampler: &Sampler, fetch: &Fetch) -> Result<()> {
    let (rows, size) = (fetch.row_count, group_size(sampler, fetch));
    ensure!(size > 0, InvalidInput, "n_samples_per_prompt must be positive");
    ensure!(rows % size == 0, InvalidInput, "batch_size ({rows}) must be a multiple of n_samples_per_prompt ({size})");
    match sampler.kind() {
        SamplerKind::RankAware => {
            let is_complete = fetch.rank.and(fetch.batch_index).is_some();
            ensure!(is_complete, InvalidInput, "RankAwareSampler needs dp_rank and batch_index in sampling_config");
            ensure!(fetch.rank >= Some(0), InvalidInput, "dp_rank must be greater than or equal to 0");
        }
        SamplerKind::Balanced => {
            ensure!(fetch.rank.unwrap_or(0) >= 0, InvalidInput, "dp_rank must be greater than or equal to 0")
        }
        _ => {}
    }
    Ok(())
}

/// Whether the sampler has nothing for this request, however many rows may come.
pub fn is_futile(sampler: &Sampler, fetch: &Fetch) -> bool {
    match sampler.kind() {
        SamplerKind::Hosted => false,
        SamplerKind::Balanced if fetch.rank.unwrap_or(0) as u64 >= sampler.ranks => true,
        _ => fetch.row_count == 0,
    }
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
        let rows = check(&sampler, fetch).map(|()| self.sample(queue, &sampler, fetch, table, samples)).transpose();
        let Some(rows) = rows else { return false };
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
                let is_cached = sampler.kind() == SamplerKind::Balanced
                    || (sampler.kind() != SamplerKind::Sequential && fetch.rank.is_some());
                if !is_cached {
                    note_fetched(ticket, fetch, rows, shared);
                }
            }
            Err(refusal) => shared.open_requests.answer(ticket, refusal),
        }
        true
    }

    fn sample(
        &mut self,
        queue: usize,
        sampler: &Sampler,
        fetch: &Fetch,
        table: &Table,
        samples: &mut Samples,
    ) -> Option<Vec<RowId>> {
        let (kind, size) = (sampler.kind(), group_size(sampler, fetch));
        let (ranks, rank, batch_index) = match kind {
            SamplerKind::Sequential => (1, None, None),
            SamplerKind::Balanced => (sampler.ranks, fetch.rank.or(Some(0)), fetch.batch_index.or(Some(0))),
            _ => (1, fetch.rank, fetch.batch_index),
        };
        let key_of = |rank| (fetch.cache_name.as_ref().unwrap_or(&fetch.task).clone(), batch_index, rank);
        if let Some(rows) = rank.and_then(|rank| samples.recall(&key_of(rank))) {
            return Some(rows);
        }

        let (ready, wanted) = (&self.queues[queue].ready, fetch.row_count.saturating_mul(ranks));
        let rows = match size {
            _ if ready.len() < wanted => return None,
            1 => ready.iter().take(wanted as usize).collect(),
            _ => first_groups(ready.iter(), size, wanted / size, |id| Some(table.rows[&id].put_range(id)))?,
        };
        if kind != SamplerKind::Balanced {
            samples.cache.extend(rank.map(|rank| (key_of(rank), Sample { rows: rows.clone(), promised_to: None })));
            return Some(rows);
        }

        self.hold(&rows);
        let weight =
            |row| Scalar::in_tag(table.rows[row].tag(), WEIGHT_ENTRY).and_then(|it| it.as_float()).unwrap_or(1.0);
        let groups: Vec<_> = rows.chunks(size as usize).collect();
        let weights: Vec<_> = groups.iter().map(|group| group.iter().map(weight).sum()).collect();
        for (rank, bin) in (0..).zip(balance(&weights, ranks as usize, true)) {
            let rows = bin.iter().flat_map(|&position| groups[position]).copied().collect();
            let replaced = samples.cache.insert(key_of(rank), Sample { rows, promised_to: Some(fetch.task.clone()) });
            if let Some(Sample { rows, promised_to: Some(_) }) = replaced {
                self.let_go(&rows, table);
            }
        }
        samples.recall(&key_of(rank?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_align_to_the_put_that_made_them() {
        let ready = || [2, 3, 4, 5, 6, 7].into_iter();
        assert_eq!(first_groups(ready(), 4, 1, |_| Some(0..8)), Some(vec![4, 5, 6, 7]));
        assert_eq!(first_groups(ready().take(5), 4, 1, |_| Some(0..8)), None);
        assert_eq!(first_groups(ready(), 4, 1, |_| None), Some(vec![2, 3, 4, 5]));
    }

    #[test]
    fn a_loose_row_joins_no_aligned_group() {
        let put_of = |id| Some(if id == 0 { 0..1 } else { 1..3 });
        assert_eq!(first_groups(0..3, 2, 1, put_of), Some(vec![1, 2]));
    }
}
