//! Descriptions of cells: enough for a reader to size its buffers and rebuild the values.

use std::collections::HashMap;

use crate::limits::{DTYPE_BYTES_MAX, RANK_MAX};
use crate::{Result, ensure};

/// What a cell's bytes mean. Servers store it and never act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Kind {
    Bytes = 0,
    /// UTF-8.
    Text = 1,
    /// A torch tensor's elements, in row-major order.
    Tensor = 2,
    /// A NumPy array's elements, in row-major order.
    Array = 3,
    Pickle = 4,
    /// A pickle, with the tensors and arrays that were kept out of it.
    Bundle = 5,
    /// A tensor that a storage backend keeps. The cell has its shape and a [receipt](Format::receipt), and no bytes.
    TensorElsewhere = 6,
    /// Any other value that a storage backend keeps.
    ValueElsewhere = 7,
}

/// The kind of column that a cell was put in, which is the kind it comes back in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
pub enum Layout {
    List = 0,
    Dense = 1,
    Jagged = 2,
    Strided = 3,
}

#[derive(Clone, Eq, Hash, prost::Message)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "both look at every field")]
pub struct Format {
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    #[prost(enumeration = "Layout", tag = "2")]
    pub layout: i32,
    /// The element type of a tensor or array. For a pickled row of a dense column, the column's container.
    /// For a cell that is kept elsewhere, a colon and its receipt follow.
    #[prost(string, tag = "3")]
    pub dtype: String,
    #[prost(uint64, tag = "4")]
    pub element_bytes: u64,
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        let Self { kind, layout, dtype, element_bytes } = self;
        // An empty string has no page behind it, which costs `memcmp` 0.2 µs with AVX-512, once for each row of a list.
        (*kind, *layout, *element_bytes, dtype.len())
            == (other.kind, other.layout, other.element_bytes, other.dtype.len())
            && (dtype.is_empty() || *dtype == other.dtype)
    }
}

impl Format {
    pub fn new(kind: Kind, layout: Layout, dtype: &str, element_bytes: u64) -> Self {
        Self { kind: kind.into(), layout: layout.into(), dtype: dtype.to_owned(), element_bytes }
    }

    /// Of a value in a list that has no shape.
    pub fn plain(kind: Kind) -> Self {
        Self::new(kind, Layout::List, "", 0)
    }

    /// Of a value that a storage backend keeps. Only a tensor has a `dtype`.
    pub fn elsewhere(layout: Layout, dtype: Option<&str>, receipt: &str) -> Self {
        let kind = if dtype.is_some() { Kind::TensorElsewhere } else { Kind::ValueElsewhere };
        Self::new(kind, layout, &format!("{}:{receipt}", dtype.unwrap_or_default()), 0)
    }

    pub fn is_elsewhere(&self) -> bool {
        matches!(self.kind(), Kind::TensorElsewhere | Kind::ValueElsewhere)
    }

    /// What the backend needs to find the value. Servers store it and never act on it.
    pub fn receipt(&self) -> Option<&str> {
        self.is_elsewhere().then(|| self.dtype.split_once(':').map_or("", |(_, receipt)| receipt))
    }

    /// The element type of a torch tensor, wherever it is kept.
    pub fn tensor_dtype(&self) -> Option<&str> {
        match self.kind() {
            Kind::Tensor => Some(&self.dtype),
            Kind::TensorElsewhere => self.dtype.split(':').next(),
            _ => None,
        }
    }

    pub fn has_shape(&self) -> bool {
        matches!(self.kind(), Kind::Tensor | Kind::Array | Kind::TensorElsewhere)
    }

    /// Whether a value of this shape can grow at its end, and be sliced.
    pub fn is_sequence(&self, shape: &[u64]) -> bool {
        match self.kind() {
            Kind::Bytes | Kind::Text => true,
            Kind::Tensor | Kind::Array => !shape.is_empty(),
            _ => false,
        }
    }

    /// Fails unless it [is a sequence](Self::is_sequence). `verb` says what could then be done with it.
    pub fn check_sequence(&self, shape: &[u64], field: &str, row: usize, verb: &str) -> Result<()> {
        ensure!(
            self.is_sequence(shape),
            InvalidInput,
            "field {field:?}: row {row} cannot be {verb}: only strings, bytes, and tensors and arrays with a dimension can; \
             a subclass of those, or a string with a lone surrogate, is stored as an object"
        );
        Ok(())
    }

