//! Clears of rows and of fields.
//!
//! A trace does not say what a lifetime or a filter removed. Here that goes after its last use: at once under a
//! lifetime, and else with the next clear by filter.

use std::collections::BTreeMap;

use headrace_trace::Record;

use super::{Origin, Partition, Planned, Planner, State, Stored, in_order};
use crate::plan::{Action, Cell, Manner, Number, Step};

fn next_among(clears: &[Number], last_use: Number) -> Option<Number> {
    clears.get(clears.partition_point(|&clear| clear < last_use)).copied()
}

impl Planner {
    pub(super) fn clear(&mut self, rows: Box<[Number]>) -> Planned {
        let mut after = Vec::new();
        for &row in &rows {
            self.rows[row].is_cleared = true;
            after.extend(std::mem::take(&mut self.rows[row].users));
        }
        (Action::Clear(rows), after)
    }

    pub(super) fn clear_fields(&mut self, rows: Box<[Number]>, fields: Box<[Number]>) -> Planned {
        let (step, mut after) = (self.next_step(), Vec::new());
        for &row in &rows {
            // Also where there was no cell, since a later write has to wait for this.
            let cleared = Stored { cell: Cell::default(), writer: step, state: State::Cleared };
            self.cells.extend(fields.iter().map(|&field| ((row, field), cleared)));
            after.extend(std::mem::replace(&mut self.rows[row].users, vec![step]));
        }
        (Action::ClearFields { rows, fields }, after)
    }

    pub(super) fn clear_blindly(&mut self, partition: Number) -> Planned {
        let step = self.next_step();
        self.partitions[partition as usize].blind_clears.push(step);
        (Action::Clear(Box::default()), Vec::new())
    }

    pub(super) fn clear_fields_blindly(&mut self, partition: Number, record: &Record) -> Planned {
        let (step, fields) = (self.next_step(), self.named_fields(record));
        self.partitions[partition as usize].blind_field_clears.entry(fields.clone()).or_default().push(step);
        (Action::ClearFields { rows: Box::default(), fields }, Vec::new())
    }

    pub(super) fn clear_fields_that_the_server_did(&mut self) {
        // By row, and the clears of some fields: the steps that use those cells.
        let mut users: BTreeMap<(Number, &[Number]), Vec<Number>> = BTreeMap::new();
        for (number, step) in (0..).zip(&self.steps) {
            let (Action::Put { batch, .. } | Action::Get(batch) | Action::Take { batch, .. }) = &step.action else {
                continue;
            };
            let sources = match &step.action {
                Action::Put { manner: Manner::Link { partition, rows }, .. } => Some((*partition, &rows[..])),
                _ => None,
            };
            for (partition, rows) in sources.into_iter().chain([(step.partition, &batch.rows[..])]) {
                for (fields, clears) in &self.partitions[partition as usize].blind_field_clears {
                    if batch.columns.iter().any(|column| fields.contains(&column.field)) {
                        rows.iter().for_each(|&row| users.entry((row, clears)).or_default().push(number));
                    }
                }
            }
        }
        let mut by_step: BTreeMap<Number, (Vec<Number>, Vec<Number>)> = BTreeMap::new();
        for ((row, clears), users) in users {
            if let Some(clear) = users.last().and_then(|&last_use| next_among(clears, last_use)) {
                let (rows, after) = by_step.entry(clear).or_default();
                rows.push(row);
                after.extend(users);
            }
        }
        for (step, (cleared, users)) in by_step {
            if let Step { action: Action::ClearFields { rows, .. }, after, .. } = &mut self.steps[step as usize] {
                (*rows, *after) = (cleared.into(), in_order(users));
            }
        }
    }

    pub(super) fn clear_rows_that_the_server_did(&mut self) {
        let mut by_step: BTreeMap<(Number, Number), Vec<Number>> = BTreeMap::new();
        for (number, row) in (0..).zip(&self.rows.all) {
            let Partition { has_lifetime, blind_clears, .. } = &self.partitions[row.partition as usize];
            let Some(&last_use) = row.users.last() else { continue };
            if let Some(step) = if *has_lifetime { Some(last_use) } else { next_among(blind_clears, last_use) } {
                by_step.entry((step, row.partition)).or_default().push(number);
            }
        }
        for ((step, partition), rows) in by_step {
            let (action, mut after) = self.clear(rows.into());
            let &Step { time_us, worker, .. } = &self.steps[step as usize];
            if matches!(self.steps[step as usize].action, Action::Clear(_)) {
                let step = &mut self.steps[step as usize];
                (step.action, step.after) = (action, in_order(after));
            } else {
                after.push(step);
                self.push(Origin { time_us, worker, partition }, false, (action, after));
            }
        }
    }
}
