//! The model's lists, and the questions that are put to them.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::messages::Limit;
use headrace_protocol::{ErrorKind, RowId, Ticket};

use super::World;
use super::rounds::Share;
use crate::support::{Name, Tag, Wish};

/// Unit, allocation and offset.
pub type Byte = (u32, u64, u64);
/// Its name, and what its task had had of each row.
pub type Bookmark = (Name, BTreeMap<RowId, Mark>);

/// What a checkpoint holds.
#[derive(Clone, Default)]
pub struct Store {
    pub rows: Vec<Row>,
    pub sealed: BTreeSet<Name>,
    /// The tasks, and the time to live.
    pub lifetimes: BTreeMap<Name, (Vec<Name>, Option<u64>)>,
    /// By partition, field and the task that has written it through a batch: the fields that this task takes.
    pub writers: BTreeMap<(Name, Name, Name), Vec<Name>>,
    pub limits: BTreeMap<Name, Limit>,
    /// By partition and task, oldest first.
    pub bookmarks: BTreeMap<(Name, Name), Vec<Bookmark>>,
}

#[derive(Clone, Default)]
pub struct Row {
    pub id: RowId,
    pub partition: Name,
    pub key: Option<String>,
    pub group: Option<i64>,
    pub tag: Tag,
    pub cells: BTreeMap<Name, Cell>,
    /// A cell has been tethered to it since its own were written.
    pub was_tethered: bool,
    pub created_ms: u64,
    pub marks: BTreeMap<Name, Mark>,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub bytes: Vec<Byte>,
    pub dtype: Name,
    pub is_unfinished: bool,
    pub tether: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub uses: u64,
    pub failures: u64,
    pub is_done: bool,
    pub is_set_aside: bool,
    /// The task's stream has ended without it.
    pub is_without_group: bool,
    /// Orders the rows that a rewind brings back. 0 if none was noted.
    pub turn: u64,
    pub is_rewound: bool,
}

impl Mark {
    pub fn is_open(self) -> bool {
        !self.is_done && !self.is_set_aside
    }

    pub fn is_given_up(self) -> bool {
        self.is_set_aside || self.is_without_group
    }
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub ticket: Ticket,
    pub wish: Wish,
    pub is_fetch: bool,
    pub deadline_ms: Option<u64>,
    pub stage: Stage,
    /// The rows that have left its lease before the end.
    pub fates: BTreeMap<RowId, Fate>,
    /// Its partition has been removed since it was served.
    pub is_void: bool,
    /// Its consumer has been told of the end since it last got rows.
    pub has_seen_end: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Waiting,
    Leased(Vec<RowId>),
    /// With what a change through it gives.
    Ended(Vec<RowId>, Result<(), ErrorKind>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Acknowledged,
    Released {
        has_failed: bool,
    },
    /// For another replica's failure.
    SetAside,
}

impl Claim {
    pub fn held_rows(&self) -> impl Iterator<Item = RowId> {
        let rows = if let Stage::Leased(rows) = &self.stage { &rows[..] } else { &[] };
        rows.iter().copied().filter(|row| !self.fates.contains_key(row))
    }
}

impl Row {
    pub fn mark(&self, task: Name) -> Mark {
        self.marks.get(task).copied().unwrap_or_default()
    }

    pub fn is_open_to(&self, task: Name) -> bool {
        self.mark(task).is_open()
    }

    pub fn tokens(&self, wish: &Wish) -> u64 {
        if wish.counts_by_tag {
            self.tag["tokens"] as u64
        } else {
            wish.rule.fields.iter().map(|&field| self.cells[field].bytes.len() as u64).max().unwrap()
        }
    }
}

impl Wish {
    pub fn topic(&self) -> (Name, Name) {
        (self.partition, self.task)
    }

    /// For each rank: with so many it does not wait for more.
    pub fn rows_that_suffice(&self) -> Option<u64> {
        self.rows_enough.map(|rows| rows.next_multiple_of(self.rule.rows_per_group() as u64))
    }

    /// For each rank.
    pub fn fewest_rows(&self) -> u64 {
        let full = self.rows.filter(|_| self.tokens_max.is_none()).unwrap_or(self.rule.rows_per_group() as u64);
        self.rows_that_suffice().map_or(full, |rows| rows.min(full))
    }

    pub fn ranks(&self) -> usize {
        self.seat.map_or(1, |seat| seat.ranks as usize)
    }
}

impl World {
    pub fn rows_of(&self, partition: Name) -> impl Iterator<Item = &Row> {
        self.store.rows.iter().filter(move |row| row.partition == partition)
    }

    pub fn row(&self, id: RowId) -> Option<&Row> {
        self.store.rows.iter().find(|row| row.id == id)
    }

    pub fn find(&self, partition: Name, key: &str) -> Option<&Row> {
        self.rows_of(partition).find(|row| row.key.as_deref() == Some(key))
    }

    pub fn ids_of(&self, partition: Name) -> Vec<RowId> {
        self.rows_of(partition).map(|row| row.id).collect()
    }

    pub fn shares_of(&self, topic: (Name, Name)) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(move |share| share.wish.topic() == topic)
    }

    pub fn waiters(&self, topic: (Name, Name)) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(move |claim| claim.wish.topic() == topic && claim.stage == Stage::Waiting)
    }

    pub fn is_lost(&self, cell: &Cell) -> bool {
        cell.bytes.iter().any(|byte| byte.0 != self.bench.unit)
    }

    pub fn has_fields(&self, row: &Row, fields: &[Name]) -> bool {
        fields.iter().all(|&field| row.cells.get(field).is_some_and(|cell| !cell.is_unfinished && !self.is_lost(cell)))
    }

    pub fn is_held(&self, row: &Row, task: Name) -> bool {
        let mut plain = self.claims.iter().filter(|claim| claim.wish.task == task && claim.wish.seat.is_none());
        plain.any(|claim| claim.held_rows().any(|id| id == row.id))
            || self.shares_of((row.partition, task)).any(|share| !share.is_settled && share.rows.contains(&row.id))
    }

    pub fn change_marks(&mut self, ids: &[RowId], task: Name, change: impl Fn(&mut Mark)) {
        let rows = self.store.rows.iter_mut().filter(|row| ids.contains(&row.id));
        rows.for_each(|row| change(row.marks.entry(task).or_default()));
    }
}
