//! Runs the built-in samplers for their Python classes, whose state stays in the dicts that subclasses know.
//!
//! A direct call may have negative indexes, so rows are signed on Python's side.

use std::ops::Range;

use headrace_protocol::messages::{Fetch, Sampler, SamplerKind};
use headrace_protocol::{RowId, ensure};
use headrace_sampling::{Source, WEIGHT_ENTRY};
use pyo3::prelude::*;

use crate::errors::{Failure, Fallible};

/// `source` has the methods of [`Source`], and `puts` in place of `put_of`.
#[pyfunction]
pub fn sample(
    kind: &str,
    group_size: u64,
    ranks: u64,
    rows: i64,
    rank: Option<i64>,
    source: Bound<'_, PyAny>,
) -> Fallible<Option<Vec<i64>>> {
    ensure!(rows >= 0, InvalidInput, "batch_size must not be negative, and is {rows}");
    let kind = match kind {
        "Groups" => SamplerKind::Groups,
        "Balanced" => SamplerKind::Balanced,
        _ => SamplerKind::RankAware,
    };
    let sampler = Sampler { kind: kind.into(), group_size, ranks, ..Sampler::default() };
    // Only the source needs the real batch index, which may be any object.
    let fetch = Fetch { row_count: rows.cast_unsigned(), rank, batch_index: Some(0), ..Fetch::default() };
    let mut source = PythonSource { puts: source.getattr("puts")?.extract()?, source };
    Ok(headrace_sampling::sample(&sampler, &fetch, &mut source)?.as_deref().map(signed))
}

fn signed(rows: &[RowId]) -> Vec<i64> {
    rows.iter().map(|row| row.cast_signed()).collect()
}

struct PythonSource<'py> {
    source: Bound<'py, PyAny>,
    /// The first id and the row count of each put, ascending.
    puts: Vec<RowId>,
}

impl Source for PythonSource<'_> {
    type Error = Failure;

    fn recall(&mut self) -> Fallible<Option<Vec<RowId>>> {
        let rows: Option<Vec<i64>> = self.source.call_method0("recall")?.extract()?;
        Ok(rows.map(|rows| rows.into_iter().map(i64::cast_unsigned).collect()))
    }

    fn keep(&mut self, rows: &[RowId]) -> Fallible<()> {
        Ok(self.source.call_method1("keep", (signed(rows),)).map(drop)?)
    }

    fn promise(&mut self, shares: Vec<Vec<RowId>>) -> Fallible<()> {
        let shares: Vec<_> = shares.iter().map(|rows| signed(rows)).collect();
        Ok(self.source.call_method1("promise", (shares,)).map(drop)?)
    }

    fn ready(&self) -> Fallible<(u64, impl Iterator<Item = RowId>)> {
        let rows: Vec<i64> = self.source.call_method0("ready")?.extract()?;
        Ok((rows.len() as u64, rows.into_iter().map(i64::cast_unsigned)))
    }

    fn put_of(&self, row: RowId) -> Option<Range<RowId>> {
        let puts: &[[RowId; 2]] = self.puts.as_chunks().0;
        let &[first, rows] = puts[..puts.partition_point(|&[first, _]| first <= row)].last()?;
        Some(first..first.saturating_add(rows)).filter(|put| put.contains(&row))
    }

    fn weights(&self, rows: &[RowId]) -> Fallible<Option<Vec<Option<f64>>>> {
        Ok(self.source.call_method1("weights", (signed(rows), WEIGHT_ENTRY))?.extract()?)
    }
}

#[pyfunction]
pub fn balance(weights: Vec<f64>, bins: usize, equal_counts: bool) -> Vec<Vec<usize>> {
    headrace_sampling::balance(&weights, bins, equal_counts)
}
