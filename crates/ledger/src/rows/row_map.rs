//! A table's rows by their ids.
//!
//! Rows lie side by side in leaves, which fill up whole as ids count up, and shrink and merge as rows are removed.

mod leaf;

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::{Index, RangeBounds};

use headrace_protocol::RowId;

use self::leaf::Leaf;
use super::row::Row;

/// An insertion or a removal moves up to this many rows.
const LEAF_ROWS_MAX: usize = 128;
/// Neighbours that both have no more are merged.
const FEW_ROWS: usize = LEAF_ROWS_MAX / 8;

#[derive(Default)]
pub struct RowMap {
    /// Each has the ids from its key up to the next leaf's. None is empty.
    leaves: BTreeMap<RowId, Leaf>,
    len: usize,
}

impl RowMap {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, &id: &RowId) -> Option<&Row> {
        let (_, leaf) = self.leaf_of(id)?;
        leaf.search(id).ok().map(|position| &leaf.rows[position])
    }

    pub fn get_mut(&mut self, &id: &RowId) -> Option<&mut Row> {
        let (_, leaf) = self.leaf_of_mut(id)?;
        leaf.search(id).ok().map(|position| &mut leaf.rows[position])
    }

    /// Replaces the row that has the id, if there is one.
    pub fn insert(&mut self, id: RowId, row: Row) {
        let Some((_, leaf)) = self.leaf_of_mut(id) else { return self.start_leaf(0, id, row) };
        match leaf.search(id) {
            Ok(position) => leaf.rows[position] = row,
            Err(position) if leaf.rows.len() < LEAF_ROWS_MAX => {
                leaf.insert(position, id, row);
                self.len += 1;
            }
            Err(LEAF_ROWS_MAX) => {
                let key = leaf.id_at(LEAF_ROWS_MAX - 1) + 1;
                self.start_leaf(key, id, row);
            }
            Err(_) => {
                let upper = leaf.split_off(LEAF_ROWS_MAX / 2);
                self.leaves.insert(upper.id_at(0), upper);
                self.insert(id, row);
            }
        }
    }

    pub fn remove(&mut self, &id: &RowId) -> Option<Row> {
        let (key, leaf) = self.leaf_of_mut(id)?;
        let row = leaf.remove(leaf.search(id).ok()?);
        match leaf.rows.len() {
            0 => _ = self.leaves.remove(&key),
            1..=FEW_ROWS => self.merge_around(key),
            _ => {}
        }
        self.len -= 1;
        Some(row)
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(RowId) -> bool) {
        let removed = Vec::from_iter(self.iter().map(|(id, _)| id).filter(|&id| !keeps(id)));
        removed.iter().for_each(|id| _ = self.remove(id));
    }

    /// In the order of the ids, as all iterators here are.
    pub fn range(&self, ids: impl RangeBounds<RowId>) -> impl DoubleEndedIterator<Item = (RowId, &Row)> {
        let (first, last) = first_and_last(&ids).unwrap_or((1, 0));
        let first_key = self.leaf_of(first).map_or(0, |(key, _)| key);
        self.leaves.range(first_key.min(last)..=last).flat_map(move |(_, leaf)| {
            leaf.positions(first, last).map(|position| (leaf.id_at(position), &leaf.rows[position]))
        })
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (RowId, &Row)> {
        self.range(..)
    }

    pub fn values(&self) -> impl Iterator<Item = &Row> {
        self.leaves.values().flat_map(|leaf| &leaf.rows)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        self.leaves.values_mut().flat_map(|leaf| &mut leaf.rows)
    }

    fn leaf_of(&self, id: RowId) -> Option<(RowId, &Leaf)> {
        self.leaves.range(..=id).next_back().map(|(&key, leaf)| (key, leaf))
    }

    fn leaf_of_mut(&mut self, id: RowId) -> Option<(RowId, &mut Leaf)> {
        self.leaves.range_mut(..=id).next_back().map(|(&key, leaf)| (key, leaf))
    }

    /// `key` is as low as can be, so that rows which come in descending order share the leaf too.
    fn start_leaf(&mut self, key: RowId, id: RowId, row: Row) {
        self.leaves.entry(key).or_default().insert(0, id, row);
        self.len += 1;
    }

    fn merge_around(&mut self, key: RowId) {
        let if_small = |(&key, leaf): (&RowId, &Leaf)| (leaf.rows.len() <= FEW_ROWS).then_some(key);
        let before = self.leaves.range(..key).next_back().and_then(if_small);
        let after = self.leaves.range((Excluded(key), Unbounded)).next().and_then(if_small);
        for (lower, upper) in [Some(key).zip(after), before.zip(Some(key))].into_iter().flatten() {
            let upper = self.leaves.remove(&upper).expect("it has just been found");
            self.leaves.get_mut(&lower).expect("it has just been found").append(upper);
        }
    }
}

