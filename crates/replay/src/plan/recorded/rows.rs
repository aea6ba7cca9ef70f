//! Follows a recording's rows from their creation to their end.

use std::collections::HashMap;

use headrace_trace::Record;

use crate::plan::Number;

/// A row's id and its key's digest, at least one of which is known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowName {
    id: Option<u64>,
    key: Option<u64>,
}

impl RowName {
    pub fn by_key(key: u64) -> Self {
        Self { id: None, key: Some(key) }
    }

    /// By its id alone and by its key alone, as other calls may name the row.
    pub fn each(self) -> impl Iterator<Item = Self> {
        self.id.map(|_| Self { key: None, ..self }).into_iter().chain(self.key.map(Self::by_key))
    }

    pub fn all_in(record: &Record) -> impl Iterator<Item = Self> {
        (0..record.row_count()).map(|at| Self { id: record.ids.get(at).copied(), key: record.keys.get(at).copied() })
    }
}

pub struct Row {
    pub partition: Number,
    /// The step that creates it.
    pub creator: Number,
    /// The steps that an overwrite or a clear must wait for, in order.
    pub users: Vec<Number>,
    pub is_cleared: bool,
}

/// A row that is cleared and put again is a new row here.
#[derive(Default)]
pub struct Rows {
    pub all: Vec<Row>,
    by_id: HashMap<(Number, u64), Number>,
    by_key: HashMap<(Number, u64), Number>,
}

impl Rows {
    /// The id decides: a known key with an unknown id was cleared by the server, and then put again.
    pub fn find(&self, partition: Number, name: RowName) -> Option<Number> {
        let row = match name.id {
            Some(id) => self.by_id.get(&(partition, id)),
            None => self.by_key.get(&(partition, name.key?)),
        };
        row.copied().filter(|&row| !self.all[row as usize].is_cleared)
    }

    pub fn find_or_create(&mut self, partition: Number, name: RowName, creator: Number) -> Number {
        let row = self.find(partition, name).unwrap_or_else(|| {
            self.all.push(Row { partition, creator, users: Vec::new(), is_cleared: false });
            self.by_id.extend(name.id.map(|id| ((partition, id), self.all.len() as Number - 1)));
            self.all.len() as Number - 1
        });
        self.by_key.extend(name.key.map(|key| ((partition, key), row)));
        row
    }
}

impl std::ops::Index<Number> for Rows {
    type Output = Row;

    fn index(&self, row: Number) -> &Row {
        &self.all[row as usize]
    }
}

impl std::ops::IndexMut<Number> for Rows {
    fn index_mut(&mut self, row: Number) -> &mut Row {
        &mut self.all[row as usize]
    }
}
