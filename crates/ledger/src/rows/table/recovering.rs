//! Builds a table's indexes from its rows, once the journal has been replayed.

use std::collections::HashSet;

use headrace_protocol::Result;
use headrace_protocol::messages::SavedField;

use super::{BYTES_MAX, Changes, Table};
use crate::cell::{Cell, Form, Place};
use crate::rows::keys::Keys;
use crate::sets::malformed;
use crate::units::Units;

impl Table {
    /// `fields` are by their indexes. `copied` gets the pieces that may be shared, for [`count_owners`](Self::count_owners).
    pub fn finish_recovery(&mut self, fields: &[SavedField], copied: &mut HashSet<Place>) -> Result<()> {
        fields.iter().for_each(|field| _ = self.field_index(&field.name));
        self.ids = self.rows.iter().map(|(id, _)| id).collect();
        self.keys = Keys::of(&self.rows).ok_or_else(|| malformed("a table"))?;
        self.pool.sweep();
        // By field: the form that its last cells share, and how many of them are still to be counted.
        let mut runs: Vec<Option<(&Form, u64)>> = vec![None; self.fields.len()];
        for (id, row) in self.rows.iter() {
            row.group().into_iter().for_each(|label| self.groups.join(id, label, &self.rows));
            for cell in row.cells() {
                let index = cell.field() as usize;
                let (_, field) = self.fields.get_index_mut(index).ok_or_else(|| malformed("a cell"))?;
                match &mut runs[index] {
                    _ if cell.is_unfinished() => field.enter(id, cell),
                    Some((form, count)) if std::ptr::eq(*form, cell.form()) => {
                        field.ready.insert(id);
                        *count += 1;
                    }
                    run => {
                        run.iter().for_each(|(form, count)| field.count_alike(form, *count));
                        field.enter(id, cell);
                        *run = Some((cell.form(), 0));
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
            run.iter().for_each(|(form, count)| field.count_alike(form, *count));
            field.recover(saved);
        }
        let is_sound = self.fields.len() == fields.len();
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
