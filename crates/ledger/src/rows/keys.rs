//! Finds rows by their keys, which only the rows themselves store.

use std::hash::{BuildHasher, RandomState};

use headrace_protocol::RowId;
use smallvec::SmallVec;

use super::row_map::RowMap;
use crate::shards::{Hashed, Shards};

/// Hashes that are all made before the first is used. In a loop of their own, the cache misses of the uses overlap.
type Ahead<T> = SmallVec<[T; 4]>;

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
        self.find_hashed(key, self.hash(key.as_bytes()), rows)
    }

    pub fn find_all(&self, keys: &[&str], rows: &RowMap) -> Vec<Option<RowId>> {
        let hashes = Ahead::from_iter(keys.iter().map(|key| self.hash(key.as_bytes())));
        keys.iter().zip(hashes).map(|(key, hash)| self.find_hashed(key, hash, rows)).collect()
    }

    /// No other row may have one of the keys.
    pub fn insert_all<'a>(&mut self, keys: impl Iterator<Item = (&'a [u8], RowId)>) {
        let entries = Ahead::from_iter(keys.map(|(key, id)| Entry { id, hash: self.hash(key) }));
        entries.into_iter().for_each(|entry| self.entries.insert(entry));
    }

    pub fn remove(&mut self, key: &[u8], id: RowId) {
        self.entries.remove(self.hash(key), |&Entry { id: other, .. }| other == id);
    }

    /// `None` if two rows have the same key.
    pub fn of(rows: &RowMap) -> Option<Self> {
        let mut keys = Self::default();
        let entries = rows.iter().filter_map(|(id, row)| Some(Entry { id, hash: keys.hash(row.key_bytes()?) }));
        for entry @ Entry { id, hash } in Ahead::from_iter(entries) {
            let has_key = |&Entry { id: other, .. }: &Entry| rows[&other].key_bytes() == rows[&id].key_bytes();
            keys.entries.find(hash, has_key).is_none().then(|| keys.entries.insert(entry))?;
        }
        Some(keys)
    }

    fn find_hashed(&self, key: &str, hash: u32, rows: &RowMap) -> Option<RowId> {
        let has_key = |&Entry { id, .. }: &Entry| rows[&id].key_bytes() == Some(key.as_bytes());
        self.entries.find(hash, has_key).map(|entry| entry.id)
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }
}
