//! Some rows with neighbouring ids, side by side.

use std::ops::Range;

use headrace_protocol::RowId;

use crate::rows::row::Row;

#[derive(Default)]
pub struct Leaf {
    /// In the order of their ids.
    pub rows: Vec<Row>,
    ids: Ids,
}

enum Ids {
    /// They count up from this one.
    From(RowId),
    Listed(Vec<RowId>),
}

impl Default for Ids {
    fn default() -> Self {
        Self::From(0)
    }
}

impl Leaf {
    #[inline]
    pub fn id_at(&self, position: usize) -> RowId {
        match &self.ids {
            Ids::From(first) => first + position as u64,
            Ids::Listed(ids) => ids[position],
        }
    }

    /// Where the row is, or else where it belongs.
    #[inline]
    pub fn search(&self, id: RowId) -> Result<usize, usize> {
        match &self.ids {
            Ids::From(first) => match id.checked_sub(*first) {
                Some(position) if position < self.rows.len() as u64 => Ok(position as usize),
                Some(_) => Err(self.rows.len()),
                None => Err(0),
            },
            Ids::Listed(ids) => ids.binary_search(&id),
        }
    }

    /// Of the ids from `first` to `last`.
    pub fn positions(&self, first: RowId, last: RowId) -> Range<usize> {
        self.search(first).unwrap_or_else(|next| next)..self.search(last).map_or_else(|next| next, |found| found + 1)
    }

    /// At the position that [`search`](Self::search) has given.
    pub fn insert(&mut self, position: usize, id: RowId, row: Row) {
        match self.ids {
            _ if self.rows.is_empty() => self.ids = Ids::From(id),
            Ids::From(first) if id.checked_sub(first) == Some(self.rows.len() as u64) => {}
            _ => self.listed_ids().insert(position, id),
        }
        self.rows.insert(position, row);
    }

    pub fn remove(&mut self, position: usize) -> Row {
        match &mut self.ids {
            Ids::From(_) if position + 1 == self.rows.len() => {}
            Ids::From(first) if position == 0 => *first += 1,
            _ => _ = self.listed_ids().remove(position),
        }
        let row = self.rows.remove(position);
        if self.rows.len() < self.rows.capacity() / 2 {
            self.shrink_to(self.rows.len() + self.rows.len() / 4);
        }
        row
    }

    pub fn split_off(&mut self, position: usize) -> Self {
        let ids = match &mut self.ids {
            Ids::From(first) => Ids::From(*first + position as u64),
            Ids::Listed(ids) => Ids::Listed(ids.split_off(position)),
        };
        let rows = self.rows.split_off(position);
        self.shrink_to(position);
        Self { rows, ids }
    }

    /// All of its ids must be greater.
    pub fn append(&mut self, mut next: Self) {
        self.listed_ids().append(next.listed_ids());
        self.rows.append(&mut next.rows);
    }

    fn listed_ids(&mut self) -> &mut Vec<RowId> {
        if let Ids::From(_) = self.ids {
            let mut ids = Vec::with_capacity(self.rows.capacity());
            ids.extend((0..self.rows.len()).map(|position| self.id_at(position)));
            self.ids = Ids::Listed(ids);
        }
        let Ids::Listed(ids) = &mut self.ids else { unreachable!("they have just been listed") };
        ids
    }

    fn shrink_to(&mut self, capacity: usize) {
        self.rows.shrink_to(capacity);
        if let Ids::Listed(ids) = &mut self.ids {
            ids.shrink_to(capacity);
        }
    }
}
