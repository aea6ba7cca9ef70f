use std::sync::Arc;

use headrace_protocol::{Format, RowId};
use roaring::RoaringTreemap;

use crate::row::Shape;

/// What is known of one column of a table.
#[derive(Default)]
pub struct Field {
    /// The rows whose cell can be read: it was written, and has not been lost.
    pub ready: RoaringTreemap,
    last_format: Option<Arc<Format>>,
    last_shape: Option<Shape>,
    declared_axis: Option<u32>,
    observed_axis: Option<u32>,
    /// Whether rows that were stored together have differed on `observed_axis` since the field was last empty.
    is_axis_settled: bool,
}

impl Field {
    /// One copy of a format serves all the cells that are written with it in a row.
    pub fn share(&mut self, format: &Format) -> Arc<Format> {
        let shared = self.last_format.take().filter(|last| **last == *format);
        Arc::clone(self.last_format.insert(shared.unwrap_or_else(|| Arc::new(format.clone()))))
    }

    /// The axis on which rows have differed; until then the declared one, or else the first.
    pub fn ragged_axis(&self) -> u32 {
        self.observed_axis.or(self.declared_axis).unwrap_or(0)
    }

    pub fn declare_ragged_axis(&mut self, axis: u32) {
        self.declared_axis = Some(axis);
    }

    /// `shape` is `None` for a cell that is no tensor or array.
    pub fn add(&mut self, row: RowId, shape: Option<&[u64]>) {
        let is_alone = self.ready.is_empty();
        self.is_axis_settled &= !is_alone;
        self.ready.insert(row);
        let Some(shape) = shape.filter(|_| !self.is_axis_settled) else { return };
        let Some(last) = self.last_shape.replace(shape.into()) else { return };
        if last.len() != shape.len() {
            if is_alone {
                (self.declared_axis, self.observed_axis) = (None, None);
            }
            return;
        }
        let mut differing = (0..).zip(last.iter().zip(shape)).filter(|(_, (before, now))| before != now);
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

    /// The axis after each generation of rows, with the field emptied in between.
    fn axes(generations: &[&[&[u64]]]) -> Vec<u32> {
        let mut field = Field::default();
        let after = generations.iter().map(|shapes| {
            field.ready.clear();
            (0..).zip(*shapes).for_each(|(row, shape)| field.add(row, Some(shape)));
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
