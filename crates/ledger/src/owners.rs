//! Counts the owners of shared pieces. A piece that was never shared has one, and costs nothing here.

use std::collections::HashMap;

use crate::cell::Place;

#[derive(Default)]
pub struct Owners(HashMap<Place, u64>);

impl Owners {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// 0 for one that it does not count.
    pub fn count(&self, place: Place) -> u64 {
        self.0.get(&place).copied().unwrap_or(0)
    }

    /// For a piece that has an owner, before it is shared.
    pub fn begin_counting(&mut self, place: Place) {
        self.0.entry(place).or_insert(1);
    }

    /// Returns whether this is the first.
    pub fn add(&mut self, place: Place) -> bool {
        let count = self.0.entry(place).or_default();
        *count += 1;
        *count == 1
    }

    /// For a piece that has moved. Returns its count.
    pub fn rename(&mut self, old: Place, new: Place) -> u64 {
        self.0.remove(&old).inspect(|&count| _ = self.0.insert(new, count)).unwrap_or(0)
    }

    /// Returns whether this was the last.
    pub fn remove(&mut self, place: Place) -> bool {
        let Some(count) = self.0.get_mut(&place) else { return true };
        *count -= 1;
        let is_last = *count == 0;
        if is_last {
            self.0.remove(&place);
            if self.0.len() < self.0.capacity() / 8 {
                self.0.shrink_to(2 * self.0.len());
            }
        }
        is_last
    }
}
