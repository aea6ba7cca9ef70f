//! One partition's rows, and the changes to them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use headrace_protocol::limits::FIELDS_PER_PARTITION_MAX;
use headrace_protocol::messages::{Publish, Rows, WrittenColumn};
use headrace_protocol::{Result, RowId, Slice, ensure, error, quote_some, tag};
use indexmap::IndexMap;

use crate::field::Field;
use crate::row::{Cell, FieldIndex, Row};
use crate::units::Units;

#[derive(Default)]
pub struct Table {
    pub rows: BTreeMap<RowId, Row>,
    /// A field is never removed, so its position is its [`FieldIndex`].
    pub fields: IndexMap<String, Field>,
    pub bytes: u64,
    ids_by_key: HashMap<Arc<str>, RowId>,
}

/// A publish that has been checked against the table, and can no longer fail.
pub struct Plan<'a> {
    publish: &'a Publish,
    keys: Vec<&'a str>,
    /// `None` for a row to create.
    targets: Vec<Option<RowId>>,
    merged_tags: Vec<Box<[u8]>>,
}

impl Plan<'_> {
    pub fn new_rows(&self) -> u64 {
        self.targets.iter().filter(|target| target.is_none()).count() as u64
    }
}

impl Table {
    pub fn field(&self, name: &str) -> Option<(FieldIndex, &Field)> {
        self.fields.get_full(name).map(|(index, _, field)| (index as FieldIndex, field))
    }

    /// The id of each row, or `None` where there is no such row.
    pub fn look_up(&self, rows: &Rows) -> Result<Vec<Option<RowId>>> {
        let by_key = rows.keys.keys()?.into_iter().map(|key| self.ids_by_key.get(key).copied());
        Ok(by_key.chain(rows.ids.iter().map(|&id| self.rows.contains_key(&id).then_some(id))).collect())
    }

    /// The id of each row, or an error that names those that do not exist.
    pub fn require(&self, rows: &Rows) -> Result<Vec<RowId>> {
        fn missing<T>(names: impl IntoIterator<Item = T>, found: &[Option<RowId>]) -> Vec<T> {
            names.into_iter().zip(found).filter(|(_, id)| id.is_none()).map(|(name, _)| name).collect()
        }
        let found = self.look_up(rows)?;
        match found.iter().copied().collect() {
            Some(ids) => Ok(ids),
            None if rows.ids.is_empty() => {
                Err(error!(NotFound, "no such keys: {}", quote_some(&missing(rows.keys.keys()?, &found))))
            }
            None => Err(error!(NotFound, "these rows were cleared: {}", quote_some(&missing(&rows.ids, &found)))),
        }
    }

