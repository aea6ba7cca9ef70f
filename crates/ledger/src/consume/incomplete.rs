//! The groups that a take has to wait for. They are counted for its timeout's message, and only their changes after that.

use std::collections::BTreeMap;

use headrace_protocol::RowId;
use roaring::RoaringTreemap;

use crate::agenda::scrap;
use crate::rows::Group;

/// How a row stands that passes the filter, and is in no whole group.
#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    Ready,
    Unready,
}

/// Those that have a ready row come first, and then the older.
type Order = BTreeMap<(bool, u64), Group>;

struct Tally {
    group: Group,
    /// Counts up with the groups that come.
    arrival: u64,
    members: u64,
    ready: u64,
}

impl Tally {
    fn place(&self) -> (bool, u64) {
        (self.ready == 0, self.arrival)
    }

    fn set_ready(&mut self, ready: u64, order: &mut Order) {
        let before = self.place();
        self.ready = ready;
        if self.place() != before {
            order.remove(&before);
            order.insert(self.place(), self.group.clone());
        }
    }
}

#[derive(Default)]
pub struct IncompleteGroups {
    /// The rows that may have changed since they were counted.
    pub stale: RoaringTreemap,
    members: BTreeMap<RowId, (Group, Member)>,
    tallies: BTreeMap<Group, Tally>,
    order: Order,
    arrivals: u64,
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
        self.order.values().map(|group| (group, self.tallies[group].ready))
    }

    /// Counts a row anew, as a member of the group with that label or of none.
    pub fn recount(&mut self, row: RowId, now: Option<(&[u8], Member)>) {
        self.stale.remove(row);
        self.members.remove(&row).into_iter().for_each(|(group, member)| self.leave(&group, member));
        if let Some((label, member)) = now {
            let group = self.enter(label, member);
            self.members.insert(row, (group, member));
        }
    }

    pub fn into_scrap(self) -> impl Iterator<Item = ()> + Send {
        scrap(self.members).chain(scrap(self.tallies)).chain(scrap(self.order))
    }

    fn enter(&mut self, label: &[u8], member: Member) -> Group {
        let ready = u64::from(member == Member::Ready);
        let Some(tally) = self.tallies.get_mut(label) else {
            self.arrivals += 1;
            let tally = Tally { group: label.into(), arrival: self.arrivals, members: 1, ready };
            let group = tally.group.clone();
            self.order.insert(tally.place(), group.clone());
            self.tallies.insert(group.clone(), tally);
            return group;
        };
        tally.members += 1;
        tally.set_ready(tally.ready + ready, &mut self.order);
        tally.group.clone()
    }

    fn leave(&mut self, group: &Group, member: Member) {
        let tally = self.tallies.get_mut(group).expect("a member's group is counted");
        tally.members -= 1;
        tally.set_ready(tally.ready - u64::from(member == Member::Ready), &mut self.order);
        if tally.members == 0 {
            self.order.remove(&tally.place());
            self.tallies.remove(group);
        }
    }
}
