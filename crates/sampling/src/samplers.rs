//! The four samplers that come with TransferQueue.

use std::ops::Range;

use headrace_protocol::messages::{Fetch, Sampler, SamplerKind};
use headrace_protocol::{Error, Result, RowId, ensure};

use crate::balance::balance;
use crate::groups::first_groups;

/// The tag entry by which the balanced sampler weighs a row.
pub const WEIGHT_ENTRY: &str = "total_lengths";

/// One fetch's view of a task's rows, and of the batches that are cached under the fetch's batch index.
pub trait Source {
    type Error: From<Error>;

    /// The batch that is cached for the fetch's rank, which is no longer promised from now on.
    fn recall(&mut self) -> Result<Option<Vec<RowId>>, Self::Error>;

    /// Caches a batch for the fetch's rank.
    fn keep(&mut self, rows: &[RowId]) -> Result<(), Self::Error>;

    /// Caches a share for each rank. Its rows are not ready until it is recalled, so a faster rank cannot have them.
    fn promise(&mut self, shares: Vec<Vec<RowId>>) -> Result<(), Self::Error>;

    /// How many rows are ready, and those rows, oldest first.
    fn ready(&self) -> Result<(u64, impl Iterator<Item = RowId>), Self::Error>;

    /// The rows that were created together with this one.
    fn put_of(&self, row: RowId) -> Option<Range<RowId>>;

    /// Each row's [`WEIGHT_ENTRY`], or `None` if there are no tags to look at.
    fn weights(&self, rows: &[RowId]) -> Result<Option<Vec<Option<f64>>>, Self::Error>;
}

fn group_size(sampler: &Sampler, fetch: &Fetch) -> u64 {
    let has_groups = matches!(sampler.kind(), SamplerKind::Groups | SamplerKind::Balanced);
    if has_groups { fetch.group_size.unwrap_or(sampler.group_size) } else { 1 }
}

/// Refuses a fetch before it waits, also if its batch is cached.
pub fn check(sampler: &Sampler, fetch: &Fetch) -> Result<()> {
    check_size(fetch.row_count, group_size(sampler, fetch))?;
    check_rank(sampler, fetch)
}

fn check_size(rows: u64, size: u64) -> Result<()> {
    ensure!(size > 0, InvalidInput, "n_samples_per_prompt must be positive");
    ensure!(
        rows.is_multiple_of(size),
        InvalidInput,
        "batch_size ({rows}) must be a multiple of n_samples_per_prompt ({size})"
    );
    Ok(())
}

fn check_rank(sampler: &Sampler, fetch: &Fetch) -> Result<()> {
    if sampler.kind() == SamplerKind::RankAware {
        let is_complete = fetch.rank.and(fetch.batch_index).is_some();
        ensure!(is_complete, InvalidInput, "RankAwareSampler needs dp_rank and batch_index in sampling_config");
    }
    let has_ranks = matches!(sampler.kind(), SamplerKind::RankAware | SamplerKind::Balanced);
    ensure!(!has_ranks || fetch.rank.unwrap_or(0) >= 0, InvalidInput, "dp_rank must be greater than or equal to 0");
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

/// The batch index and rank under which the fetch's batch is cached, so that all processes of the rank get the same.
pub fn cached_under(sampler: &Sampler, fetch: &Fetch) -> Option<(Option<i64>, i64)> {
    match sampler.kind() {
        SamplerKind::Sequential => None,
        SamplerKind::Balanced => Some((fetch.batch_index.or(Some(0)), fetch.rank.unwrap_or(0))),
        _ => Some((fetch.batch_index, fetch.rank?)),
    }
}

/// The fetch's rows, or `None` if too few are ready.
///
/// Like TransferQueue's classes it is more lenient than [`check`]: only a new batch, as a whole, must fit the groups.
pub fn sample<S: Source>(sampler: &Sampler, fetch: &Fetch, source: &mut S) -> Result<Option<Vec<RowId>>, S::Error> {
    check_rank(sampler, fetch)?;
    let is_cached = cached_under(sampler, fetch).is_some();
    if is_cached && let Some(rows) = source.recall()? {
        return Ok(Some(rows));
    }
    let is_split = sampler.kind() == SamplerKind::Balanced;
    let (size, ranks) = (group_size(sampler, fetch), if is_split { sampler.ranks } else { 1 });
    let wanted = fetch.row_count.saturating_mul(ranks);
    check_size(wanted, size)?;
    let chosen = match source.ready()? {
        (count, _) if count < wanted || wanted == 0 => None,
        (_, ready) if size == 1 => Some(ready.take(wanted as usize).collect()),
        (_, ready) => first_groups(ready, size, wanted / size, |row| source.put_of(row)),
    };
    let Some(rows) = chosen else { return Ok(None) };
    if is_split {
        source.promise(split(&rows, source.weights(&rows)?, size as usize, ranks as usize))?;
        return source.recall();
    }
    if is_cached {
        source.keep(&rows)?;
    }
    Ok(Some(rows))
}

/// Whole groups for each rank, in nearly equal weights. A row that has no weight counts as 1.
fn split(rows: &[RowId], weights: Option<Vec<Option<f64>>>, size: usize, ranks: usize) -> Vec<Vec<RowId>> {
    let Some(weights) = weights else { return rows.chunks(rows.len() / ranks).map(Vec::from).collect() };
    let sums: Vec<_> = weights.chunks(size).map(|group| group.iter().map(|it| it.unwrap_or(1.0)).sum()).collect();
    let rows_of = |bin: Vec<usize>| bin.iter().flat_map(|group| &rows[group * size..][..size]).copied().collect();
    balance(&sums, ranks, true).into_iter().map(rows_of).collect()
}
