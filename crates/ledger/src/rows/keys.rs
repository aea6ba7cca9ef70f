//! Finds rows by their keys, which only the rows themselves store.

use std::hash::{BuildHasher, RandomState};

use headrace_protocol::RowId;

use super::row_map::RowMap;
use crate::shards::{Hashed, Shards};

#[derive(Default)]
pub struct Keys {
    entries: Shards<Entry>,
    hasher: RandomState,
}

/// Without padding, which would be a quarter of it.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Entry {
    id: RowId,
    hash: u32,
}

impl Hashed for Entry {
    #[inline]
    fn hash(&self) -> u32 {
        self.hash
    }
}

impl Keys {
    pub fn find(&self, key: &str, rows: &RowMap) -> Option<RowId> {
        let has_key = |&Entry { id, .. }: &Entry| rows[&id].key_bytes() == Some(key.as_bytes());
        self.entries.find(self.hash(key.as_bytes()), has_key).map(|entry| entry.id)
    }

    /// No other row may have the key.
    pub fn insert(&mut self, key: &[u8], id: RowId) {
        self.entries.insert(Entry { id, hash: self.hash(key) });
    }

    pub fn remove(&mut self, key: &[u8], id: RowId) {
        self.entries.remove(self.hash(key), |&Entry { id: other, .. }| other == id);
    }

    /// `None` if two rows have the same key.
    pub fn of(rows: &RowMap) -> Option<Self> {
        let mut keys = Self::default();
        let entries = rows.iter().filter_map(|(id, row)| Some(Entry { id, hash: keys.hash(row.key_bytes()?) }));
        // In a loop of their own, the cache misses of the insertions overlap.
        for entry @ Entry { id, hash } in Vec::from_iter(entries) {
            let has_key = |&Entry { id: other, .. }: &Entry| rows[&other].key_bytes() == rows[&id].key_bytes();
            keys.entries.find(hash, has_key).is_none().then(|| keys.entries.insert(entry))?;
        }
        Some(keys)
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}
