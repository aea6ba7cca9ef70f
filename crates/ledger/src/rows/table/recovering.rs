//! Builds a table's indexes from its rows, once the journal has been replayed.

use std::sync::Arc;

use headrace_protocol::Result;
use headrace_protocol::messages::SavedField;
use roaring::RoaringTreemap;

use super::{BYTES_MAX, Changes, Table};
use crate::sets::malformed;

impl Table {
    /// `fields` are by their indexes.
    pub fn finish_recovery(&mut self, fields: &[SavedField]) -> Result<()> {
        fields.iter().for_each(|field| _ = self.field_index(&field.name));
        self.ids = RoaringTreemap::from_sorted_iter(self.rows.keys().copied()).expect("a map's keys ascend");
        self.ids_by_key.reserve(self.rows.values().filter(|row| row.key.is_some()).count());
        let mut is_sound = self.fields.len() == fields.len();
        for (&id, row) in &mut self.rows {
            is_sound &= row.key.clone().is_none_or(|key| self.ids_by_key.insert(key, id).is_none());
            if let Some(group) = &mut row.group {
                let members = self.groups.entry(Arc::clone(group));
                *group = Arc::clone(members.key());
                members.or_default().insert(id);
            }
            for cell in row.cells_mut() {
                let (_, field) = self.fields.get_index_mut(cell.field as usize).ok_or_else(|| malformed("a cell"))?;
                cell.form = field.add(id, &cell.form.format, &cell.form.shape);
                self.bytes = self.bytes.saturating_add(cell.slice.length);
            }
            self.footprint += row.footprint();
        }
        self.fields.values_mut().zip(fields).for_each(|(field, saved)| field.recover(saved));
        self.changes = Some(Changes::default());
        (is_sound && self.bytes <= BYTES_MAX).then_some(()).ok_or_else(|| malformed("a table"))
    }
}