impl Index<&RowId> for RowMap {
    type Output = Row;

    fn index(&self, id: &RowId) -> &Row {
        self.get(id).expect("the row exists")
    }
}

/// `None` if the range ends before the least id, or starts after the greatest.
fn first_and_last(ids: &impl RangeBounds<RowId>) -> Option<(RowId, RowId)> {
    let first = match ids.start_bound() {
        Included(&first) => first,
        Excluded(before) => before.checked_add(1)?,
        Unbounded => 0,
    };
    let last = match ids.end_bound() {
        Included(&last) => last,
        Excluded(after) => after.checked_sub(1)?,
        Unbounded => RowId::MAX,
    };
    Some((first, last))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dice::for_each_seed;
    use crate::rows::record::{Labels, Origin};

    fn row(created_ms: u64) -> Row {
        Row::new(None, Origin { created_ms, position: 0, put_size: 1 }, Labels::NONE)
    }

    fn room(map: &RowMap) -> usize {
        map.leaves.values().map(|leaf| leaf.rows.capacity()).sum()
    }

    #[test]
    fn it_agrees_with_an_ordered_map() {
        for_each_seed(8, |mut dice| {
            let (mut map, mut model, mut serial) = (RowMap::default(), BTreeMap::new(), 0);
            let base = dice.pick(&[0, RowId::MAX - 1999]);
            for _ in 0..60 {
                let (first, step, removes) = (dice.below(2000), dice.pick(&[1, 1, 3]), dice.percent(50));
                let mut ids = Vec::from_iter((first..2000).step_by(step).take(dice.one_to(500) as usize));
                dice.percent(30).then(|| ids.reverse());
                let share = dice.pick(&[100, 90]);
                for id in ids.into_iter().filter(|_| dice.percent(share)).map(|id| base + id) {
                    serial += 1;
                    if removes {
                        assert_eq!(map.remove(&id).map(|row| row.created_ms()), model.remove(&id));
                    } else {
                        map.insert(id, row(serial));
                        model.insert(id, serial);
                    }
                    assert_eq!(map.get(&id).map(Row::created_ms), model.get(&id).copied());
                }
                let (start, end) = (base + dice.below(2000), base + dice.below(2000));
                for ids in [(Included(start), Excluded(end)), (Excluded(start), Unbounded), (Unbounded, Unbounded)] {
                    let expected = model.iter().map(|(&id, &serial)| (id, serial)).filter(|(id, _)| ids.contains(id));
                    assert!(map.range(ids).rev().map(|(id, row)| (id, row.created_ms())).eq(expected.rev()));
                }
                assert_eq!((map.len(), map.range(..0).count()), (model.len(), 0));
            }
        });
    }

    #[test]
    fn its_room_follows_the_rows() {
        const COUNT: usize = 64 * LEAF_ROWS_MAX;
        for_each_seed(2, |mut dice| {
            let (mut map, mut ids) = (RowMap::default(), Vec::from_iter(0..COUNT as RowId));
            ids.iter().for_each(|&id| map.insert(id, Row::default()));
            assert_eq!(room(&map), COUNT);
            while ids.len() > COUNT / 100 {
                map.remove(&ids.swap_remove(dice.below(ids.len() as u64) as usize));
            }
            assert!(room(&map) <= 3 * map.len() && map.leaves.len() <= map.len() / 8);
        });
    }
}
