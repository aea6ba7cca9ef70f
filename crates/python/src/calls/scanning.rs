//! Looking at rows, in a deployment or in a checkpoint.

use std::collections::BTreeMap;
use std::path::PathBuf;

use headrace_client_core::{SavedRows, Scanned};
use headrace_ledger::Filter;
use headrace_protocol::messages::{self, Fields, LocatedColumn, PartitionSummary, SavedPartition, Summarize};
use pyo3::prelude::*;

use super::client::Client;
use crate::arguments::{Any, count, name, optional_names};
use crate::errors::Fallible;
use crate::running::{Call, object};
use crate::values::{Column, encode_filter, present_group, read_tags};

/// A request for one page.
#[pyclass(frozen, module = "headrace._native")]
pub struct Scan(messages::Scan);

#[pyclass(frozen, module = "headrace._native")]
pub struct ScanPage {
    scan: messages::Scan,
    page: messages::ScanPage,
    #[pyo3(get)]
    columns: Vec<Py<Column>>,
}

/// A partition of a checkpoint.
#[pyclass(module = "headrace._native")]
pub struct Saved(SavedRows);

/// Of cells of one kind, dtype and rank: their count, their bytes, and the least and greatest size on each axis.
type Tally = (u64, u64, Vec<(u64, u64)>);
/// Whether it is sealed, its fields, and for each task the rows that it has acknowledged, has leased and has set aside.
type Outline<'a> = (bool, Vec<&'a String>, BTreeMap<&'a String, (u64, u64, u64)>);

#[pymethods]
impl Scan {
    #[new]
    #[pyo3(signature = (partition, fields, filter, rows, *, bytes_max = None, key = None, needs_all_fields = false, with_unfinished = false, only_describes = false))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's")]
    fn new(
        partition: Any,
        fields: Option<Any>,
        filter: Option<Any>,
        rows: Any,
        bytes_max: Option<u64>,
        key: Option<String>,
        needs_all_fields: bool,
        with_unfinished: bool,
        only_describes: bool,
    ) -> Fallible<Self> {
        let scan = messages::Scan {
            partition: name("partition", partition)?.into(),
            filter: encode_filter(filter)?,
            key,
            fields: optional_names("field", fields)?.map(|names| Fields { names }),
            needs_all_fields,
            with_unfinished,
            only_describes,
            rows_max: count("`rows`", rows)?,
            bytes_max,
            cursor: None,
        };
        Filter::parse(&scan.filter)?;
        scan.check()?;
        Ok(Self(scan))
    }

    #[getter]
    fn fields(&self) -> Option<&Vec<String>> {
        self.0.fields.as_ref().map(|fields| &fields.names)
    }

    fn read(&self, client: &Client) -> Call {
        let scan = self.0.clone();
        Call::new(client.wire().scan(scan.clone()), |py, scanned| object(py, ScanPage::of(py, scan, scanned)?))
    }
}

impl ScanPage {
    fn of(py: Python<'_>, scan: messages::Scan, (page, columns): Scanned) -> PyResult<Self> {
        let columns = Column::all(columns).into_iter().map(|column| Py::new(py, column)).collect::<PyResult<_>>()?;
        Ok(Self { scan, page, columns })
    }
}

#[pymethods]
impl ScanPage {
    fn __len__(&self) -> usize {
        self.page.row_count as usize
    }

    /// `None` at the end.
    #[getter]
    fn next(&self) -> Option<Scan> {
        self.page.next.map(|cursor| Scan(messages::Scan { cursor: Some(cursor), ..self.scan.clone() }))
    }

    #[getter]
    fn activity(&self) -> u64 {
        self.page.activity
    }

    /// For each column, the rows that have it.
    #[getter]
    fn positions(&self) -> Vec<&Vec<u32>> {
        self.page.holders.iter().map(|holders| &holders.positions).collect()
    }

    /// Gives the keys, the groups and the tags. `loads` takes the place of the unpickler.
    #[pyo3(signature = (loads = None))]
    fn labels<'py>(&self, py: Python<'py>, loads: Option<Bound<'py, PyAny>>) -> Fallible<Bound<'py, PyAny>> {
        let rows = &self.page.rows;
        let groups = rows.groups.iter()?.map(|label| present_group(py, label)).collect::<PyResult<Vec<_>>>()?;
        object(py, (Vec::from_iter(rows.optional_keys()?), groups, read_tags(py, &rows.tags, loads)?))
    }

    /// If the scan only describes: each field, its unfinished cells, and a tally for each kind, dtype and rank.
    fn tallies<'py>(&self, py: Python<'py>) -> Fallible<Bound<'py, PyAny>> {
        let columns = self.page.columns.iter().zip(&self.page.holders);
        object(py, Vec::from_iter(columns.map(|(column, it)| (&column.field, it.unfinished_count, tally(column)))))
    }
}

fn tally(LocatedColumn { cells, .. }: &LocatedColumn) -> BTreeMap<(i32, &str, usize), Tally> {
    let mut tallies = BTreeMap::<_, Tally>::new();
    for cell in cells.iter() {
        let format = &cells.formats()[cell.format];
        let dtype = format.tensor_dtype().unwrap_or(if format.has_shape() { &format.dtype } else { "" });
        let (rows, bytes, sizes) = tallies.entry((format.kind, dtype, cell.shape.len())).or_default();
        (*rows, *bytes) = (*rows + 1, bytes.saturating_add(cell.length));
        sizes.resize(cell.shape.len(), (u64::MAX, 0));
        sizes.iter_mut().zip(cell.shape).for_each(|(bounds, &size)| *bounds = (bounds.0.min(size), bounds.1.max(size)));
    }
    tallies
}

/// Gives each partition's [`Outline`], by its name.
#[pyfunction]
pub fn outline(client: &Client) -> Call {
    fn of(it: &PartitionSummary) -> (&String, Outline<'_>) {
        let tasks = it.tasks.iter().map(|task| (&task.name, (task.acknowledged, task.leased, task.set_aside)));
        (&it.name, (it.is_sealed, it.fields.keys().collect(), tasks.collect()))
    }
    Call::new(client.wire().inspect(Summarize {}), |py, summary| {
        object(py, BTreeMap::from_iter(summary.partitions.iter().map(of)))
    })
}

#[pymethods]
impl Saved {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, partition: &str) -> Fallible<Self> {
        let opened = py.detach(|| SavedRows::open(&path, partition));
        Ok(Self(opened.map_err(|error| error.context(format_args!("cannot read checkpoint {path:?}")))?))
    }

    /// As [`outline`].
    fn outline(&self) -> BTreeMap<&String, Outline<'_>> {
        fn of(it: &SavedPartition) -> (&String, Outline<'_>) {
            let tasks =
                it.tasks.iter().map(|it| (&it.name, (it.acknowledged.len() as u64, 0, it.set_aside.len() as u64)));
            (&it.name, (it.is_sealed, it.fields.iter().map(|field| &field.name).collect(), tasks.collect()))
        }
        self.0.state.partitions.iter().map(of).collect()
    }

    fn read(&mut self, py: Python<'_>, scan: &Scan) -> Fallible<ScanPage> {
        let filter = Filter::parse(&scan.0.filter)?;
        let scanned = py.detach(|| self.0.scan(&scan.0, |tag| filter.passes(tag)))?;
        Ok(ScanPage::of(py, scan.0.clone(), scanned)?)
    }
}
