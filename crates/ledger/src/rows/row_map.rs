//! A table's rows by their ids.

use std::collections::BTreeMap;
use std::ops::{Index, RangeBounds};

use headrace_protocol::RowId;

use super::row::Row;

#[derive(Default)]
pub struct RowMap(
    /// Boxed, since the nodes of a map that grows at its end are half empty.
    BTreeMap<RowId, Box<Row>>,
);

impl RowMap {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: &RowId) -> Option<&Row> {
        self.0.get(id).map(|row| &**row)
    }

    pub fn get_mut(&mut self, id: &RowId) -> Option<&mut Row> {
        self.0.get_mut(id).map(|row| &mut **row)
    }

    /// Returns the row that had the id.
    pub fn insert(&mut self, id: RowId, row: Row) -> Option<Row> {
        self.0.insert(id, Box::new(row)).map(|row| *row)
    }

    pub fn remove(&mut self, id: &RowId) -> Option<Row> {
        self.0.remove(id).map(|row| *row)
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(RowId) -> bool) {
        self.0.retain(|&id, _| keeps(id));
    }

    /// In the order of the ids, as all iterators here are.
    pub fn range(&self, ids: impl RangeBounds<RowId>) -> impl DoubleEndedIterator<Item = (RowId, &Row)> {
        self.0.range(ids).map(|(&id, row)| (id, &**row))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (RowId, &Row)> {
        self.range(..)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (RowId, &mut Row)> {
        self.0.iter_mut().map(|(&id, row)| (id, &mut **row))
    }

    pub fn values(&self) -> impl Iterator<Item = &Row> {
        self.iter().map(|(_, row)| row)
    }
}

impl Index<&RowId> for RowMap {
    type Output = Row;

    fn index(&self, id: &RowId) -> &Row {
        self.get(id).expect("the row exists")
    }
}
