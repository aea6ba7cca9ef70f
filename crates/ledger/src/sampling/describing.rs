//! Rows and fields as TransferQueue's `BatchMeta` presents them.

use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{Described, FieldSchema};
use headrace_protocol::{Cells, CellsBuilder, Format, Kind, Result, RowId, ensure, quote_some};

use crate::cell::FieldIndex;
use crate::rows::{Table, list_rows};
use crate::shared::Shared;

/// Fields that have no cells are left out. With `must_exist`, an id that names no row is an error.
pub fn describe(
    table: &Table,
    ids: &[RowId],
    fields: &[impl AsRef<str>],
    must_exist: bool,
    shared: &Shared,
) -> Result<Described> {
    check_batch(ids.len(), fields.len())?;
    let gone: Vec<_> = ids.iter().filter(|&&id| must_exist && !table.ids.contains(id)).collect();
    ensure!(gone.is_empty(), NotFound, "the sampler chose rows that are not in the partition: {}", quote_some(&gone));

    let known = fields.iter().filter_map(|name| Some((name.as_ref(), table.field(name.as_ref())?)));
    let known: Vec<_> = known.filter(|(_, (_, field))| field.last_form.is_some()).collect();
    let is_ready = |&id: &RowId| !known.is_empty() && known.iter().all(|(_, (_, field))| field.ready.contains(id));
    let schemas = known.iter().filter_map(|&(name, (index, field))| {
        let has_cells = field.is_nested() || field.sole_shape().is_some();
        let last = field.last_form.as_ref().filter(|_| has_cells)?;
        let mut schema = FieldSchema {
            name: name.into(),
            format: (*last.format).clone(),
            shape: field.sole_shape().unwrap_or(&last.shape).to_vec(),
            is_nested: field.is_nested(),
            elsewhere: last.format.is_elsewhere().then(|| cells_elsewhere(table, ids, index)),
            ragged_axis: field.ragged_axis(),
            ..FieldSchema::default()
        };
        for id in ids.iter().take_while(|_| field.is_nested()) {
            let form = table.rows.get(id).and_then(|row| Some(row.finished_cell(index)?.form()));
            let shape = form.filter(|form| form.format.has_shape()).map(|form| &form.shape);
            schema.ranks.push(shape.map_or(-1, |shape| shape.len() as i32));
            schema.sizes.extend(shape.into_iter().flatten());
        }
        Some(schema)
    });
    let (is_ready, fields) = (ids.iter().map(is_ready).collect(), schemas.collect());
    Ok(Described { rows: list_rows(table, ids, &shared.history), is_ready, fields })
}

fn cells_elsewhere(table: &Table, ids: &[RowId], field: FieldIndex) -> Cells {
    let (mut cells, absent) = (CellsBuilder::default(), Format::plain(Kind::Bytes));
    for id in ids {
        let form = table.rows.get(id).and_then(|row| Some(row.cell(field)?.form()));
        let form = form.filter(|form| form.format.is_elsewhere());
        let format = cells.format(form.map_or(&absent, |form| &form.format));
        cells.push(format, form.map_or(&[], |form| &form.shape), 0);
    }
    cells.finish()
}
