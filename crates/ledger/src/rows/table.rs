//! One partition's rows, and the changes to them.

mod recovering;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use headrace_protocol::limits::FIELDS_PER_PARTITION_MAX;
use headrace_protocol::messages::{Publish, Rows, SavedField, Stripe, WrittenColumn};
use headrace_protocol::{Result, RowId, Slice, UnitId, ensure, error, quote_some, tag};
use indexmap::IndexMap;
use roaring::RoaringTreemap;

use super::changes::{Changes, Part};
use super::field::Field;
use super::row::{Group, ROW_BYTES, Row, cell_bytes, part_bytes};
use super::voided::VoidedCells;
use crate::budget::Budget;
use crate::cell::{Cell, FieldIndex};
use crate::history::History;
use crate::units::Units;

/// More than any store holds, and little enough that sums of lengths cannot overflow.
const BYTES_MAX: u64 = 1 << 60;
/// What a field takes of the controller's budget, beside its name.
const FIELD_BYTES: u64 = 512;

/// A put that has found no room, in the units or in the controller.
#[derive(Clone, Copy)]
pub struct Shortage {
    pub is_of_controller: bool,
    pub capacity: u64,
    pub put_rows: u64,
    pub put_bytes: u64,
}

#[derive(Default)]
pub struct Table {
    /// Boxed, since the nodes of a map that grows at its end are half empty.
    pub rows: BTreeMap<RowId, Box<Row>>,
    /// The same ids, for set arithmetic.
    pub ids: RoaringTreemap,
    /// A field is never removed, so its position is its [`FieldIndex`].
    pub fields: IndexMap<String, Field>,
    pub groups: HashMap<Group, BTreeSet<RowId>>,
    /// Ids that are set aside for the next rows.
    pub reserved: Range<RowId>,
    pub is_sealed: bool,
    pub bytes: u64,
    /// What it takes of the controller's budget.
    pub footprint: u64,
    /// The last put that found no room, unless rows have come or gone since.
    pub shortage: Option<Shortage>,
    pub voided: VoidedCells,
    /// `None` until the journal has heard of the table, and so if there is no journal.
    pub changes: Option<Changes>,
    ids_by_key: HashMap<Arc<str>, RowId>,
}

/// A publish that has been checked against the table, and can no longer fail.
pub struct Plan<'a> {
    pub new_rows: u64,
    publish: &'a Publish,
    keys: Vec<&'a str>,
    groups: Vec<&'a [u8]>,
    /// `None` for a row to create.
    targets: Vec<Option<RowId>>,
    merged_tags: Vec<Box<[u8]>>,
}

impl Table {
    /// By how much a plan would raise the footprint.
    pub fn growth(&self, Plan { new_rows, publish, keys, groups, targets, merged_tags }: &Plan<'_>) -> u64 {
        let (mut added, mut replaced) = (new_rows * ROW_BYTES, 0);
        let stored = || targets.iter().map(|target| target.map(|id| &*self.rows[&id]));
        let new_keys = keys.iter().zip(targets).filter(|(_, id)| id.is_none());
        added += new_keys.map(|(key, _)| part_bytes(Some(key.as_bytes()))).sum::<u64>();
        for (tag, row) in merged_tags.iter().zip(stored()) {
            (added, replaced) = (added + part_bytes(Some(tag)), replaced + part_bytes(row.map(Row::tag)));
        }
        for (label, row) in groups.iter().zip(stored()).filter(|(label, _)| !label.is_empty()) {
            (added, replaced) =
                (added + part_bytes(Some(label)), replaced + part_bytes(row.and_then(|it| it.group.as_deref())));
        }
        let rows: Vec<_> = stored().flatten().take_while(|_| !publish.columns.is_empty()).collect();
        for WrittenColumn { field, cells, .. } in &publish.columns {
            added += cells.iter().map(|cell| cell_bytes(&cells.formats()[cell.format])).sum::<u64>();
            match self.field(field) {
                Some((index, _)) => {
                    replaced +=
                        rows.iter().filter_map(|row| row.cell(index)).map(|it| cell_bytes(&it.form.format)).sum::<u64>()
                }
                None => added += FIELD_BYTES + field.len() as u64,
            }
        }
        added.saturating_sub(replaced)
    }

    pub fn field(&self, name: &str) -> Option<(FieldIndex, &Field)> {
        self.fields.get_full(name).map(|(index, _, field)| (index as FieldIndex, field))
    }

    /// The rows that are ready in each field, or `None` if one of them has never been written.
    pub fn ready_sets(&self, fields: &[String]) -> Option<Vec<&RoaringTreemap>> {
        if fields.is_empty() {
            return Some(vec![&self.ids]);
        }
        fields.iter().map(|name| self.fields.get(name).map(|field| &field.ready)).collect()
    }

