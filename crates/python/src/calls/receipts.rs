//! Cells whose values a storage backend keeps. The controller has a receipt for each, in place of its bytes.

use headrace_client_core::{EncodedPartition, EncodedPut};
use headrace_protocol::messages::{GivenTags, WrittenColumn};
use headrace_protocol::{Cells, CellsBuilder, Format, Layout};

use crate::errors::Fallible;
use crate::running::{Call, object};
use crate::values::{Rows, Tags, present_written};

/// The dtype, if it is a tensor; the shape; and the receipt.
pub type Cell<'a> = (Option<&'a str>, &'a [u64], &'a str);
/// The field, whether it is nested, its ragged axis, and its cells.
pub type Column = (String, bool, Option<u32>, Vec<(Option<String>, Vec<u64>, String)>);

pub fn put(to: &EncodedPartition, rows: Option<&Rows>, tags: Option<&Tags>, columns: Vec<Column>) -> Fallible<Call> {
    let (rows, tags) = (rows.map(Rows::message), tags.map(|tags| GivenTags::ForEach(tags.0.clone())));
    let columns = columns.into_iter().map(encode).collect();
    let put = EncodedPut { rows, tags, columns, describe: true, collects_voided: true, ..Default::default() };
    Ok(Call::new(to.put(put)?, |py, published| {
        let voided = published.voided.iter();
        let voided = voided.map(|it| (it.row, &it.field, present(&it.format, &it.shape), it.was_cleared));
        object(py, (present_written(py, &published)?, Vec::from_iter(voided), published.has_more_voided))
    }))
}

fn encode((field, is_nested, ragged_axis, given): Column) -> WrittenColumn {
    let (mut cells, layout) = (CellsBuilder::default(), if is_nested { Layout::Jagged } else { Layout::List });
    for (dtype, shape, receipt) in given {
        let format = cells.format(&Format::elsewhere(layout, dtype.as_deref(), &receipt));
        cells.push(format, &shape, 0);
    }
    WrittenColumn::new(field, cells.finish(), ragged_axis)
}

/// The cells must have passed their check.
pub fn present_all(cells: &Cells) -> Vec<Option<Cell<'_>>> {
    cells.iter().map(|cell| present(&cells.formats()[cell.format], cell.shape)).collect()
}

fn present<'a>(format: &'a Format, shape: &'a [u64]) -> Option<Cell<'a>> {
    Some((format.tensor_dtype(), shape, format.receipt()?))
}
