//! A hash table that grows and shrinks one small shard at a time, so that no change rehashes all of it.

use hashbrown::HashTable;

/// A shard is split once they have this many entries on average. None has much more than twice as many.
const SHARD_ENTRIES: usize = 1024;

/// An entry keeps its hash, so that moving it reads nothing else.
pub trait Hashed {
    fn hash(&self) -> u32;
}

/// The low bits of a hash name its shard. Shards are split in turn, each by one bit more: this is linear hashing.
pub struct Shards<T> {
    shards: Vec<HashTable<T>>,
    len: usize,
}

impl<T> Default for Shards<T> {
    fn default() -> Self {
        Self { shards: Vec::new(), len: 0 }
    }
}

impl<T: Hashed> Shards<T> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// In an order that differs from run to run.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.shards.iter().flatten()
    }

    pub fn find(&self, hash: u32, is_it: impl Fn(&T) -> bool) -> Option<&T> {
        self.shards.get(self.shard_of(hash))?.find(spread(hash), |it| it.hash() == hash && is_it(it))
    }

    pub fn find_mut(&mut self, hash: u32, is_it: impl Fn(&T) -> bool) -> Option<&mut T> {
        let shard = self.shard_of(hash);
        self.shards.get_mut(shard)?.find_mut(spread(hash), |it| it.hash() == hash && is_it(it))
    }

    /// It must not have an equal entry.
    pub fn insert(&mut self, entry: T) {
        if self.len >= self.shards.len() * SHARD_ENTRIES {
            self.add_shard();
        }
        self.place(entry);
        self.len += 1;
    }

    pub fn remove(&mut self, hash: u32, is_it: impl Fn(&T) -> bool) {
        let shard = self.shard_of(hash);
        let Some(shard) = self.shards.get_mut(shard) else { return };
        let Ok(found) = shard.find_entry(spread(hash), |it| it.hash() == hash && is_it(it)) else { return };
        found.remove();
        if shard.len() < shard.capacity() / 4 {
            shard.shrink_to(2 * shard.len(), |it| spread(it.hash()));
        }
        self.len -= 1;
        if self.len < (self.shards.len() - 1) * SHARD_ENTRIES / 4 {
            self.shards.pop().into_iter().flatten().for_each(|entry| self.place(entry));
        }
    }

    #[inline]
    fn shard_of(&self, hash: u32) -> usize {
        let mask = self.shards.len().next_power_of_two() - 1;
        let shard = hash as usize & mask;
        if shard < self.shards.len() { shard } else { shard & (mask >> 1) }
    }

    fn place(&mut self, entry: T) {
        let shard = self.shard_of(entry.hash());
        self.shards[shard].insert_unique(spread(entry.hash()), entry, |it| spread(it.hash()));
    }

    fn add_shard(&mut self) {
        let new = self.shards.len();
        let Some(bit) = new.checked_ilog2() else { return self.shards.push(HashTable::new()) };
        let split = new - (1 << bit);
        let half = self.shards[split].len() / 2;
        let entries = std::mem::replace(&mut self.shards[split], HashTable::with_capacity(half));
        self.shards.push(HashTable::with_capacity(half));
        entries.into_iter().for_each(|entry| self.place(entry));
    }
}

/// The hashes in a shard have the same low bits, and its table wants both ends of a word to vary.
#[inline]
fn spread(hash: u32) -> u64 {
    let product = u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pairs of numbers collide.
    impl Hashed for u32 {
        fn hash(&self) -> u32 {
            (self / 2).wrapping_mul(0x9e37_79b9).rotate_left(16)
        }
    }

    #[test]
    fn shards_stay_small_and_their_room_follows_the_entries() {
        const COUNT: u32 = 20_000;
        let found = |shards: &Shards<u32>| {
            Vec::from_iter((0..COUNT).filter(|number| shards.find(number.hash(), |it| it == number).is_some()))
        };
        let mut shards = Shards::default();
        (0..COUNT).for_each(|number| shards.insert(number));
        assert!(shards.shards.iter().all(|shard| shard.len() < 3 * SHARD_ENTRIES));
        assert_eq!(found(&shards).len(), COUNT as usize);

        let (kept, removed): (Vec<_>, Vec<_>) = (0..COUNT).partition(|number| number % 25 == 0);
        removed.iter().for_each(|number| shards.remove(number.hash(), |it| it == number));
        assert_eq!((&found(&shards), shards.iter().count()), (&kept, kept.len()));
        assert!(shards.shards.len() <= 4);
        assert!(shards.shards.iter().map(HashTable::capacity).sum::<usize>() <= 5 * kept.len());
    }
}