    pub fn ready_in(&self, fields: &[String]) -> RoaringTreemap {
        match self.ready_sets(fields).as_deref() {
            Some([first, others @ ..]) => others.iter().fold((*first).clone(), |ready, &other| ready & other),
            _ => RoaringTreemap::new(),
        }
    }

    /// Those of the ids that name rows.
    pub fn stored(&self, mut ids: Vec<RowId>) -> Vec<RowId> {
        ids.retain(|&id| self.ids.contains(id));
        ids
    }

    /// The id of each row, or `None` where there is no such row.
    pub fn look_up(&self, rows: &Rows, history: &History) -> Result<Vec<Option<RowId>>> {
        let by_key = rows.keys.keys()?.into_iter().map(|key| self.ids_by_key.get(key).copied());
        let is_known = |id, issuer| history.accepts(issuer, id) && self.ids.contains(id);
        Ok(by_key.chain(rows.ids_with_issuers().map(|(id, issuer)| is_known(id, issuer).then_some(id))).collect())
    }

    /// The id of each row, or an error that names those that do not exist.
    pub fn require(&self, rows: &Rows, history: &History) -> Result<Vec<RowId>> {
        fn missing<T>(names: impl IntoIterator<Item = T>, found: &[Option<RowId>]) -> Vec<T> {
            names.into_iter().zip(found).filter(|(_, id)| id.is_none()).map(|(name, _)| name).collect()
        }
        let found = self.look_up(rows, history)?;
        match found.iter().copied().collect() {
            Some(ids) => Ok(ids),
            None if rows.ids.is_empty() => {
                Err(error!(NotFound, "no such keys: {}", quote_some(&missing(rows.keys.keys()?, &found))))
            }
            None => Err(error!(
                NotFound,
                "these rows were cleared, or belong to an earlier run of the controller: {}",
                quote_some(&missing(&rows.ids, &found))
            )),
        }
    }

