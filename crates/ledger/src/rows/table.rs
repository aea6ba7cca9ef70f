//! One partition's rows, and the changes to them.

mod planning;
mod recovering;
mod relocating;
mod writing;

use std::collections::BTreeSet;
use std::ops::Range;

use headrace_protocol::messages::{Limit, Rows, SavedField};
use headrace_protocol::{Result, RowId, UnitId, error, quote_some};
use indexmap::IndexMap;
use roaring::RoaringTreemap;
use smallvec::SmallVec;

pub use self::planning::LinkedColumn;
pub use self::relocating::Moves;
use super::changes::{Changes, Part};
use super::field::Field;
use super::groups::Groups;
use super::holdings::Holdings;
use super::keys::Keys;
use super::row::{Row, part_bytes};
use super::row_map::RowMap;
use super::voided::VoidedCells;
use crate::budget::Budget;
use crate::cell::{Cell, Draft, FieldIndex, Pool};
use crate::history::History;
use crate::units::Units;

/// More than any store holds, and little enough that sums of lengths cannot overflow.
const BYTES_MAX: u64 = 1 << 60;
/// What a field takes of the controller's budget, beside its name.
const FIELD_BYTES: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Scarce {
    Units,
    Controller,
    /// The partition's own.
    Limit,
}

/// A put that has found no room.
#[derive(Clone, Copy)]
pub struct Shortage {
    pub scarce: Scarce,
    /// In bytes.
    pub capacity: u64,
    pub put_rows: u64,
    pub put_bytes: u64,
}

#[derive(Default)]
pub struct Table {
    pub rows: RowMap,
    /// The same ids, for set arithmetic.
    pub ids: RoaringTreemap,
    /// A field is never removed, so its position is its [`FieldIndex`].
    pub fields: IndexMap<String, Field>,
    /// Ids that are set aside for the next rows.
    pub reserved: Range<RowId>,
    pub is_sealed: bool,
    pub holdings: Holdings,
    pub limit: Limit,
    /// The rows to which a cell has been tethered since they were written.
    pub once_tethered: RoaringTreemap,
    /// What it takes of the controller's budget.
    pub footprint: u64,
    /// The last put that found no room, unless rows have come or gone since.
    pub shortage: Option<Shortage>,
    pub voided: VoidedCells,
    /// `None` until the journal has heard of the table, and so if there is no journal.
    pub changes: Option<Changes>,
    pub(super) pool: Pool,
    keys: Keys,
    groups: Groups,
    sharers: relocating::Sharers,
}

impl Table {
    pub fn field(&self, name: &str) -> Option<(FieldIndex, &Field)> {
        self.fields.get_full(name).map(|(index, _, field)| (index as FieldIndex, field))
    }

    pub fn field_name(&self, index: FieldIndex) -> &str {
        self.fields.get_index(index as usize).expect("a field is never removed").0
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

    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// The rows that have the label, ascending.
    pub fn members_of(&self, label: &[u8]) -> impl Iterator<Item = RowId> + use<'_> {
        self.groups.members_of(label, &self.rows)
    }

    /// Those of the ids that name rows.
    pub fn stored(&self, mut ids: Vec<RowId>) -> Vec<RowId> {
        ids.retain(|&id| self.ids.contains(id));
        ids
    }

    /// The id of each row, or `None` where there is no such row.
    pub fn look_up(&self, rows: &Rows, history: &History) -> Result<Vec<Option<RowId>>> {
        let mut found = self.keys.find_all(&rows.keys.keys()?, &self.rows);
        let is_known = |id, issuer| history.accepts(issuer, id) && self.ids.contains(id);
        found.extend(rows.ids_with_issuers().map(|(id, issuer)| is_known(id, issuer).then_some(id)));
        Ok(found)
    }

