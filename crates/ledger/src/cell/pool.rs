//! Lets the cells of a table that are alike share their traits.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::quality::RandomState;

use super::{Cell, Draft, Traits};
use crate::shards::{Hashed, Shards};

/// A cell that leaves its table must come back here, so that traits go with the last cell that has them.
#[derive(Default)]
pub struct Pool {
    entries: Shards<Entry>,
    hasher: RandomState,
    /// By field: the entry that was used last, which mostly suits the next cell too.
    recent: Vec<Weak<Traits>>,
}

struct Entry {
    hash: u32,
    traits: Arc<Traits>,
}

impl Hashed for Entry {
    fn hash(&self) -> u32 {
        self.hash
    }
}

impl Pool {
    #[inline]
    pub fn admit(&mut self, Draft { traits, spot }: Draft) -> Cell {
        let recent = self.recent.get(traits.field as usize).and_then(Weak::upgrade);
        Cell { traits: recent.filter(|recent| **recent == traits).unwrap_or_else(|| self.share(traits)), spot }
    }

    pub fn release(&mut self, cell: Cell) {
        self.forget_if_last(&cell);
    }

    /// Releases a cell that is to be changed. Its pieces are not copied.
    pub fn redraft(&mut self, cell: Cell) -> Draft {
        self.forget_if_last(&cell);
        Draft { traits: Arc::unwrap_or_clone(cell.traits), spot: cell.spot }
    }

    pub fn replace(&mut self, cell: &mut Cell, draft: Draft) {
        let old = std::mem::replace(cell, self.admit(draft));
        self.release(old);
    }

    /// Forgets the traits of cells that were dropped without being released.
    pub fn sweep(&mut self) {
        let unused = self.entries.iter().filter(|entry| Arc::strong_count(&entry.traits) == 1);
        for (hash, traits) in Vec::from_iter(unused.map(|entry| (entry.hash, Arc::as_ptr(&entry.traits)))) {
            self.entries.remove(hash, |entry| Arc::as_ptr(&entry.traits) == traits);
        }
    }

    fn share(&mut self, traits: Traits) -> Arc<Traits> {
        if traits.are_unique() {
            return Arc::new(traits);
        }
        let (hash, field) = (self.hasher.hash_one(&traits) as u32, traits.field as usize);
        let known = self.entries.find(hash, |entry| *entry.traits == traits).map(|entry| Arc::clone(&entry.traits));
        let shared = known.unwrap_or_else(|| {
            let traits = Arc::new(traits);
            self.entries.insert(Entry { hash, traits: Arc::clone(&traits) });
            traits
        });
        self.recent.resize(self.recent.len().max(field + 1), Weak::new());
        self.recent[field] = Arc::downgrade(&shared);
        shared
    }

    fn forget_if_last(&mut self, Cell { traits, .. }: &Cell) {
        // One is the cell's and one is the pool's.
        if Arc::strong_count(traits) == 2 {
            self.entries.remove(self.hasher.hash_one(&**traits) as u32, |entry| Arc::ptr_eq(&entry.traits, traits));
        }
    }
}

#[cfg(test)]
mod tests {
    use headrace_protocol::{Format, Kind, Slice};

    use super::*;
    use crate::cell::{Form, Shape};

    fn text(allocation: u64, length: u64) -> Draft {
        let mut draft = Draft::new(0, Form { format: Arc::new(Format::plain(Kind::Text)), shape: Shape::new() });
        draft.push((1, Slice::new(allocation, 0..length)));
        draft
    }

    #[test]
    fn traits_are_kept_once_and_go_with_their_last_cell() {
        let mut pool = Pool::default();
        let [first, second, mut longer] = [text(1, 5), text(2, 6), text(3, 1 << 20)].map(|draft| pool.admit(draft));
        assert!(Arc::ptr_eq(&first.traits, &second.traits) && first.pieces().ne(second.pieces()));

        pool.replace(&mut longer, text(1 << 40, 1 << 20));
        pool.release(first);
        assert_eq!(pool.entries.iter().count(), 2);
        assert!(pool.redraft(second).pieces().eq(text(2, 6).pieces()));
        pool.sweep();
        assert_eq!(pool.entries.iter().count(), 1);
        drop(longer);
        pool.sweep();
        assert!(pool.entries.is_empty());
    }
}