    /// `publish` must have passed its own check.
    pub fn plan<'a>(&self, publish: &'a Publish, history: &History) -> Result<Plan<'a>> {
        let new_fields = publish.columns.iter().filter(|column| !self.fields.contains_key(&column.field)).count();
        ensure!(
            self.fields.len() + new_fields <= FIELDS_PER_PARTITION_MAX,
            InvalidInput,
            "a partition can have at most {FIELDS_PER_PARTITION_MAX} fields, counting cleared ones until it is removed"
        );
        let bytes = publish.total_bytes();
        ensure!(self.bytes.saturating_add(bytes) <= BYTES_MAX, InvalidInput, "no store holds a put of {bytes} bytes");
        let keys = publish.rows.keys.keys()?;
        let targets: Vec<_> = match (keys.is_empty(), publish.rows.ids.is_empty()) {
            (true, true) => vec![None; publish.row_count as usize],
            (true, false) => self.require(&publish.rows, history)?.into_iter().map(Some).collect(),
            (false, _) => keys.iter().map(|&key| self.ids_by_key.get(key).copied()).collect(),
        };
        let new_rows = targets.iter().filter(|target| target.is_none()).count() as u64;
        ensure!(new_rows == 0 || !self.is_sealed, InvalidInput, "it is sealed, so no rows can be added");
        let merged_tags = publish.tags.iter()?.zip(&targets).enumerate().map(|(position, (update, target))| {
            let stored = target.map_or(tag::EMPTY, |id| self.rows[&id].tag());
            tag::merge(stored, update).map_err(|error| error.context(format_args!("row {position}")))
        });
        let (merged_tags, groups) = (merged_tags.collect::<Result<_>>()?, publish.groups.iter()?.collect());
        Ok(Plan { new_rows, publish, keys, groups, merged_tags, targets })
    }

    /// Returns the ids of the rows, in the order of the put.
    pub fn apply(&mut self, plan: Plan<'_>, history: &mut History, units: &mut Units, now_ms: u64) -> Vec<RowId> {
        let Plan { new_rows, publish, keys, groups, targets, merged_tags } = plan;
        let (first, mut created) = (self.claim_ids(new_rows, history), 0);
        let ids = targets.iter().enumerate().map(|(position, target)| {
            target.unwrap_or_else(|| {
                let (id, key) = (first + u64::from(created), keys.get(position).copied());
                self.insert(id, Row::new(key, now_ms, created, new_rows as u32));
                created += 1;
                id
            })
        });
        let ids: Vec<_> = ids.collect();
        self.shortage.take_if(|_| new_rows > 0);

        let mut offsets = vec![0; publish.stripes.len()];
        let columns =
            publish.columns.iter().map(|it| self.register(&publish.stripes, &mut offsets, it, &ids).into_iter());
        let mut columns: Vec<_> = columns.collect();
        self.bytes += offsets.iter().sum::<u64>();

        self.note_put(publish, &ids, &targets);
        let mut merged_tags = merged_tags.into_iter();
        for id in &ids {
            let row = self.rows.get_mut(id).expect("the row was found or created");
            self.footprint -= row.footprint();
            let cells = columns.iter_mut().map(|cells| cells.next().expect("each column has a cell for each row"));
            row.store(cells, |replaced| {
                self.fields[replaced.field as usize].retire(&replaced.form);
                self.bytes -= replaced.slice.length;
                units.free(replaced);
                self.voided.note(*id, replaced, false);
            });
            merged_tags.next().into_iter().for_each(|merged| row.set_tag(merged));
            self.footprint += row.footprint();
        }
        ids.iter().zip(groups).filter(|(_, label)| !label.is_empty()).for_each(|(&id, label)| self.regroup(id, label));
        ids
    }

    /// Adds a row that has no cells. Returns whether its id and its key were both new.
    pub fn insert(&mut self, id: RowId, row: Row) -> bool {
        self.footprint += row.footprint();
        let is_key_new = row.key.clone().is_none_or(|key| self.ids_by_key.insert(key, id).is_none());
        self.ids.insert(id) && self.rows.insert(id, Box::new(row)).is_none() && is_key_new
    }

    /// Replaces the whole tags of rows that exist, unless the budget refuses their growth.
    pub fn retag(&mut self, tags: Vec<(RowId, Box<[u8]>)>, budget: &Budget) -> Result<()> {
        let added: u64 = tags.iter().map(|(_, tag)| part_bytes(Some(tag))).sum();
        let replaced = tags.iter().map(|(id, _)| part_bytes(Some(self.rows[id].tag()))).sum();
        budget.check_growth(added.saturating_sub(replaced), false)?;
        for (id, tag) in tags {
            let row = self.rows.get_mut(&id).expect("the row exists");
            self.footprint = self.footprint + part_bytes(Some(&tag)) - part_bytes(Some(row.tag()));
            row.set_tag(tag);
            self.changes.iter_mut().for_each(|changes| changes.written.push((id, Part::Labels)));
        }
        Ok(())
    }

    /// Returns how many rows there were to remove.
    pub fn remove(&mut self, ids: &[RowId], units: &mut Units) -> u64 {
        let before = self.rows.len();
        for &id in ids {
            let Some(row) = self.rows.remove(&id) else { continue };
            (self.footprint, self.shortage) = (self.footprint - row.footprint(), None);
            self.ids.remove(id);
            if let Some(changes) = &mut self.changes {
                changes.removed.insert(id);
                changes.fields.extend(row.cells().iter().map(|cell| cell.field));
            }
            row.key.iter().for_each(|key| _ = self.ids_by_key.remove(key));
            row.group.iter().for_each(|group| self.leave_group(id, group));
            for cell in row.cells() {
                self.fields[cell.field as usize].remove(id, &cell.form);
                self.bytes -= cell.slice.length;
                units.free(cell);
                self.voided.note(id, cell, true);
            }
        }
        if self.rows.len() < self.ids_by_key.capacity().max(self.groups.capacity()) / 8 {
            self.ids_by_key.shrink_to(2 * self.ids_by_key.len());
            self.groups.shrink_to(2 * self.groups.len());
        }
        (before - self.rows.len()) as u64
    }

    pub fn discard(self, units: &mut Units) {
        self.rows.values().flat_map(|row| row.cells()).for_each(|cell| units.free(cell));
    }

    /// Moves a row's cells here from another table. The row must be here already, with none.
    pub fn adopt_cells(&mut self, id: RowId, from: &mut Self) {
        let cells = from.rows.get_mut(&id).map(|row| row.take_cells()).unwrap_or_default();
        let adopted = cells.into_iter().filter_map(|cell| {
            let index = self.field_index(from.fields.get_index(cell.field as usize)?.0);
            self.bytes += cell.slice.length;
            self.footprint += cell_bytes(&cell.form.format);
            let form = self.fields[index].add(id, &cell.form.format, &cell.form.shape);
            Some(Cell { field: index as FieldIndex, form, ..cell })
        });
        let adopted: Vec<_> = adopted.collect();
        self.rows.get_mut(&id).expect("the row is here").store(adopted.into_iter(), |_| {});
    }

    /// Takes lost cells out of the ready sets, and puts regained ones back. Returns the rows for which that is news.
    pub fn note_losses(&mut self, units: &Units, only: Option<UnitId>) -> Vec<RowId> {
        let mut changed = Vec::new();
        for (&id, row) in &self.rows {
            let changes = row
                .cells()
                .iter()
                .filter(|cell| only.map_or(cell.unit != 0, |unit| unit == units.server_of(cell.unit)));
            let changes = changes.filter(|cell| {
                let ready = &mut self.fields[cell.field as usize].ready;
                if units.is_lost_or_damaged(cell) { ready.remove(id) } else { ready.insert(id) }
            });
            changed.extend((changes.count() > 0).then_some(id));
        }
        changed
    }

    /// Puts the fields in the order of `saved`, which is the order in which they were first written.
    pub fn restore_fields(&mut self, saved: &[SavedField]) {
        let mut staged = std::mem::take(&mut self.fields);
        let mut indexes = vec![0; staged.len()];
        let names: Vec<_> = staged.keys().cloned().collect();
        self.footprint -= names.iter().map(|name| FIELD_BYTES + name.len() as u64).sum::<u64>();
        saved.iter().for_each(|field| _ = self.field_index(&field.name));
        for (index, name) in indexes.iter_mut().zip(names) {
            *index = self.field_index(&name);
            self.fields[*index] = staged.swap_remove(&name).unwrap_or_default();
        }
        saved.iter().for_each(|field| self.fields[&field.name].restore(field));
        for row in self.rows.values_mut() {
            let cells = row.take_cells().into_iter();
            row.store(cells.map(|cell| Cell { field: indexes[cell.field as usize] as FieldIndex, ..cell }), |_| {});
        }
    }

    /// `targets` are those of the put's plan.
    fn note_put(&mut self, publish: &Publish, ids: &[RowId], targets: &[Option<RowId>]) {
        let Some(changes) = &mut self.changes else { return };
        let fields = publish.columns.iter().filter_map(|column| self.fields.get_index_of(&column.field));
        let fields: Vec<_> = fields.map(|index| index as FieldIndex).collect();
        let first = if publish.tags.is_empty() && publish.groups.is_empty() { Part::Position } else { Part::Labels };
        for (&id, target) in ids.iter().zip(targets) {
            changes.written.push((id, target.map_or(Part::Whole, |_| first)));
            changes.written.extend(fields.iter().take_while(|_| target.is_some()).map(|&it| (id, Part::Cell(it))));
        }
        changes.fields.extend(fields);
    }

    /// Creates the field if need be.
    fn field_index(&mut self, name: &str) -> usize {
        self.fields.get_index_of(name).unwrap_or_else(|| {
            self.footprint += FIELD_BYTES + name.len() as u64;
            self.fields.insert_full(name.into(), Field::default()).0
        })
    }

    /// The first of `count` consecutive ids. Samplers find a put's groups by adjacency.
    fn claim_ids(&mut self, count: u64, history: &mut History) -> RowId {
        let can_use_reserved =
            count <= self.reserved.end - self.reserved.start || self.reserved.end == history.next_row;
        let first = if can_use_reserved { self.reserved.start } else { history.next_row };
        self.reserved.start = self.reserved.end.min(self.reserved.start + count);
        history.next_row = history.next_row.max(first + count);
        first
    }

    fn regroup(&mut self, id: RowId, label: &[u8]) {
        let group = self.groups.get_key_value(label).map_or_else(|| label.into(), |(group, _)| Arc::clone(group));
        let previous = self.rows.get_mut(&id).and_then(|row| row.group.replace(Arc::clone(&group)));
        self.footprint = self.footprint + part_bytes(Some(label)) - part_bytes(previous.as_deref());
        previous.iter().for_each(|previous| self.leave_group(id, previous));
        self.groups.entry(group).or_default().insert(id);
    }

    fn leave_group(&mut self, id: RowId, group: &Group) {
        if self.groups.get_mut(group).is_some_and(|members| members.remove(&id) && members.is_empty()) {
            self.groups.remove(group);
        }
    }

    /// Marks a column's cells as ready, and returns them. Its bytes begin at `offsets` in the stripes.
    fn register(
        &mut self,
        stripes: &[Stripe],
        offsets: &mut [u64],
        column: &WrittenColumn,
        ids: &[RowId],
    ) -> Vec<Cell> {
        let index = self.field_index(&column.field);
        let field = &mut self.fields[index];
        let formats: Vec<_> = column.cells.formats().iter().map(|format| field.share(format)).collect();
        let cells = (0..).zip(ids).zip(column.cells.iter()).map(|((position, &id), cell)| {
            let (mut unit, mut slice) = (0, Slice::new(0, 0..0));
            if cell.length > 0 {
                let stripe = stripes.partition_point(|stripe| stripe.first_row <= position) - 1;
                slice = Slice { allocation: stripes[stripe].allocation, offset: offsets[stripe], length: cell.length };
                unit = stripes[stripe].unit;
                offsets[stripe] += cell.length;
            }
            Cell { field: index as FieldIndex, unit, slice, form: field.add(id, &formats[cell.format], cell.shape) }
        });
        let cells = cells.collect();
        field.declared_axis = column.ragged_axis.or(field.declared_axis);
        cells
    }
}
