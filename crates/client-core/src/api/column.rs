//! Columns on their way in.

use std::collections::HashMap;

use bytes::Bytes;
use headrace_protocol::limits::check_batch;
use headrace_protocol::{CellsBuilder, Format, Kind, Layout, Result, ensure, error};
use zerocopy::IntoBytes;

/// A type of tensor element. Python reads such tensors as torch tensors of the same dtype.
pub trait Element: sealed::Element {}

pub(crate) mod sealed {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    pub trait Element: FromBytes + IntoBytes + Immutable + Send + 'static {
        const TORCH_DTYPE: &str;
        const NUMPY_DTYPE: &str;
    }
}

macro_rules! elements {
    ($($element:ty: $torch:literal $numpy:literal,)+) => {$(
        impl Element for $element {}

        impl sealed::Element for $element {
            const TORCH_DTYPE: &str = $torch;
            const NUMPY_DTYPE: &str = $numpy;
        }
    )+};
}

elements! {
    u8: "uint8" "|u1", u16: "uint16" "<u2", u32: "uint32" "<u4", u64: "uint64" "<u8",
    i8: "int8" "|i1", i16: "int16" "<i2", i32: "int32" "<i4", i64: "int64" "<i8",
    f32: "float32" "<f4", f64: "float64" "<f8",
}

/// One value for each row of a put. A column that is malformed fails the put.
pub struct Column(pub(crate) Result<ColumnCells>);

#[derive(Default)]
pub(crate) struct ColumnCells {
    pub cells: CellsBuilder,
    pub parts: Vec<Bytes>,
    /// As for [`WrittenColumn::with_repeats`](headrace_protocol::messages::WrittenColumn::with_repeats).
    pub repeats: Vec<(usize, usize)>,
}

struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

fn tensor_format<T: Element>(layout: Layout) -> Format {
    Format::new(Kind::Tensor, layout, T::TORCH_DTYPE, size_of::<T>() as u64)
}

impl Column {
    /// A string for each row.
    pub fn texts(rows: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::plain(Kind::Text, rows.into_iter().map(|text| Bytes::from(text.into())))
    }

    /// A byte string for each row.
    pub fn bytes(rows: impl IntoIterator<Item: Into<Vec<u8>>>) -> Self {
        Self::plain(Kind::Bytes, rows.into_iter().map(|bytes| Bytes::from(bytes.into())))
    }

    /// A tensor in row-major order, whose first dimension counts the rows.
    pub fn dense<T: Element>(shape: &[usize], elements: Vec<T>) -> Self {
        let encode = || {
            let (&rows, row_shape) = shape.split_first().ok_or_else(|| error!(InvalidInput, "its shape is empty"))?;
            check_batch(rows, 1)?;
            let (count, expected) = (elements.len(), shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size)));
            ensure!(expected == Some(count), InvalidInput, "{count} elements do not make up shape {shape:?}");

            let mut cells = CellsBuilder::default();
            let format = cells.format(&tensor_format::<T>(Layout::Dense));
            let row_shape: Vec<_> = row_shape.iter().map(|&size| size as u64).collect();
            (0..rows).for_each(|_| cells.push(format, &row_shape, (count / rows * size_of::<T>()) as u64));
            Ok(ColumnCells { cells, parts: vec![Bytes::from_owner(Elements(elements))], repeats: Vec::new() })
        };
        Self(encode())
    }

    /// A one-dimensional tensor for each row, of any length.
    pub fn ragged<T: Element>(rows: impl IntoIterator<Item = Vec<T>>) -> Self {
        let mut column = ColumnCells::default();
        let format = column.cells.format(&tensor_format::<T>(Layout::Jagged));
        for row in rows {
            column.cells.push(format, &[row.len() as u64], row.as_bytes().len() as u64);
            column.parts.push(Bytes::from_owner(Elements(row)));
        }
        Self(Ok(column))
    }

    /// Each row so many times in succession, as for the rollouts of a prompt. Its bytes are stored once.
    pub fn repeat(self, times: usize) -> Self {
        Self(self.0.and_then(|ColumnCells { cells, parts, repeats }| {
            let (given, mut column) = (cells.finish(), ColumnCells { parts, ..ColumnCells::default() });
            ensure!(times > 0, InvalidInput, "its rows are repeated 0 times");
            check_batch(given.len().saturating_mul(times), 1)?;
            let firsts = HashMap::<_, _>::from_iter(repeats);
            for (row, cell) in given.iter().enumerate() {
                let (format, first) =
                    (column.cells.format(&given.formats()[cell.format]), firsts.get(&row).unwrap_or(&row) * times);
                for position in row * times..(row + 1) * times {
                    column.cells.push(format, cell.shape, cell.length);
                    column.repeats.extend((position != first).then_some((position, first)));
                }
            }
            Ok(column)
        }))
    }

    fn plain(kind: Kind, rows: impl Iterator<Item = Bytes>) -> Self {
        let mut column = ColumnCells { parts: rows.collect(), ..ColumnCells::default() };
        let format = column.cells.format(&Format::plain(kind));
        column.parts.iter().for_each(|part| column.cells.push(format, &[], part.len() as u64));
        Self(Ok(column))
    }
}
