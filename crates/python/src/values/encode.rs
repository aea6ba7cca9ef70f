//! Collects a put's columns. Python says what each value is; the work for each row is done here.

use bytes::Bytes;
use foldhash::HashMap;
use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::WrittenColumn;
use headrace_protocol::{Cells, CellsBuilder, Format, Kind, Layout, error};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::loans::{Loans, Outstanding};
use super::pickler::pickler;
use super::tensors::{Torch, UsualTensor};
use crate::errors::Fallible;

/// How far a value is searched before it is left to the general pickler.
const PLAIN_DEPTH_MAX: usize = 32;
const PLAIN_ITEMS_MAX: usize = 1 << 20;

/// To share less would cost the controller more than it saves the units.
pub const SHARED_BYTES_MIN: u64 = 512;

/// Kind, dtype, element size, shape, and the buffers that hold the bytes.
type Described<'py> = (i32, PyBackedStr, u64, Vec<u64>, Vec<Bound<'py, PyAny>>);

/// The rows of one column so far, of which later ones may be repeats.
#[derive(Default)]
struct Rows<'py> {
    cells: CellsBuilder,
    count: usize,
    /// How many there will be.
    total: usize,
    repeats: Vec<(usize, usize)>,
    /// By address. Each is held, or another could come to have its address.
    objects: HashMap<usize, (Bound<'py, PyAny>, Row)>,
    /// The first with each span of memory, which several views can have.
    spans: HashMap<(usize, usize), usize>,
}

#[derive(Clone)]
struct Row {
    /// The position of the first that has its bytes.
    first: usize,
    format: usize,
    shape: Vec<u64>,
    length: u64,
}

impl Rows<'_> {
    fn push(&mut self, row: &Row) {
        self.cells.push(row.format, &row.shape, row.length);
        self.repeats.extend((row.first != self.count).then_some((self.count, row.first)));
        self.count += 1;
    }
}

#[pyclass(module = "headrace._native")]
#[derive(Default)]
pub struct Columns {
    columns: Vec<WrittenColumn>,
    loans: Loans,
    torch: Option<Torch>,
}

impl Columns {
    pub fn finish(&mut self) -> (Vec<WrittenColumn>, (Vec<Bytes>, Outstanding)) {
        let Self { columns, loans, .. } = std::mem::take(self);
        (columns, loans.into_parts())
    }

    fn usual_tensor<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Option<UsualTensor<'py>>> {
        self.torch.as_ref().map_or(Ok(None), |torch| torch.usual_tensor(value))
    }

    /// The format, the shape and the length of a cell.
    fn borrow_cell<'py>(
        &mut self,
        layout: Layout,
        value: &Bound<'py, PyAny>,
        describe: &Bound<'py, PyAny>,
    ) -> Fallible<(Format, Vec<u64>, u64)> {
        if layout == Layout::List
            && let Some((kind, length)) = self.borrow_plain(value)?
        {
            return Ok((Format::plain(kind), Vec::new(), length));
        }
        // The rows of a container are pickled, whatever they are.
        if layout != Layout::Dense
            && let Some(tensor) = self.usual_tensor(value)?
        {
            let length = self.loans.borrow_tensor(&tensor);
            return Ok((Format::new(Kind::Tensor, layout, &tensor.dtype, tensor.element_bytes), tensor.shape, length));
        }
        let (kind, dtype, element_bytes, shape, buffers): Described<'_> = describe.call1((value,))?.extract()?;
        let length = buffers.into_iter().map(|buffer| self.loans.borrow(buffer)).sum::<PyResult<_>>()?;
        Ok((Format { kind, layout: layout.into(), dtype: dtype.to_string(), element_bytes }, shape, length))
    }

    /// The format of a cell, if it can be told without asking Python.
    fn borrow_plain(&mut self, value: &Bound<'_, PyAny>) -> Fallible<Option<(Kind, u64)>> {
        if let Some(length) = value.cast_exact().ok().and_then(|text| self.loans.borrow_text(text)) {
            return Ok(Some((Kind::Text, length)));
        }
        if value.is_exact_instance_of::<PyBytes>() {
            return Ok(Some((Kind::Bytes, self.loans.borrow(value.clone())?)));
        }
        if !is_plain(value, 0, &mut { PLAIN_ITEMS_MAX }) {
            return Ok(None);
        }
        let pickled = pickler(value.py())?.dumps_plain.bind(value.py()).call1((value, 5))?;
        Ok(Some((Kind::Pickle, self.loans.borrow(pickled)?)))
    }

    fn add_row<'py>(
        &mut self,
        rows: &mut Rows<'py>,
        layout: Layout,
        value: Bound<'py, PyAny>,
        describe: &Bound<'py, PyAny>,
    ) -> Fallible<()> {
        if let Some((_, row)) = rows.objects.get(&value.as_ptr().addr()) {
            rows.push(&row.clone());
            return Ok(());
        }
        let (before, first) = (self.loans.count(), rows.count);
        let (format, shape, length) = self.borrow_cell(layout, &value, describe)?;
        let mut row = Row { first, format: rows.cells.format(&format), shape, length };
        if row.length >= SHARED_BYTES_MIN && rows.total > 1 {
            if rows.objects.is_empty() {
                rows.objects.reserve(rows.total);
                rows.spans.reserve(rows.total);
            }
            if let &[span] = self.loans.spans_since(before) {
                row.first = *rows.spans.entry(span).or_insert(first);
            }
            if row.first != first {
                self.loans.give_back_since(before);
            }
            rows.objects.insert(value.as_ptr().addr(), (value, row.clone()));
        }
        rows.push(&row);
        Ok(())
    }

    /// `length` bytes have been borrowed for it.
    fn push_dense(&mut self, field: String, format: Format, shape: &[u64], length: u64) -> Fallible<()> {
        let (&rows, row_shape) =
            shape.split_first().ok_or_else(|| error!(InvalidInput, "it has no dimensions, so it has no rows"))?;
        self.check_room(rows as usize)?;
        self.push(field, Cells::alike(rows as usize, format, row_shape, length / rows.max(1)), None, &[]);
        Ok(())
    }

    fn push(&mut self, field: String, cells: Cells, ragged_axis: Option<u32>, repeats: &[(usize, usize)]) {
        self.columns.push(WrittenColumn::new(field, cells, ragged_axis).with_repeats(self.columns.len(), repeats));
    }
}

