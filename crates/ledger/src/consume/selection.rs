//! Narrows a queue's ready rows by a filter, gathers them into groups, and puts them in order.
//!
//! Rows are examined only when a take needs them, so a put costs little. In order of arrival, a take examines no more
//! than it has to pass over or deliver, even with a filter that is new.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use headrace_protocol::RowId;
use roaring::RoaringTreemap;
use smallvec::{SmallVec, smallvec};

use super::queue::Rule;
use crate::rows::{Group, Scalar, Table};

/// What is delivered whole: one row, or one group.
pub type Parcel = SmallVec<[RowId; 2]>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Ascending(Scalar<'static>),
    Descending(Reverse<Scalar<'static>>),
    Last,
}

/// Parcels of equal rank are in the order in which their last rows arrived.
type Position = (Rank, RowId);

/// Where a row is that has passed the filter.
enum Place {
    Parcel(Position, Option<Group>),
    Loose(Group),
}

pub struct Selection {
    rule: Rule,
    unexamined: RoaringTreemap,
    places: HashMap<RowId, Place>,
    parcels: BTreeMap<Position, Parcel>,
    /// The rows of each group that are too few for a parcel.
    loose: HashMap<Group, Parcel>,
    lottery: Lottery,
}

/// Each parcel waits an exponential time that is shorter for a heavier one. Such a wait has no memory, so the next
/// to end is a weighted draw among all that are waiting, whenever they came.
struct Lottery {
    state: u64,
    /// When the wait of the last delivered parcel ended.
    clock: f64,
    /// Whether a wait was drawn that is too short to show on the clock, which very light parcels have run up.
    is_blurred: bool,
}

/// The clock, in mean waits, up to which a float still tells waits apart.
const CLOCK_MAX: f64 = 1e10;

impl Lottery {
    fn draw(&mut self, weight: f64) -> f64 {
        // SplitMix64, spelled out because a seed has to give the same order in every version.
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let uniform = (((mixed ^ (mixed >> 31)) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        self.is_blurred |= self.clock * weight > CLOCK_MAX;
        self.clock - uniform.ln() / weight
    }
}

impl Selection {
    /// The task's `deliveries` so far vary the draws. A moving filter would otherwise repeat the same ones at each step.
    pub fn new(rule: Rule, unexamined: RoaringTreemap, deliveries: u64) -> Self {
        let state = rule.order.seed.unwrap_or(0) ^ deliveries.wrapping_mul(0xd6e8_feb8_6659_fd93);
        let lottery = Lottery { state, clock: 0.0, is_blurred: false };
        let (places, parcels, loose) = Default::default();
        Self { rule, unexamined, places, parcels, loose, lottery }
    }

    /// For a row that has become ready, or whose tag or group has changed.
    pub fn add(&mut self, row: RowId) {
        self.remove(row);
        self.unexamined.insert(row);
    }

    pub fn remove(&mut self, row: RowId) {
        // The rest of a broken parcel starts over, with the rows that could fill the gap.
        let (parcel, group) = match self.places.remove(&row) {
            Some(Place::Parcel(position, group)) => (self.parcels.remove(&position), group),
            Some(Place::Loose(group)) => (None, Some(group)),
            None => (None, None),
        };
        for other in parcel.into_iter().chain(group.and_then(|group| self.loose.remove(&group))).flatten() {
            self.places.remove(&other);
            self.unexamined.insert(other);
        }
        self.unexamined.remove(row);
    }

    /// No more rows than this can be delivered.
    pub fn rows_max(&self) -> u64 {
        // Each unexamined row may be the one that completes a group.
        let (size, unexamined) = (self.rule.group_size.unwrap_or(1), self.unexamined.len());
        (self.parcels.len() as u64 + unexamined).saturating_mul(size).min(self.places.len() as u64 + unexamined)
    }

    /// In order.
    pub fn parcels<'a>(&'a mut self, table: &'a Table) -> impl Iterator<Item = Parcel> + 'a {
        if self.rule.order != Default::default() {
            self.examine_all(table);
        }
        let mut after = Unbounded;
        std::iter::from_fn(move || {
            loop {
                let next = self.parcels.range((after.as_ref(), Unbounded)).next();
                match self.unexamined.min() {
                    Some(row) if next.is_none_or(|((_, last), _)| row < *last) => {
                        self.unexamined.remove(row);
                        self.examine(row, table);
                    }
                    _ => {
                        after = Excluded(next?.0.clone());
                        return Some(next?.1.clone());
                    }
                }
            }
        })
    }

    /// To be called with rows that are about to be delivered.
    pub fn note_delivery(&mut self, rows: &[RowId]) {
        for row in rows.iter().take_while(|_| self.rule.order.seed.is_some()) {
            if let Some(Place::Parcel((Rank::Ascending(time), _), _)) = self.places.get(row) {
                self.lottery.clock = time.as_float().map_or(self.lottery.clock, |time| time.max(self.lottery.clock));
            }
        }
    }

    /// How many rows have passed, and the groups that have too few with their counts, oldest first.
    pub fn survey(&mut self, table: &Table) -> (u64, Vec<(Group, usize)>) {
        self.examine_all(table);
        let mut loose: Vec<_> = self.loose.iter().collect();
        loose.sort_unstable_by_key(|(_, rows)| rows.iter().min().copied());
        (self.places.len() as u64, loose.into_iter().map(|(group, rows)| (group.clone(), rows.len())).collect())
    }

    fn examine_all(&mut self, table: &Table) {
        std::mem::take(&mut self.unexamined).into_iter().for_each(|row| self.examine(row, table));
        if std::mem::take(&mut self.lottery.is_blurred) {
            self.lottery.clock = 0.0;
            for parcel in std::mem::take(&mut self.parcels).into_values() {
                let group = self.rule.group_size.and_then(|_| table.rows[&parcel[0]].group.clone());
                self.wrap(parcel, group, table);
            }
        }
    }

    fn examine(&mut self, id: RowId, table: &Table) {
        let row = &table.rows[&id];
        if !self.rule.filter.passes(row.tag()) {
            return;
        }
        let Some(group_size) = self.rule.group_size else { return self.wrap(smallvec![id], None, table) };
        let Some(group) = row.group.clone() else { return };
        let mut members = self.loose.remove(&group).unwrap_or_default();
        members.push(id);
        if members.len() as u64 == group_size {
            members.sort_unstable();
            self.wrap(members, Some(group), table);
        } else {
            self.places.insert(id, Place::Loose(group.clone()));
            self.loose.insert(group, members);
        }
    }

    fn wrap(&mut self, parcel: Parcel, group: Option<Group>, table: &Table) {
        let position = (self.rank(&parcel, table), parcel[parcel.len() - 1]);
        self.places.extend(parcel.iter().map(|&row| (row, Place::Parcel(position.clone(), group.clone()))));
        self.parcels.insert(position, parcel);
    }

    /// A group ranks as its foremost row does, and weighs what its rows weigh together.
    fn rank(&mut self, parcel: &Parcel, table: &Table) -> Rank {
        let order = &self.rule.order;
        let values = |name| parcel.iter().filter_map(move |row| Scalar::in_tag(table.rows[row].tag(), name));
        let rank = if let Some(name) = &order.by_tag {
            let values = values(name).filter(|value| *value != Scalar::Null).map(Scalar::into_owned);
            if order.descending {
                values.max().map(Reverse).map(Rank::Descending)
            } else {
                values.min().map(Rank::Ascending)
            }
        } else if order.seed.is_some() {
            let weights = |name| values(name).filter_map(|value| value.as_float()).filter(|&weight| weight > 0.0).sum();
            let time = self.lottery.draw(order.weight_tag.as_deref().map_or(1.0, weights));
            Scalar::from_float(time).filter(|_| time.is_finite()).map(Rank::Ascending)
        } else {
            None
        };
        rank.unwrap_or(Rank::Last)
    }
}
