use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use headrace_protocol::messages::{Fields, SavedField};
use headrace_protocol::{Cells, Format, Layout, RowId};
use roaring::RoaringTreemap;

use crate::cell::{Cell, Form, Shape};

/// What is known of one column of a table.
#[derive(Default)]
pub struct Field {
    /// The rows whose cell can be read: it was written, and has not been lost.
    pub ready: RoaringTreemap,
    /// The rows whose cell is still growing. Nothing else here counts those.
    pub unfinished: RoaringTreemap,
    /// Those of them that have lost a piece. An append then need not look at all pieces before it.
    pub broken: RoaringTreemap,
    /// Of the cell that was written last, even if it is gone.
    pub last_form: Option<Form>,
    /// The tasks that have written it to rows that they held, each with the fields that it takes.
    pub writers: BTreeMap<String, Fields>,
    /// How many stored cells have each shape.
    census: HashMap<Shape, u64>,
    was_put_nested: bool,
    pub declared_axis: Option<u32>,
    observed_axis: Option<u32>,
    /// Whether rows that were stored together have differed on `observed_axis` since the field was last empty.
    is_axis_settled: bool,
}

impl Field {
    pub fn share(&self, format: &Format) -> Arc<Format> {
        let last = self.last_form.as_ref().filter(|last| *last.format == *format);
        last.map_or_else(|| Arc::new(format.clone()), |last| Arc::clone(&last.format))
    }

    /// The axis on which rows have differed; until then the declared one, or else the first.
    pub fn ragged_axis(&self) -> u32 {
        self.observed_axis.or(self.declared_axis).unwrap_or(0)
    }

    pub fn has_ragged_axis(&self) -> bool {
        self.observed_axis.or(self.declared_axis).is_some()
    }

    pub fn lost_cells(&self) -> u64 {
        self.census.values().sum::<u64>() - self.ready.len()
    }

    pub fn is_nested(&self) -> bool {
        self.was_put_nested || self.census.len() > 1
    }

    /// Counts a new cell.
    pub fn enter(&mut self, row: RowId, cell: &Cell) {
        if cell.is_unfinished() {
            self.unfinished.insert(row);
            return;
        }
        let form @ Form { format, shape } = cell.form();
        let is_alone = self.census.is_empty();
        self.is_axis_settled &= !is_alone;
        if format.has_shape() && !self.is_axis_settled {
            self.observe(shape, is_alone);
        }
        self.was_put_nested |= matches!(format.layout(), Layout::Jagged | Layout::Strided);
        self.ready.insert(row);
        self.count_alike(form, 1);
        if self.last_form.as_ref() != Some(form) {
            self.last_form = Some(form.clone());
        }
    }

    /// Counts more finished cells like one that has [entered](Self::enter). It is for the caller to have them ready.
    pub fn count_alike(&mut self, Form { shape, .. }: &Form, cells: u64) {
        match self.census.get_mut(shape) {
            Some(count) => *count += cells,
            None => _ = self.census.insert(shape.clone(), cells),
        }
    }

    /// Discounts a cell that was overwritten.
    pub fn retire(&mut self, row: RowId, cell: &Cell) {
        if cell.is_unfinished() {
            self.unfinished.remove(row);
            self.broken.remove(row);
        } else if let Some(count) = self.census.get_mut(&cell.form().shape) {
            *count -= 1;
            if *count == 0 {
                self.census.remove(&cell.form().shape);
            }
        }
    }

    pub fn remove(&mut self, row: RowId, cell: &Cell) {
        self.ready.remove(row);
        self.retire(row, cell);
        self.was_put_nested &= self.census.len() > 1;
        if self.census.is_empty() {
            self.census = HashMap::default();
        }
    }

    /// Returns whether that is news.
    pub fn note_state(&mut self, row: RowId, cell: &Cell, is_lost: bool) -> bool {
        let (rows, is_among) =
            if cell.is_unfinished() { (&mut self.broken, is_lost) } else { (&mut self.ready, !is_lost) };
        if is_among { rows.insert(row) } else { rows.remove(row) }
    }

