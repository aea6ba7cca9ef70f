//! A column that was read. Python decides what to build from it; the work for each row is done here.

use std::ops::Range;

use headrace_client_core::{Gathered, is_uniform};
use headrace_protocol::{CellInfo, Format, Kind, Layout, error};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use super::memory::Memory;
use super::pickler::pickler;
use crate::errors::Fallible;

/// Kind, dtype, layout, the first row's shape, and the axes on which other rows differ from it.
type Block<'a> = (i32, &'a str, i32, &'a [u64], Vec<usize>);

#[pyclass(frozen, module = "headrace._native")]
pub struct Column(Gathered);

impl From<Gathered> for Column {
    fn from(column: Gathered) -> Self {
        Self(column)
    }
}

impl Column {
    pub fn all(columns: Vec<Gathered>) -> Vec<Self> {
        columns.into_iter().map(Self).collect()
    }

    fn value<'py>(
        &self,
        cell: CellInfo<'_>,
        range: Range<usize>,
        rebuild: &Bound<'py, PyAny>,
    ) -> Fallible<Bound<'py, PyAny>> {
        let (py, format) = (rebuild.py(), &self.0.cells.formats()[cell.format]);
        let memory = || Memory::of_result(&self.0.buffer, range.clone());
        Ok(match format.kind() {
            Kind::Bytes => PyBytes::new(py, &self.0.buffer[range]).into_any(),
            Kind::Text => PyString::from_bytes(py, &self.0.buffer[range])?.into_any(),
            Kind::Pickle => pickler(py)?.loads.bind(py).call1((memory(),))?,
            _ => rebuild.call1((format.kind, &format.dtype, cell.shape, memory()))?,
        })
    }
}

#[pymethods]
impl Column {
    #[getter]
    fn field(&self) -> &str {
        &self.0.field
    }

    /// The axis to call ragged when the rows do not differ.
    #[getter]
    fn ragged_axis(&self) -> u32 {
        self.0.ragged_axis
    }

    fn __len__(&self) -> usize {
        self.0.cells.len()
    }

    /// Describes rows of one kind, dtype and rank, which lie end to end in [`memory`](Self::memory). With no rows,
    /// it describes the field's usual ones.
    fn block(&self) -> Option<Block<'_>> {
        let cells = self.0.usual.as_ref().unwrap_or(&self.0.cells);
        let (formats, first) = (cells.formats(), cells.iter().next()?.shape);
        if !is_uniform(cells) || cells.iter().any(|cell| cell.shape.len() != first.len()) {
            return None;
        }
        let varying = (0..first.len()).filter(|&axis| cells.iter().any(|cell| cell.shape[axis] != first[axis]));
        let format = &formats[0];
        let is_one_layout = formats.iter().all(|other| other.layout == format.layout);
        let layout = if is_one_layout { format.layout } else { Layout::List.into() };
        Some((format.kind, &format.dtype, layout, first, varying.collect()))
    }

    fn memory(&self) -> Memory {
        Memory::of_result(&self.0.buffer, 0..self.0.buffer.len())
    }

    /// Whether what was built around the memory of its preview now has its bytes.
    #[getter]
    fn is_as_previewed(&self) -> bool {
        self.0.is_as_previewed
    }

    /// The first row's dtype, and each row's shape.
    fn shapes(&self) -> (&str, Vec<&[u64]>) {
        let dtype = self.0.cells.formats().first().map_or("", |format| &format.dtype);
        (dtype, self.0.cells.iter().map(|cell| cell.shape).collect())
    }

    /// The running total of the rows' sizes on `axis`, as int64 from 0 on, and the least and greatest size.
    fn offsets<'py>(&self, py: Python<'py>, axis: usize) -> Fallible<(Bound<'py, PyBytes>, u64, u64)> {
        let (mut offsets, mut total, mut least, mut greatest) = (vec![[0; 8]], 0u64, u64::MAX, 0);
        for cell in self.0.cells.iter() {
            let &size = cell.shape.get(axis).ok_or_else(|| error!(InvalidInput, "a row has no axis {axis}"))?;
            (total, least, greatest) = (total.saturating_add(size), least.min(size), greatest.max(size));
            offsets.push(total.to_ne_bytes());
        }
        Ok((PyBytes::new(py, offsets.as_flattened()), least.min(greatest), greatest))
    }

    /// If all rows are pickled rows of whole-column containers, the descriptions of those.
    fn containers(&self) -> Option<Vec<&str>> {
        let is_contained = |format: &&Format| format.layout() == Layout::Dense && !format.has_shape();
        let formats = self.0.cells.formats().iter();
        formats.map(|format| Some(format).filter(is_contained).map(|format| format.dtype.as_str())).collect()
    }

    /// Each row's kind, dtype, shape and bytes.
    fn cells(&self) -> Vec<(i32, &str, &[u64], Memory)> {
        Vec::from_iter(self.0.ranges().map(|(cell, range)| {
            let format = &self.0.cells.formats()[cell.format];
            (format.kind, format.dtype.as_str(), cell.shape, Memory::of_result(&self.0.buffer, range))
        }))
    }

    /// One value for each row. `rebuild(kind, dtype, shape, memory)` is called for tensors, arrays and bundles.
    fn values<'py>(&self, rebuild: &Bound<'py, PyAny>) -> Fallible<Vec<Bound<'py, PyAny>>> {
        let values = self.0.ranges().enumerate().map(|(row, (cell, range))| {
            rebuild.py().check_signals()?;
            self.value(cell, range, rebuild).map_err(|failure| {
                failure.unreadable(rebuild.py(), format_args!("field {:?}, row {row}", self.field()))
            })
        });
        values.collect()
    }
}