    /// How many rows a put would create.
    pub fn count_new(&self, rows: &Rows, row_count: u64, history: &History) -> u64 {
        match self.look_up(rows, history) {
            _ if !rows.ids.is_empty() => 0,
            Ok(found) if !found.is_empty() => found.iter().filter(|id| id.is_none()).count() as u64,
            _ => row_count,
        }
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

    /// Adds a row that has no cells, unless another has its id or its key. Returns whether it has.
    pub fn insert_if_new(&mut self, id: RowId, row: Row) -> bool {
        let is_new = !self.ids.contains(id) && row.key().is_none_or(|key| self.keys.find(key, &self.rows).is_none());
        if is_new {
            self.keys.insert_all(row.key_bytes().map(|key| (key, id)).into_iter());
            self.insert(id, row);
        }
        is_new
    }

    /// Replaces the whole tags of rows that exist, unless the budget refuses their growth.
    pub fn retag(&mut self, tags: Vec<(RowId, Box<[u8]>)>, budget: &Budget) -> Result<()> {
        let added: u64 = tags.iter().map(|(_, tag)| part_bytes(Some(tag))).sum();
        let replaced = tags.iter().map(|(id, _)| part_bytes(Some(self.rows[id].tag()))).sum();
        budget.check_growth(added.saturating_sub(replaced), false)?;
        for (id, tag) in tags {
            self.relabel(id, Some(&tag), None);
            self.changes.iter_mut().for_each(|changes| changes.written.push((id, Part::Labels)));
        }
        Ok(())
    }

    /// Returns how many rows there were to remove.
    pub fn remove(&mut self, ids: &[RowId], units: &mut Units) -> u64 {
        let before = self.rows.len();
        for &id in ids {
            let Some(mut row) = self.rows.remove(&id) else { continue };
            (self.footprint, self.shortage) = (self.footprint - row.footprint(), None);
            self.ids.remove(id);
            self.once_tethered.remove(id);
            if let Some(changes) = &mut self.changes {
                changes.removed.insert(id);
                changes.fields.extend(row.cells().iter().map(Cell::field));
            }
            row.key_bytes().into_iter().for_each(|key| self.keys.remove(key, id));
            row.group().into_iter().for_each(|label| self.groups.leave(id, label));
            row.take_cells().into_iter().for_each(|cell| self.clear_cell(id, cell, units));
        }
        (before - self.rows.len()) as u64
    }

    /// Removes those of the fields that the rows have. Returns the rows that had any.
    pub fn remove_cells(&mut self, ids: &[RowId], fields: &[String], units: &mut Units) -> Vec<RowId> {
        let indexes: BTreeSet<_> = fields.iter().filter_map(|name| Some(self.field(name)?.0)).collect();
        let mut changed = Vec::new();
        for &id in ids {
            let row = self.rows.get_mut(&id).expect("the row exists");
            for cell in SmallVec::<[_; 8]>::from_iter(indexes.iter().filter_map(|&index| row.take_cell(index))) {
                (self.footprint, self.shortage) = (self.footprint - cell.footprint(), None);
                self.changes.iter_mut().for_each(|changes| changes.note_cell(id, cell.field(), 0));
                self.clear_cell(id, cell, units);
                changed.push(id);
            }
        }
        self.changes.iter_mut().for_each(|changes| changes.fields.extend(&indexes));
        changed.dedup();
        changed
    }

    pub fn discard(mut self, units: &mut Units) {
        self.rows.values().flat_map(|row| row.cells()).for_each(|cell| self.holdings.let_go(cell, units));
    }

    /// Moves a row's cells here from another table, which is about to be discarded. The row must be here, with none.
    pub fn adopt_cells(&mut self, id: RowId, from: &mut Self, units: &mut Units) {
        let mut cells = Vec::new();
        for cell in from.rows.get_mut(&id).map(Row::take_cells).unwrap_or_default() {
            for place @ (_, slice) in cell.pieces() {
                if from.holdings.owners.count(place) == 0 {
                    self.holdings.bytes += slice.length;
                } else {
                    self.holdings.share(place, units);
                    from.holdings.let_go_of_piece(place, units);
                }
            }
            let (index, mut draft) = (self.field_index(from.field_name(cell.field())), from.pool.redraft(cell));
            draft.set_field(index as FieldIndex);
            self.footprint += draft.footprint();
            cells.push(self.admit_cell(id, draft));
        }
        self.rows.get_mut(&id).expect("the row is here").store(cells.into_iter(), |_| {});
    }

    /// Takes lost cells out of the ready sets, and puts regained ones back. Returns the rows for which that is news.
    pub fn note_losses(&mut self, units: &Units, only: Option<UnitId>) -> Vec<RowId> {
        let mut changed = Vec::new();
        for (id, row) in self.rows.iter() {
            let is_affected = |(home, _)| only.is_none_or(|unit| unit == units.server_of(home));
            let changes =
                row.cells().iter().filter(|cell| cell.pieces().any(is_affected)).filter(|cell| {
                    self.fields[cell.field() as usize].note_state(id, cell, units.is_lost_or_damaged(cell))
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
        if indexes.iter().enumerate().all(|(staged, &restored)| staged == restored) {
            return;
        }
        let is_moved = |cell: &Cell| indexes[cell.field() as usize] != cell.field() as usize;
        for row in self.rows.values_mut().filter(|row| row.cells().iter().any(is_moved)) {
            let cells = row.take_cells().into_iter().map(|cell| {
                let mut draft = self.pool.redraft(cell);
                draft.set_field(indexes[draft.field() as usize] as FieldIndex);
                self.pool.admit(draft)
            });
            row.store(cells, |_| {});
        }
    }

    /// Creates the field if need be.
    fn field_index(&mut self, name: &str) -> usize {
        self.fields.get_index_of(name).unwrap_or_else(|| {
            self.footprint += FIELD_BYTES + name.len() as u64;
            self.fields.insert_full(name.into(), Field::default()).0
        })
    }

    /// It is for the caller to enter the key.
    fn insert(&mut self, id: RowId, row: Row) {
        self.footprint += row.footprint();
        row.group().into_iter().for_each(|label| self.groups.join(id, label, &self.rows));
        self.ids.insert(id);
        self.rows.insert(id, row);
    }

    /// `None` keeps what the row has.
    fn relabel(&mut self, id: RowId, tag: Option<&[u8]>, group: Option<&[u8]>) {
        let row = self.rows.get_mut(&id).expect("the row exists");
        let new_group = group.filter(|_| group != row.group());
        new_group.and(row.group()).into_iter().for_each(|old| self.groups.leave(id, old));
        self.footprint -= row.footprint_of_labels();
        row.update_labels(tag, new_group);
        self.footprint += row.footprint_of_labels();
        new_group.into_iter().for_each(|label| self.groups.join(id, label, &self.rows));
    }

    /// For a cell that is about to be stored in its row.
    fn admit_cell(&mut self, id: RowId, draft: Draft) -> Cell {
        let cell = self.pool.admit(draft);
        self.fields[cell.field() as usize].enter(id, &cell);
        self.holdings.note_tether(&cell);
        cell
    }

    /// For a cell that has been taken from its row.
    fn clear_cell(&mut self, id: RowId, cell: Cell, units: &mut Units) {
        self.fields[cell.field() as usize].remove(id, &cell);
        self.holdings.let_go(&cell, units);
        self.voided.note(id, &cell, true);
        self.pool.release(cell);
    }
}
