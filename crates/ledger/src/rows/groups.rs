//! Finds the rows of a group by its label, which only the rows themselves store.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use headrace_protocol::RowId;

use super::row_map::RowMap;
use crate::shards::{Hashed, Shards};

/// A label, encoded like a value in a tag.
pub type Group = Arc<[u8]>;

/// A run is turned into a set in one step, so it must be short.
const RUN_ROWS_MAX: u16 = 1024;

/// A row must have a label for as long as it is a member.
#[derive(Default)]
pub struct Groups {
    entries: Shards<Entry>,
    hasher: RandomState,
}

/// It has at least one member.
enum Entry {
    /// Consecutive ids, as those of one put are.
    Run { hash: u32, first: RowId, count: u16 },
    #[expect(clippy::box_collection, reason = "it halves the size of a run")]
    Scattered { hash: u32, ids: Box<BTreeSet<RowId>> },
}

impl Hashed for Entry {
    fn hash(&self) -> u32 {
        let (Self::Run { hash, .. } | Self::Scattered { hash, .. }) = self;
        *hash
    }
}

impl Groups {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn members_of(&self, label: &[u8], rows: &RowMap) -> impl Iterator<Item = RowId> + use<'_> {
        self.entries.find(self.hash(label), |entry| entry.label(rows) == label).into_iter().flat_map(Entry::members)
    }

    /// The row must be in no group.
    pub fn join(&mut self, id: RowId, label: &[u8], rows: &RowMap) {
        let hash = self.hash(label);
        match self.entries.find_mut(hash, |entry| entry.label(rows) == label) {
            None => self.entries.insert(Entry::Run { hash, first: id, count: 1 }),
            Some(Entry::Run { first, count, .. })
                if *count < RUN_ROWS_MAX && id.checked_sub(*first) == Some((*count).into()) =>
            {
                *count += 1;
            }
            Some(entry) => _ = entry.scatter().insert(id),
        }
    }

    pub fn leave(&mut self, id: RowId, label: &[u8]) {
        let hash = self.hash(label);
        match self.entries.find_mut(hash, |entry| entry.has(id)).expect("the row is a member") {
            entry if entry.len() == 1 => self.entries.remove(hash, |entry| entry.has(id)),
            Entry::Run { first, count, .. } if id == *first => (*first, *count) = (id + 1, *count - 1),
            Entry::Run { first, count, .. } if id - *first == u64::from(*count - 1) => *count -= 1,
            entry => _ = entry.scatter().remove(&id),
        }
    }

    fn hash(&self, label: &[u8]) -> u32 {
        self.hasher.hash_one(label) as u32
    }
}

impl Entry {
    fn len(&self) -> usize {
        match self {
            Self::Run { count, .. } => (*count).into(),
            Self::Scattered { ids, .. } => ids.len(),
        }
    }

    fn has(&self, id: RowId) -> bool {
        match self {
            Self::Run { first, count, .. } => id.checked_sub(*first).is_some_and(|it| it < (*count).into()),
            Self::Scattered { ids, .. } => ids.contains(&id),
        }
    }

    /// Ascending.
    fn members(&self) -> impl Iterator<Item = RowId> {
        let (first, count, scattered) = match self {
            &Self::Run { first, count, .. } => (first, count, None),
            Self::Scattered { ids, .. } => (0, 0, Some(&**ids)),
        };
        (0..count).map(move |position| first + u64::from(position)).chain(scattered.into_iter().flatten().copied())
    }

    fn label<'a>(&self, rows: &'a RowMap) -> &'a [u8] {
        self.members().next().and_then(|id| rows[&id].group()).expect("it has a member, which has a label")
    }

    fn scatter(&mut self) -> &mut BTreeSet<RowId> {
        if let Self::Run { hash, .. } = *self {
            *self = Self::Scattered { hash, ids: Box::new(self.members().collect()) };
        }
        let Self::Scattered { ids, .. } = self else { unreachable!("it has just been scattered") };
        ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dice::for_each_seed;
    use crate::rows::record::Labels;
    use crate::rows::row::Row;

    #[test]
    fn members_are_the_rows_that_have_the_label() {
        for_each_seed(8, |mut dice| {
            let (mut groups, mut rows) = (Groups::default(), RowMap::default());
            let longest = dice.pick(&[4, 4, 2 * u64::from(RUN_ROWS_MAX)]);
            for _ in 0..if longest > 4 { 6 } else { 200 } {
                let (first, label) = (dice.below(3 * longest), dice.maybe(60, |dice| [dice.below(4) as u8]));
                for id in first..first + dice.one_to(longest) {
                    rows.remove(&id).iter().flat_map(Row::group).for_each(|label| groups.leave(id, label));
                    if let Some(label) = &label {
                        let mut row = Row::default();
                        row.set_labels(Labels { group: Some(label), ..Labels::NONE });
                        rows.insert(id, row);
                        groups.join(id, label, &rows);
                    }
                }
                for label in (0..4).map(|label| [label]) {
                    let expected = rows.iter().filter(|(_, row)| row.group() == Some(&label)).map(|(id, _)| id);
                    assert!(groups.members_of(&label, &rows).eq(expected));
                }
                assert_eq!(groups.entries.iter().map(|entry| entry.members().count()).sum::<usize>(), rows.len());
            }
        });
    }
}