    /// `publish` must have passed its own check.
    pub fn plan<'a>(&self, publish: &'a Publish) -> Result<Plan<'a>> {
        let new_fields = publish.columns.iter().filter(|column| !self.fields.contains_key(&column.field)).count();
        ensure!(
            self.fields.len() + new_fields <= FIELDS_PER_PARTITION_MAX,
            InvalidInput,
            "a partition can have at most {FIELDS_PER_PARTITION_MAX} fields"
        );
        let keys = publish.rows.keys.keys()?;
        let targets = match (keys.is_empty(), publish.rows.ids.is_empty()) {
            (true, true) => vec![None; publish.row_count as usize],
            (true, false) => self.require(&publish.rows)?.into_iter().map(Some).collect(),
            (false, _) => keys.iter().map(|&key| self.ids_by_key.get(key).copied()).collect(),
        };
        let merged_tags = publish.tags.iter()?.zip(&targets).enumerate().map(|(position, (update, target))| {
            let stored = target.map_or(tag::EMPTY, |id| self.rows[&id].tag());
            tag::merge(stored, update).map_err(|error| error.context(format_args!("row {position}")))
        });
        Ok(Plan { publish, keys, merged_tags: merged_tags.collect::<Result<_>>()?, targets })
    }

    /// Returns the ids of the rows, in the order of the put.
    pub fn apply(&mut self, plan: Plan<'_>, next_row: &mut RowId, units: &mut Units) -> Vec<RowId> {
        let Plan { publish, keys, targets, merged_tags } = plan;
        let ids: Vec<_> = (targets.into_iter().enumerate())
            .map(|(position, target)| target.unwrap_or_else(|| self.create_row(keys.get(position).copied(), next_row)))
            .collect();

        let mut start = 0;
        let mut columns = Vec::with_capacity(publish.columns.len());
        for column in &publish.columns {
            columns.push(self.register(publish, column, start, &ids));
            start += column.cells.total_bytes();
        }
        self.bytes += start;

        let mut merged_tags = merged_tags.into_iter();
        for id in &ids {
            let row = self.rows.get_mut(id).expect("the row was found or created");
            let cells = columns.iter_mut().map(|cells| cells.next().expect("each column has a cell for each row"));
            row.store(cells, |replaced| {
                self.bytes -= replaced.slice.length;
                units.free(replaced);
            });
            merged_tags.next().into_iter().for_each(|merged| row.set_tag(merged));
        }
        ids
    }

    pub fn remove(&mut self, ids: &[RowId], units: &mut Units) {
        for id in ids {
            let Some(row) = self.rows.remove(id) else { continue };
            row.key.iter().for_each(|key| _ = self.ids_by_key.remove(key));
            for cell in row.cells() {
                self.fields[cell.field as usize].ready.remove(*id);
                self.bytes -= cell.slice.length;
                units.free(cell);
            }
        }
        if self.ids_by_key.len() < self.ids_by_key.capacity() / 8 {
            self.ids_by_key.shrink_to(2 * self.ids_by_key.len());
        }
    }

    /// Takes lost cells out of the ready sets, and returns the rows that had one.
    pub fn note_losses(&mut self, units: &Units) -> Vec<RowId> {
        let mut damaged = Vec::new();
        for (&id, row) in &self.rows {
            let lost = row.cells().iter().filter(|cell| units.has_lost(cell));
            if lost.filter(|cell| self.fields[cell.field as usize].ready.remove(id)).count() > 0 {
                damaged.push(id);
            }
        }
        damaged
    }

    fn create_row(&mut self, key: Option<&str>, next_row: &mut RowId) -> RowId {
        let (id, key) = (*next_row, key.map(Arc::from));
        *next_row += 1;
        self.ids_by_key.extend(key.clone().map(|key| (key, id)));
        self.rows.insert(id, Row::new(key));
        id
    }

    /// Marks a column's cells as ready, and returns them. Its bytes begin at `offset` in the put's allocation.
    fn register<'a>(
        &mut self,
        publish: &Publish,
        column: &'a WrittenColumn,
        mut offset: u64,
        ids: &[RowId],
    ) -> impl Iterator<Item = Cell> + use<'a> {
        let index = (self.fields.get_index_of(&column.field))
            .unwrap_or_else(|| self.fields.insert_full(column.field.clone(), Field::default()).0);
        let field = &mut self.fields[index];
        let formats: Vec<_> = column.cells.formats().iter().map(|format| field.share(format)).collect();
        for (&id, cell) in ids.iter().zip(column.cells.iter()) {
            field.add(id, formats[cell.format].has_shape().then_some(cell.shape));
        }
        column.ragged_axis.into_iter().for_each(|axis| field.declare_ragged_axis(axis));

        let (unit, allocation) = (publish.unit, publish.allocation);
        column.cells.iter().map(move |cell| {
            let slice = Slice { allocation, offset, length: cell.length };
            offset += cell.length;
            Cell {
                field: index as FieldIndex,
                unit: if cell.length == 0 { 0 } else { unit },
                slice,
                format: Arc::clone(&formats[cell.format]),
                shape: cell.shape.into(),
            }
        })
    }
}
