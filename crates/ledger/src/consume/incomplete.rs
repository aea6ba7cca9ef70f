//! The groups that a take has to wait for. They are counted for its timeout's message, and only their changes after that.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::RowId;
use roaring::RoaringTreemap;

use crate::rows::Group;

/// How a row stands that passes the filter, and is in no whole group.
#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    Ready,
    Unready,
}

#[derive(Clone, Copy)]
struct Tally {
    /// The row that brought the group here.
    first: RowId,
    members: u64,
    ready: u64,
}

impl Tally {
    /// Those that have begun come first, and then the older.
    fn place(self, group: &Group) -> (bool, RowId, Group) {
        (self.ready == 0, self.first, group.clone())
    }
}

#[derive(Default)]
pub struct IncompleteGroups {
    /// The rows that may have changed since they were counted.
    pub stale: RoaringTreemap,
    members: BTreeMap<RowId, (Group, Member)>,
    tallies: BTreeMap<Group, Tally>,
    order: BTreeSet<(bool, RowId, Group)>,
}

impl IncompleteGroups {
    pub fn among(rows: RoaringTreemap) -> Self {
        Self { stale: rows, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.tallies.len()
    }

    /// Each with its rows that are ready.
    pub fn iter(&self) -> impl Iterator<Item = (&Group, u64)> {
        self.order.iter().map(|(_, _, group)| (group, self.tallies[group].ready))
    }

    /// Counts a row anew, as a member of the group with that label or of none.
    pub fn recount(&mut self, row: RowId, now: Option<(&[u8], Member)>) {
        self.stale.remove(row);
        if let Some((group, member)) = self.members.remove(&row) {
            let ready = u64::from(member == Member::Ready);
            self.change(&group, row, |it| Tally { members: it.members - 1, ready: it.ready - ready, ..it });
        }
        if let Some((label, member)) = now {
            let group = self.tallies.get_key_value(label).map_or_else(|| label.into(), |(known, _)| known.clone());
            let ready = u64::from(member == Member::Ready);
            self.change(&group, row, |it| Tally { members: it.members + 1, ready: it.ready + ready, ..it });
            self.members.insert(row, (group, member));
        }
    }

    fn change(&mut self, group: &Group, row: RowId, change: impl FnOnce(Tally) -> Tally) {
        let before = self.tallies.remove(group).inspect(|tally| _ = self.order.remove(&tally.place(group)));
        let tally = change(before.unwrap_or(Tally { first: row, members: 0, ready: 0 }));
        if tally.members > 0 {
            self.order.insert(tally.place(group));
            self.tallies.insert(group.clone(), tally);
        }
    }
}
