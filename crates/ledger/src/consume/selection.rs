//! Narrows a queue's ready rows by a filter, gathers them into groups, and puts them in order.
//!
//! Rows are examined only when a take needs them, so a put costs little. In order of arrival, a take examines no more
//! than it has to pass over or deliver, even with a filter that is new. One that has to examine more than a step's rows
//! *pauses* the selection, which yields nothing until it is resumed.

mod rewound;
mod surveying;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use headrace_protocol::RowId;
use headrace_protocol::messages::SavedDraws;
use roaring::RoaringTreemap;
use smallvec::{SmallVec, smallvec};

use self::rewound::Rewound;
pub use self::surveying::IncompleteGroups;
use super::lottery::Lottery;
use super::rule::Rule;
use crate::agenda::{Scrap, scrap};
use crate::rows::{Group, Scalar, Table};
use crate::sets::take_first;

const SCREENED_AT_ONCE_MAX: usize = 1 << 14;

/// What is delivered whole: one row, or one group.
pub type RowGroup = SmallVec<[RowId; 2]>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// By its turn before the rewind.
    Rewound(u64),
    Ascending(Scalar<'static>),
    Descending(Reverse<Scalar<'static>>),
    Last,
}

impl Rank {
    fn of_turn(turn: f64) -> Self {
        Scalar::from_float(turn).filter(|_| turn.is_finite()).map_or(Self::Last, Self::Ascending)
    }

    fn turn(&self) -> f64 {
        if let Self::Ascending(turn) = self { turn.as_float() } else { None }.unwrap_or(f64::INFINITY)
    }
}

/// Row groups of equal rank are in the order in which their last rows arrived.
type Position = (Rank, RowId);

/// Where a row is that has passed the filter.
enum Place {
    RowGroup(Position, Option<Group>),
    Loose(Group),
}

#[derive(Default)]
pub struct Selection {
    rule: Rule,
    unexamined: RoaringTreemap,
    /// Those of the unexamined rows that are known to pass.
    screened: RoaringTreemap,
    rewound: Rewound,
    /// Trees, since a hash map stops everybody while it grows.
    places: BTreeMap<RowId, Place>,
    row_groups: BTreeMap<Position, RowGroup>,
    /// The rows of each group that are too few for a row group.
    loose: BTreeMap<Group, RowGroup>,
    /// While it is paused: how many rows have come since its last step.
    arrivals: Option<usize>,
    lottery: Lottery,
    /// By their last row, the turns of drawn row groups that may yet be saved as not taken.
    delivered: BTreeMap<RowId, (f64, RowGroup)>,
    delivered_after_sweep: usize,
}

impl Selection {
    /// `rewound` are among the `unexamined`, and `deliveries` are the task's so far.
    pub fn new(rule: Rule, unexamined: RoaringTreemap, rewound: RoaringTreemap, deliveries: u64) -> Self {
        let lottery = Lottery::new(rule.order.seed.unwrap_or(0), deliveries);
        Self { rule, unexamined, rewound: Rewound::new(rewound), lottery, ..Self::default() }
    }

    /// For a row that has become ready, or whose tag or group has changed.
    pub fn add(&mut self, row: RowId, turn_after_rewind: Option<u64>) {
        self.remove(row);
        turn_after_rewind.into_iter().for_each(|turn| self.rewound.add(row, turn));
        self.delivered.remove(&row);
        self.unexamined.insert(row);
        self.arrivals.iter_mut().for_each(|arrivals| *arrivals += 1);
    }

    pub fn remove(&mut self, row: RowId) {
        // The rest of a broken row group starts over, with the rows that could fill the gap.
        let (row_group, group) = match self.places.remove(&row) {
            Some(Place::RowGroup(position, group)) => (self.row_groups.remove(&position), group),
            Some(Place::Loose(group)) => (None, Some(group)),
            None => (None, None),
        };
        for other in row_group.into_iter().chain(group.and_then(|group| self.loose.remove(&group))).flatten() {
            self.places.remove(&other);
            self.unexamined.insert(other);
            self.rewound.line_up(other);
        }
        self.rewound.remove(row);
        self.unexamined.remove(row);
        self.screened.remove(row);
    }

    /// It draws nothing and looks at few rows, so those who watch change no order and cost little. A row that nobody
    /// has looked at yet counts as passing.
    pub fn count_passing(&mut self, table: &Table) -> u64 {
        for id in (&self.unexamined - &self.screened).into_iter().take(SCREENED_AT_ONCE_MAX) {
            _ = if self.rule.passes(&table.rows[&id]) { self.screened.insert(id) } else { self.unexamined.remove(id) };
        }
        self.places.len() as u64 + self.unexamined.len()
    }

    /// No more rows than this can be delivered.
    pub fn rows_max(&self) -> u64 {
        // Each unexamined row may be the one that completes a group.
        let (size, unexamined) = (self.rule.group_size.unwrap_or(1), self.unexamined.len());
        (self.row_groups.len() as u64 + unexamined).saturating_mul(size).min(self.places.len() as u64 + unexamined)
    }

    /// In order. They are not all if it is paused after that.
    pub fn row_groups<'a>(&'a mut self, step_rows: usize, table: &'a Table) -> impl Iterator<Item = RowGroup> + 'a {
        if !self.is_paused() && !self.examine_rewound(step_rows, table) {
            self.pause();
        }
        if self.rule.order != Default::default() {
            self.examine_all(step_rows, table);
        }
        let (mut after, mut allowance) = (Unbounded, step_rows);
        std::iter::from_fn(move || {
            while !self.is_paused() {
                let next = self.row_groups.range((after.as_ref(), Unbounded)).next();
                match self.unexamined.min() {
                    Some(row) if next.is_none_or(|((_, last), _)| row < *last) => {
                        if allowance == 0 {
                            self.pause();
                        } else {
                            allowance -= 1;
                            self.unexamined.remove(row);
                            self.examine(row, table);
                        }
                    }
                    _ => {
                        after = Excluded(next?.0.clone());
                        // Only the rows that are passed over count.
                        allowance = allowance.saturating_add(next?.1.len());
                        return Some(next?.1.clone());
                    }
                }
            }
            None
        })
    }

    /// To be called with rows that are about to be delivered, and those that are leased already.
    pub fn note_delivery(&mut self, rows: &[RowId], leased: &RoaringTreemap) {
        if self.delivered.len() > 2 * self.delivered_after_sweep {
            self.delivered.retain(|&row, _| leased.contains(row));
            self.delivered_after_sweep = self.delivered.len();
        }
        for row in rows.iter().take_while(|_| self.rule.order.seed.is_some()) {
            if let Some(Place::RowGroup(position @ (rank, last), _)) = self.places.get(row)
                && last == row
                && !matches!(rank, Rank::Rewound(_))
            {
                if rank.turn().is_finite() {
                    self.lottery.clock = rank.turn().max(self.lottery.clock);
                }
                self.delivered.insert(*row, (rank.turn(), self.row_groups[position].clone()));
            }
        }
    }

    /// `None` unless it is seeded. Delivered rows that are `unfinished` keep their turns.
    pub fn save(&self, unfinished: &RoaringTreemap) -> Option<SavedDraws> {
        let Rule { fields, filter, group_size, order, .. } = self.rule.order.seed.map(|_| self.rule.clone())?;
        let delivered =
            self.delivered.values().filter(|(_, row_group)| row_group.iter().all(|&row| unfinished.contains(row)));
        let drawn = self.row_groups.iter().filter(|((rank, _), _)| !matches!(rank, Rank::Rewound(_)));
        let waiting = drawn.map(|((rank, _), row_group)| (rank.turn(), row_group));
        let (turns, row_groups): (_, Vec<_>) =
            delivered.map(|(turn, row_group)| (*turn, row_group)).chain(waiting).unzip();
        let (Lottery { generator, clock, .. }, filter) = (&self.lottery, filter.encoded().to_vec());
        let rows = row_groups.into_iter().flatten().copied().collect();
        Some(SavedDraws { fields, filter, group_size, order, generator: *generator, clock: *clock, rows, turns })
    }

    /// For a new selection. Turns of rows that are no longer fit for them are dropped.
    pub fn restore(&mut self, saved: &SavedDraws, table: &Table) {
        (self.lottery.generator, self.lottery.clock) = (saved.generator, saved.clock);
        for (row_group, &turn) in
            saved.rows.chunks_exact(self.rule.group_size.unwrap_or(1).max(1) as usize).zip(&saved.turns)
        {
            let is_fit = |id: &RowId| {
                self.unexamined.contains(*id)
                    && self.rule.passes(&table.rows[id])
                    && table.rows[id].group() == table.rows[&row_group[0]].group()
            };
            if row_group.is_sorted_by(|a, b| a < b) && row_group.iter().all(is_fit) {
                row_group.iter().for_each(|&row| _ = self.unexamined.remove(row));
                self.place(Rank::of_turn(turn), row_group.into(), table);
            }
        }
    }

    /// Those that have passed, and whose groups have too few.
    pub fn loose_rows(&mut self, table: &Table) -> RoaringTreemap {
        self.examine_all(usize::MAX, table);
        self.loose.values().flatten().collect()
    }

    pub fn into_scrap(self) -> Scrap {
        let rows = scrap(self.places).chain(scrap(self.row_groups)).chain(scrap(self.loose));
        Box::new(rows.chain(scrap(self.delivered)).chain(self.rewound.into_scrap()))
    }

    /// Up to `count`, in their first order, so that a label with many rows makes the groups that it made then. Returns
    /// whether that was all.
    fn examine_rewound(&mut self, count: usize, table: &Table) -> bool {
        for _ in 0..count {
            let Some(row) = self.rewound.pop_first() else { break };
            if self.unexamined.remove(row) {
                self.examine(row, table);
            }
        }
        self.rewound.is_through()
    }

    fn examine_first(&mut self, count: usize, table: &Table) {
        if self.examine_rewound(count, table) {
            take_first(&mut self.unexamined, count).into_iter().for_each(|row| self.examine(row, table));
        }
    }

    /// Pauses if they are more than `step_rows`.
    fn examine_all(&mut self, step_rows: usize, table: &Table) {
        if self.is_paused() {
            return;
        }
        self.examine_first(step_rows, table);
        if !self.unexamined.is_empty() {
            return self.pause();
        }
        if std::mem::take(&mut self.lottery.is_blurred) {
            self.lottery.clock = 0.0;
            for row_group in std::mem::take(&mut self.row_groups).into_values() {
                self.wrap(row_group, table);
            }
        }
    }

    fn examine(&mut self, id: RowId, table: &Table) {
        let row = &table.rows[&id];
        if !self.screened.remove(id) && !self.rule.passes(row) {
            return;
        }
        let Some((group_size, label)) = self.rule.group_size.zip(row.group()) else {
            return self.wrap(smallvec![id], table);
        };
        let (group, mut members) = self.loose.remove_entry(label).unwrap_or_else(|| (label.into(), RowGroup::new()));
        members.push(id);
        if members.len() as u64 == group_size {
            members.sort_unstable();
            self.wrap(members, table);
        } else {
            self.places.insert(id, Place::Loose(group.clone()));
            self.loose.insert(group, members);
        }
    }

    fn wrap(&mut self, row_group: RowGroup, table: &Table) {
        let rank = self.rank(&row_group, table);
        self.place(rank, row_group, table);
    }

    fn place(&mut self, rank: Rank, row_group: RowGroup, table: &Table) {
        let group = self.rule.group_size.and_then(|_| table.rows[&row_group[0]].group().map(Group::from));
        let position = (rank, row_group[row_group.len() - 1]);
        self.places.extend(row_group.iter().map(|&row| (row, Place::RowGroup(position.clone(), group.clone()))));
        self.row_groups.insert(position, row_group);
    }

    /// A group ranks as its foremost row does, and weighs what its rows weigh together.
    fn rank(&mut self, row_group: &RowGroup, table: &Table) -> Rank {
        if let Some(turns) =
            row_group.iter().map(|&row| self.rewound.turn_of(row)).collect::<Option<SmallVec<[_; 8]>>>()
        {
            return Rank::Rewound(turns.into_iter().min().unwrap_or(0));
        }
        let order = &self.rule.order;
        let values = |name| row_group.iter().filter_map(move |row| Scalar::in_tag(table.rows[row].tag(), name));
        let rank = if let Some(name) = &order.by_tag {
            let values = values(name).filter(|value| *value != Scalar::Null).map(Scalar::into_owned);
            if order.descending {
                values.max().map(Reverse).map(Rank::Descending)
            } else {
                values.min().map(Rank::Ascending)
            }
        } else if order.seed.is_some() {
            let weights = |name| values(name).filter_map(|value| value.as_float()).filter(|&weight| weight > 0.0).sum();
            Some(Rank::of_turn(self.lottery.draw(order.weight_tag.as_deref().map_or(1.0, weights))))
        } else {
            None
        };
        rank.unwrap_or(Rank::Last)
    }
}