    /// `None` on overflow.
    pub fn bytes_of(&self, shape: &[u64]) -> Option<u64> {
        shape.iter().try_fold(self.element_bytes, |bytes, &size| bytes.checked_mul(size))
    }
}

/// The cells of one column, one per row, stored as parallel lists.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Cells {
    #[prost(message, repeated, tag = "1")]
    formats: Vec<Format>,
    #[prost(uint32, repeated, tag = "2")]
    format_indexes: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    ranks: Vec<u32>,
    /// All shapes, end to end.
    #[prost(uint64, repeated, tag = "4")]
    sizes: Vec<u64>,
    #[prost(uint64, repeated, tag = "5")]
    lengths: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct CellInfo<'a> {
    /// An index into [`Cells::formats`].
    pub format: usize,
    pub shape: &'a [u64],
    /// In bytes.
    pub length: u64,
}

impl Cells {
    /// Of one format and one shape, and each of that length.
    pub fn alike(rows: usize, format: Format, shape: &[u64], length: u64) -> Self {
        Self {
            formats: vec![format],
            format_indexes: vec![0; rows],
            ranks: vec![shape.len() as u32; rows],
            sizes: shape.repeat(rows),
            lengths: vec![length; rows],
        }
    }

    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    pub fn formats(&self) -> &[Format] {
        &self.formats
    }

    pub fn lengths(&self) -> &[u64] {
        &self.lengths
    }

    pub fn total_bytes(&self) -> u64 {
        self.lengths.iter().fold(0, |total, &length| total.saturating_add(length))
    }

    /// Cells from a peer must pass [`check`](Self::check) first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = CellInfo<'_>> {
        let mut sizes = &self.sizes[..];
        (0..self.len()).map(move |row| {
            let shape;
            (shape, sizes) = sizes.split_at(self.ranks[row] as usize);
            CellInfo { format: self.format_indexes[row] as usize, shape, length: self.lengths[row] }
        })
    }

    pub fn check(&self, rows: usize) -> Result<()> {
        ensure!(self.len() == rows, InvalidInput, "it has {} rows where {rows} are expected", self.len());
        let is_whole = self.format_indexes.len() == rows
            && self.ranks.len() == rows
            && self.ranks.iter().map(|&rank| u64::from(rank)).sum::<u64>() == self.sizes.len() as u64
            && self.format_indexes.iter().all(|&index| (index as usize) < self.formats.len());
        ensure!(is_whole, InvalidInput, "its cell descriptions are malformed");
        ensure!(
            self.formats.iter().all(|format| format.dtype.len() <= DTYPE_BYTES_MAX),
            InvalidInput,
            "the description of its dtype exceeds the limit of {DTYPE_BYTES_MAX} bytes"
        );
        for (row, CellInfo { format, shape, length }) in self.iter().enumerate() {
            let (format, rank) = (&self.formats[format], shape.len());
            ensure!(rank <= RANK_MAX, InvalidInput, "row {row} has {rank} dimensions; the limit is {RANK_MAX}");
            ensure!(
                !format.has_shape() || format.bytes_of(shape) == Some(length),
                InvalidInput,
                "row {row} has {length} bytes, which does not match shape {shape:?} of {:?}",
                format.dtype
            );
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct CellsBuilder {
    cells: Cells,
    /// Of all formats but the first. Most columns have only that one, which is then found without hashing.
    indexes: HashMap<Format, usize>,
}

impl CellsBuilder {
    /// With room for that many cells of one dimension.
    pub fn for_rows(rows: usize) -> Self {
        let (format_indexes, ranks) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        let (sizes, lengths) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        Self { cells: Cells { formats: Vec::new(), format_indexes, ranks, sizes, lengths }, indexes: HashMap::new() }
    }

    /// The index to [`push`](Self::push) cells of this format with.
    pub fn format(&mut self, format: &Format) -> usize {
        let formats = &mut self.cells.formats;
        if formats.first() == Some(format) {
            return 0;
        }
        self.indexes.get(format).copied().unwrap_or_else(|| {
            self.indexes.extend((!formats.is_empty()).then(|| (format.clone(), formats.len())));
            formats.push(format.clone());
            formats.len() - 1
        })
    }

    pub fn push(&mut self, format: usize, shape: &[u64], length: u64) {
        self.cells.format_indexes.push(format as u32);
        self.cells.ranks.push(shape.len() as u32);
        self.cells.sizes.extend_from_slice(shape);
        self.cells.lengths.push(length);
    }

    pub fn finish(self) -> Cells {
        self.cells
    }
}
