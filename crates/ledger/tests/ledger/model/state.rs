//! The model's lists, and the questions that are put to them.

use std::collections::{BTreeMap, BTreeSet};

use headrace_protocol::messages::LocatedColumn;
use headrace_protocol::{ErrorKind, RowId, Ticket};

use super::World;
use super::rounds::Share;
use crate::support::{Name, Tag, Wish};

/// Unit, allocation and offset.
pub type Byte = (u32, u64, u64);
/// Each field with each row's bytes.
pub type Columns = Vec<(String, Vec<Vec<Byte>>)>;

/// What a checkpoint holds.
#[derive(Clone, Default)]
pub struct Store {
    pub rows: Vec<Row>,
    pub sealed: BTreeSet<Name>,
    /// The tasks, and the time to live.
    pub lifetimes: BTreeMap<Name, (Vec<Name>, Option<u64>)>,
    /// By partition, field and the task that has written it through a batch: the fields that this task takes.
    pub writers: BTreeMap<(Name, Name, Name), Vec<Name>>,
}

#[derive(Clone, Default)]
pub struct Row {
    pub id: RowId,
    pub partition: Name,
    pub key: Option<String>,
    pub group: Option<i64>,
    pub tag: Tag,
    pub cells: BTreeMap<String, Vec<Byte>>,
    pub created_ms: u64,
    pub marks: BTreeMap<Name, Mark>,
}

#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub uses: u64,
    pub failures: u64,
    pub is_done: bool,
    pub is_set_aside: bool,
    /// The task's stream has ended without it.
    pub is_without_group: bool,
}

impl Mark {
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
    /// Its rows that another replica has had set aside.
    pub set_aside: Vec<RowId>,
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

impl Row {
    pub fn mark(&self, task: Name) -> Mark {
        self.marks.get(task).copied().unwrap_or_default()
    }

    pub fn is_open_to(&self, task: Name) -> bool {
        !self.mark(task).is_done && !self.mark(task).is_set_aside
    }

    pub fn tokens(&self, wish: &Wish) -> u64 {
        if wish.counts_by_tag {
            self.tag["tokens"] as u64
        } else {
            wish.rule.fields.iter().map(|&field| self.cells[field].len() as u64).max().unwrap()
        }
    }
}

impl Wish {
    pub fn topic(&self) -> (Name, Name) {
        (self.partition, self.task)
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

    pub fn shares_of(&self, topic: (Name, Name)) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(move |share| share.wish.topic() == topic)
    }

    pub fn waiters(&self, topic: (Name, Name)) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(move |claim| claim.wish.topic() == topic && claim.stage == Stage::Waiting)
    }

    pub fn has_fields(&self, row: &Row, fields: &[Name]) -> bool {
        let is_readable = |bytes: &Vec<Byte>| bytes.iter().all(|byte| byte.0 == self.bench.unit);
        fields.iter().all(|&field| row.cells.get(field).is_some_and(is_readable))
    }

    pub fn is_held(&self, row: &Row, task: Name) -> bool {
        let mut plain = self.claims.iter().filter(|claim| claim.wish.task == task && claim.wish.seat.is_none());
        plain.any(|claim| matches!(&claim.stage, Stage::Leased(rows) if rows.contains(&row.id)))
            || self.shares_of((row.partition, task)).any(|share| !share.is_settled && share.rows.contains(&row.id))
    }

    pub fn change_marks(&mut self, ids: &[RowId], task: Name, change: impl Fn(&mut Mark)) {
        let rows = self.store.rows.iter_mut().filter(|row| ids.contains(&row.id));
        rows.for_each(|row| change(row.marks.entry(task).or_default()));
    }
}

pub fn located_bytes(columns: &[LocatedColumn]) -> Columns {
    let cells = |column: &LocatedColumn| {
        let cells = column.cells.iter().enumerate().map(|(row, cell)| {
            (0..cell.length).map(|at| (column.units[row], column.allocations[row], column.offsets[row] + at)).collect()
        });
        cells.collect()
    };
    columns.iter().map(|column| (column.field.clone(), cells(column))).collect()
}

pub fn stored_bytes(rows: &[&Row], fields: &[Name]) -> Columns {
    fields.iter().map(|&field| (field.into(), rows.iter().map(|row| row.cells[field].clone()).collect())).collect()
}