    /// A shape that stored cells have, if they all have the same.
    pub fn sole_shape(&self) -> Option<&Shape> {
        self.census.keys().next().filter(|_| self.census.len() == 1)
    }

    /// One like its cells, unless those are no tensors or arrays.
    pub fn usual_cell(&self) -> Option<Cells> {
        let Form { format, shape } = self.last_form.as_ref().filter(|last| last.format.has_shape())?;
        let is_ragged = format.layout() == Layout::Dense && self.is_nested();
        let layout = if is_ragged { Layout::List.into() } else { format.layout };
        Some(Cells::alike(1, Format { layout, ..(**format).clone() }, shape, format.bytes_of(shape)?))
    }

    pub fn save(&self, name: &str) -> SavedField {
        let &Self { declared_axis, observed_axis, was_put_nested: is_nested, .. } = self;
        SavedField { name: name.into(), declared_axis, observed_axis, is_nested, writers: self.writers.clone() }
    }

    pub fn restore(&mut self, saved: &SavedField) {
        self.writers.clone_from(&saved.writers);
        self.observed_axis = saved.observed_axis.or(self.observed_axis);
        (self.declared_axis, self.was_put_nested) = (saved.declared_axis, saved.is_nested);
    }

    /// To be called once its cells have been added again, in another order than at first.
    pub fn recover(&mut self, saved: &SavedField) {
        self.restore(saved);
        self.observed_axis = saved.observed_axis;
        self.is_axis_settled &= saved.observed_axis.is_some();
    }

    fn observe(&mut self, shape: &[u64], is_alone: bool) {
        let Some(last) = self.last_form.as_ref().filter(|last| last.format.has_shape()) else { return };
        if last.shape.len() != shape.len() {
            if is_alone {
                (self.declared_axis, self.observed_axis) = (None, None);
            }
            return;
        }
        let mut differing = (0..).zip(last.shape.iter().zip(shape)).filter(|(_, (before, now))| before != now);
        // An emptied field may be reused for something else, so a difference from what is gone is weaker evidence.
        if let (Some((axis, _)), None) = (differing.next(), differing.next())
            && (!is_alone || self.observed_axis.is_none())
        {
            (self.observed_axis, self.is_axis_settled) = (Some(axis), !is_alone);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cell::{Draft, Pool};

    /// The axis after each generation of rows, with the field emptied in between.
    fn axes(generations: &[&[&[u64]]]) -> Vec<u32> {
        let mut field = Field::default();
        let format = Arc::new(Format::new(headrace_protocol::Kind::Tensor, Layout::Dense, "int8", 1));
        let after = generations.iter().map(|shapes| {
            let forms = shapes.iter().map(|&shape| Form { format: Arc::clone(&format), shape: shape.into() });
            let cells = Vec::from_iter(forms.map(|form| Pool::default().admit(Draft::new(0, form))));
            (0..).zip(&cells).for_each(|(row, cell)| field.enter(row, cell));
            (0..).zip(&cells).for_each(|(row, cell)| field.remove(row, cell));
            field.ragged_axis()
        });
        after.collect()
    }

    #[test]
    fn the_axis_is_remembered_across_clears() {
        assert_eq!(axes(&[&[&[4, 2], &[4, 2]], &[&[4, 3]], &[&[4, 3], &[4, 3]], &[&[5, 3]]]), [0, 1, 1, 1]);
    }

    #[test]
    fn the_first_difference_stands_while_the_field_has_rows() {
        assert_eq!(axes(&[&[&[4, 2], &[4, 3], &[5, 3]], &[&[1, 7], &[2, 7]]]), [1, 0]);
    }

    #[test]
    fn another_rank_starts_afresh() {
        assert_eq!(axes(&[&[&[4, 2], &[4, 3]], &[&[4, 3, 1]]]), [1, 0]);
    }
}
