//! Cells that are gone from a table, while a storage backend still keeps their values. Only a client can free those.

use headrace_protocol::RowId;
use headrace_protocol::messages::{Published, Voided};
use indexmap::IndexMap;

use super::field::Field;
use crate::cell::{Cell, FieldIndex, Form};

/// Well below the limit of a frame.
const REPLY_BYTES_MAX: usize = 4 << 20;
/// About what a cell takes in a reply, besides its texts.
const OVERHEAD_BYTES: usize = 32;

struct Entry {
    row: RowId,
    field: FieldIndex,
    form: Form,
    was_cleared: bool,
}

#[derive(Default)]
pub struct VoidedCells(Vec<Entry>);

impl VoidedCells {
    /// Passes over a cell that a storage unit keeps.
    pub fn note(&mut self, row: RowId, cell: &Cell, was_cleared: bool) {
        if cell.form().format.is_elsewhere() {
            self.0.push(Entry { row, field: cell.field(), form: cell.form().clone(), was_cleared });
        }
    }

    /// Moves as many into the reply as fit.
    pub fn hand_over(&mut self, fields: &IndexMap<String, Field>, reply: &mut Published) {
        let mut bytes = 0;
        while bytes < REPLY_BYTES_MAX
            && let Some(Entry { row, field, form, was_cleared }) = self.0.pop()
        {
            let (field, _) = fields.get_index(field as usize).expect("a field is never removed");
            bytes += OVERHEAD_BYTES + field.len() + form.format.dtype.len();
            let (format, shape) = ((*form.format).clone(), form.shape.to_vec());
            reply.voided.push(Voided { row, field: field.clone(), format, shape, was_cleared });
        }
        reply.has_more_voided = !self.0.is_empty();
        self.0.shrink_to(2 * self.0.len());
    }
}