#[pymethods]
impl Columns {
    #[new]
    #[pyo3(signature = (torch = None))]
    fn new(torch: Option<Torch>) -> Self {
        Self { torch, ..Self::default() }
    }

    /// Returns whether it is a [usual tensor](super::tensors), and has been added.
    fn add_if_usual(&mut self, field: &str, column: &Bound<'_, PyAny>) -> Fallible<bool> {
        let Some(tensor) = self.usual_tensor(column)? else { return Ok(false) };
        let format = Format::new(Kind::Tensor, Layout::Dense, &tensor.dtype, tensor.element_bytes);
        let length = self.loans.borrow_tensor(&tensor);
        self.push_dense(field.into(), format, &tensor.shape, length).map(|()| true)
    }

    /// Whether one more column of this many rows is within the limits.
    fn check_room(&self, rows: usize) -> Fallible<()> {
        Ok(check_batch(rows, self.columns.len() + 1)?)
    }

    /// A contiguous tensor or array, whose first dimension counts the rows.
    fn add_dense(
        &mut self,
        field: String,
        kind: i32,
        dtype: String,
        element_bytes: u64,
        shape: Vec<u64>,
        memory: Bound<'_, PyAny>,
    ) -> Fallible<()> {
        let length = self.loans.borrow(memory)?;
        self.push_dense(field, Format { kind, layout: Layout::Dense.into(), dtype, element_bytes }, &shape, length)
    }

    /// Rows that lie end to end and are ragged on their first axis. `shape` is that of all of them together.
    fn add_jagged(
        &mut self,
        field: String,
        dtype: &str,
        element_bytes: u64,
        mut shape: Vec<u64>,
        offsets: Vec<u64>,
        memory: Bound<'_, PyAny>,
    ) -> Fallible<()> {
        self.check_room(offsets.len().saturating_sub(1))?;
        self.loans.borrow(memory)?;
        let (mut cells, format) =
            (CellsBuilder::for_rows(offsets.len()), Format::new(Kind::Tensor, Layout::Jagged, dtype, element_bytes));
        let index = cells.format(&format);
        for bounds in offsets.windows(2) {
            let malformed = || error!(InvalidInput, "its offsets do not ascend");
            *shape.first_mut().ok_or_else(malformed)? = bounds[1].checked_sub(bounds[0]).ok_or_else(malformed)?;
            cells.push(index, &shape, format.bytes_of(&shape).ok_or_else(malformed)?);
        }
        self.push(field, cells.finish(), Some(0), &[]);
        Ok(())
    }

    /// One value for each row. `describe` is called with those that are neither built-in nor usual tensors.
    #[pyo3(signature = (field, layout, values, describe, ragged_axis = None))]
    fn add_rows<'py>(
        &mut self,
        field: String,
        layout: i32,
        values: &Bound<'py, PyAny>,
        describe: &Bound<'py, PyAny>,
        ragged_axis: Option<u32>,
    ) -> Fallible<()> {
        let count = values.len()?;
        self.check_room(count)?;
        let (py, layout) = (values.py(), Layout::try_from(layout).unwrap_or_default());
        let mut rows = Rows { total: count, ..Rows::default() };
        for (row, value) in values.try_iter()?.enumerate() {
            py.check_signals()?;
            let added = self.add_row(&mut rows, layout, value?, describe);
            added.map_err(|failure| failure.refusing(py, format_args!("row {row}")))?;
        }
        self.push(field, rows.cells.finish(), ragged_axis, &rows.repeats);
        Ok(())
    }
}

/// Whether the value is made of built-in scalars and containers alone.
fn is_plain(value: &Bound<'_, PyAny>, depth: usize, items_left: &mut usize) -> bool {
    if depth > PLAIN_DEPTH_MAX || *items_left == 0 {
        return false;
    }
    *items_left -= 1;
    let mut holds = |item: Bound<'_, PyAny>| is_plain(&item, depth + 1, items_left);
    if let Ok(list) = value.cast_exact::<PyList>() {
        list.iter().all(holds)
    } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
        tuple.iter().all(holds)
    } else if let Ok(dict) = value.cast_exact::<PyDict>() {
        dict.iter().all(|(key, item)| holds(key) && holds(item))
    } else {
        value.is_none()
            || value.is_exact_instance_of::<PyString>()
            || value.is_exact_instance_of::<PyInt>()
            || value.is_exact_instance_of::<PyFloat>()
            || value.is_exact_instance_of::<PyBool>()
            || value.is_exact_instance_of::<PyBytes>()
    }
}
