//! Builds a table's indexes from its rows, once the journal has been replayed.

use std::collections::HashSet;
use std::sync::Arc;

use headrace_protocol::Result;
use headrace_protocol::messages::SavedField;

use super::{BYTES_MAX, Changes, Table};
use crate::cell::{Cell, Form, Place};
use crate::sets::malformed;
use crate::units::Units;

impl Table {
    /// `fields` are by their indexes. `copied` gets the pieces that may be shared, for [`count_owners`](Self::count_owners).
    pub fn finish_recovery(&mut self, fields: &[SavedField], copied: &mut HashSet<Place>) -> Result<()> {
        fields.iter().for_each(|field| _ = self.field_index(&field.name));
        self.ids = self.rows.iter().map(|(id, _)| id).collect();
        let mut keys = Vec::new();
        // By field: the form that its last cells share, and how many of them are still to be counted.
        let mut runs: Vec<Option<(Arc<Form>, u64)>> = vec![None; self.fields.len()];
        for (id, row) in self.rows.iter_mut() {
            keys.extend(row.key.clone().map(|key| (key, id)));
            if let Some(group) = &mut row.group {
                let members = self.groups.entry(Arc::clone(group));
                *group = Arc::clone(members.key());
                members.or_default().insert(id);
            }
            for cell in row.cells_mut() {
                let (_, field) = self.fields.get_index_mut(cell.field as usize).ok_or_else(|| malformed("a cell"))?;
                match &mut runs[cell.field as usize] {
                    _ if cell.is_unfinished() => field.enter(id, cell),
                    Some((form, count)) if Arc::ptr_eq(form, &cell.form) => {
                        field.ready.insert(id);
                        *count += 1;
                    }
                    run => {
                        run.iter().for_each(|(form, count)| field.add_alike(form, *count));
                        let shared = field.add(id, &cell.form.format, &cell.form.shape);
                        *run = Some((std::mem::replace(&mut cell.form, shared), 0));
                    }
                }
                self.holdings.bytes = self.holdings.bytes.saturating_add(cell.length());
                self.holdings.note_tether(cell);
                if cell.is_copy() {
                    copied.extend(cell.pieces());
                }
            }
            self.footprint += row.footprint();
        }
        for ((field, saved), run) in self.fields.values_mut().zip(fields).zip(runs) {
            run.iter().for_each(|(form, count)| field.add_alike(form, *count));
            field.recover(saved);
        }
        // In a loop of its own, the cache misses of the insertions overlap.
        let key_count = keys.len();
        self.ids_by_key.extend(keys);
        let is_sound = self.fields.len() == fields.len() && self.ids_by_key.len() == key_count;
        self.once_tethered &= &self.ids;
        self.changes = Some(Changes::default());
        (is_sound && self.holdings.bytes <= BYTES_MAX).then_some(()).ok_or_else(|| malformed("a table"))
    }

    pub fn count_owners(&mut self, copied: &HashSet<Place>, units: &mut Units) {
        let cells = self.rows.values().take_while(|_| !copied.is_empty()).flat_map(|row| row.cells());
        for place @ (_, slice) in cells.flat_map(Cell::pieces).filter(|place| copied.contains(place)) {
            match self.holdings.owners.add(place) {
                true => _ = units.owners.add(place),
                false => self.holdings.bytes -= slice.length,
            }
        }
    }
}
