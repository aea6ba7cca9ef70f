//! The rows that are ready for one kind of request, and the requests that wait for them.

use std::collections::BTreeMap;

use headrace_protocol::messages::{Fetch, Take};
use headrace_protocol::{RowId, Ticket};
use roaring::RoaringTreemap;

use super::marks::Marks;
use super::rule::Rule;
use super::selection::Selection;
use crate::cell::Cell;
use crate::rows::Table;
use crate::units::Units;

#[allow(clippy::large_enum_variant, reason = "a box would cost each take an allocation")]
pub enum Want {
    Take(Take),
    Fetch {
        fetch: Fetch,
        /// The queue's count of changes when a hosted sampler was last asked.
        asked_at: Option<u64>,
        is_scheduled: bool,
    },
}

impl Want {
    /// The fewest rows that it would settle for.
    pub fn rows_min(&self) -> u64 {
        match self {
            Self::Take(take) => take.rows_min(),
            Self::Fetch { fetch, .. } => fetch.row_count,
        }
    }
}

pub struct Waiter {
    pub ticket: Ticket,
    pub timeout_ms: u64,
    pub want: Want,
}

/// It is told of each change, and never rescans the table.
#[derive(Default)]
pub struct Queue {
    pub rule: Rule,
    /// The rows that have the fields and are new to the task.
    pub ready: RoaringTreemap,
    /// Narrows and orders `ready`, unless the rule is plain.
    pub selection: Option<Selection>,
    /// By serial number, so oldest first.
    pub waiters: BTreeMap<u64, Waiter>,
    pub last_serial: u64,
    pub changes: u64,
    /// The row that last kept a stream from ending. It is tried first the next time.
    pub(super) awaited: Option<RowId>,
    /// Rows that were found to fail the filter in the search for that one.
    pub(super) filtered_out: RoaringTreemap,
    /// How many of those have got other tags during a pause. The search makes up for them, so no writer outruns it.
    pub(super) relabelled: usize,
}

impl Queue {
    pub fn new(rule: Rule, marks: &Marks, table: &Table) -> Self {
        let mut queue = Self { rule, ..Self::default() };
        queue.rebuild(marks, table);
        queue
    }

    pub fn rebuild(&mut self, marks: &Marks, table: &Table) {
        self.ready = marks.unmarked(table.ready_in(&self.rule.fields));
        self.filtered_out.clear();
        let rewound = marks.rewound() & &self.ready;
        // A sampler makes its own order.
        let is_needed = !self.rule.is_plain() || !(marks.rewound().is_empty() || self.rule.is_for_fetches);
        self.selection =
            is_needed.then(|| Selection::new(self.rule.clone(), self.ready.clone(), rewound, marks.deliveries));
        self.changes += 1;
    }

    /// Its takes wait for the next step, which examines more rows.
    pub fn is_paused(&self) -> bool {
        self.selection.as_ref().is_some_and(Selection::is_paused)
    }

    pub fn reconsider(&mut self, rows: &[RowId], were_labelled: bool, marks: &Marks, table: &Table) {
        if were_labelled && !self.filtered_out.is_empty() {
            let count = rows.iter().filter(|&&row| self.filtered_out.remove(row)).count();
            self.relabelled += if self.is_paused() { count } else { 0 };
        }
        let Some(ready_sets) = table.ready_sets(&self.rule.fields) else { return };
        for &row in rows {
            if marks.has(row) || !ready_sets.iter().all(|ready| ready.contains(row)) {
                self.remove(row);
            } else if self.ready.insert(row) || were_labelled {
                self.changes += 1;
                self.selection.iter_mut().for_each(|selection| selection.add(row, marks.turn_after_rewind(row)));
            }
        }
    }

    pub fn remove(&mut self, row: RowId) {
        if self.ready.remove(row) {
            self.selection.iter_mut().for_each(|selection| selection.remove(row));
        }
    }

    /// Tells units with disks about the `count` rows that are next in turn, apart from the `sliced` fields.
    pub fn read_ahead(&mut self, count: usize, sliced: &[String], step_rows: usize, table: &Table, units: &mut Units) {
        if !units.have_disks() {
            return;
        }
        let rows: Vec<_> = match &mut self.selection {
            Some(selection) => selection.row_groups(step_rows, table).flatten().take(count).collect(),
            None => self.ready.iter().take(count).collect(),
        };
        for (index, _) in
            self.rule.fields.iter().filter(|name| !sliced.contains(name)).filter_map(|name| table.field(name))
        {
            let cells = rows.iter().filter_map(|id| table.rows[id].cell(index));
            cells.flat_map(Cell::pieces).for_each(|place| units.read_ahead(place));
        }
    }

    /// How many of the ready rows could be delivered, and how many fail the filter or have no group.
    pub fn count_backlog(&mut self, table: &Table) -> (u64, u64) {
        let passing = self.selection.as_mut().map_or(self.ready.len(), |selection| selection.count_passing(table));
        (passing, self.ready.len() - passing)
    }
}
