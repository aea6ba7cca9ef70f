//! When a sealed partition has no more rows for a task, and which rows the task is left without.

use std::collections::{BTreeMap, HashMap};

use headrace_protocol::messages::Take;
use headrace_protocol::{Error, RowId, error};
use roaring::RoaringTreemap;

use super::marks::Marks;
use super::queue::Queue;
use super::task::Task;
use crate::rows::Table;

/// What follows for other tasks from the rows that tasks have set aside.
#[derive(Default)]
pub struct Stalled {
    /// Set aside by any task.
    pub set_aside: RoaringTreemap,
    /// By field: the rows that lack it, and that none of its writers is going to get.
    stranded: HashMap<String, RoaringTreemap>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outlook {
    MoreRows,
    /// Only rows that some task has set aside, though not one that is known to write what they lack.
    Doubtful,
    NoMoreRows,
}

impl Stalled {
    pub fn of(table: &Table, tasks: &BTreeMap<String, Task>) -> Self {
        let mut stalled = Self::default();
        if table.is_sealed && tasks.values().any(Task::has_waiters) {
            tasks.values().for_each(|task| stalled.set_aside |= &task.marks.set_aside);
        }
        // A stage that waits for a stranded field strands the fields that it writes.
        let mut is_spreading = !stalled.set_aside.is_empty();
        while std::mem::take(&mut is_spreading) {
            for (name, field) in &table.fields {
                let out_of_reach = field.writers.iter().map(|(task, inputs)| {
                    let rows = stalled.lacking(&inputs.names);
                    tasks.get(task).into_iter().fold(rows, |rows, task| rows | &task.marks.set_aside)
                });
                let rows = out_of_reach.reduce(|all, next| all & next).unwrap_or_default() - &field.ready;
                if rows.len() > stalled.stranded.get(name).map_or(0, RoaringTreemap::len) {
                    stalled.stranded.insert(name.clone(), rows);
                    is_spreading = true;
                }
            }
        }
        stalled
    }

    /// The rows that will never have all of these fields.
    fn lacking(&self, fields: &[String]) -> RoaringTreemap {
        fields.iter().filter_map(|name| self.stranded.get(name)).fold(RoaringTreemap::new(), |all, rows| all | rows)
    }
}

impl Queue {
    pub fn outlook(&mut self, marks: &Marks, table: &Table, stalled: &Stalled) -> Outlook {
        if !table.is_sealed {
            return Outlook::MoreRows;
        }
        let doubtful = marks.unmarked(&stalled.set_aside - &self.ready);
        self.awaited = self.find_awaited(&doubtful, marks, table);
        if self.awaited.is_some() {
            Outlook::MoreRows
        } else if !doubtful.is_empty() && self.find_awaited(&stalled.lacking(&self.rule.fields), marks, table).is_some()
        {
            Outlook::Doubtful
        } else {
            Outlook::NoMoreRows
        }
    }

    /// A row that lacks a field, and would not be passed over if it had it.
    fn find_awaited(&self, given_up: &RoaringTreemap, marks: &Marks, table: &Table) -> Option<RowId> {
        let is_wanted = |&id: &RowId| {
            !marks.is_done_with(id) && !given_up.contains(id) && self.rule.filter.passes(table.rows[&id].tag())
        };
        let has_whole_group = |id: &RowId| {
            let members = table.rows[id].group.as_ref().into_iter().flat_map(|group| &table.groups[group]);
            self.rule.group_size.is_none_or(|size| members.filter(|id| is_wanted(id)).nth(size as usize - 1).is_some())
        };
        let is_awaited = |id: &RowId| is_wanted(id) && has_whole_group(id);
        let is_unready = |&id: &RowId| table.ids.contains(id) && !self.ready.contains(id) && !marks.has(id);
        (self.awaited.filter(|id| is_unready(id) && is_awaited(id)))
            .or_else(|| marks.unmarked(&table.ids - &self.ready).iter().find(is_awaited))
    }

    /// The answer to a take for which no rows are left.
    pub fn explain_end(&self, take: &Take, marks: &Marks, table: &Table, stalled: &Stalled) -> Error {
        let Take { task, partition, .. } = take;
        let stranded = stalled.lacking(&self.rule.fields);
        let [mut passed_over, mut lacking, mut ungrouped, mut incomplete] = [0; 4];
        for id in marks.unmarked(table.ids.clone()) {
            *match &table.rows[&id] {
                row if !self.rule.filter.passes(row.tag()) => &mut passed_over,
                _ if stranded.contains(id) => &mut lacking,
                row if row.group.is_none() => &mut ungrouped,
                _ => &mut incomplete,
            } += 1;
        }
        if ungrouped > 0 && table.groups.is_empty() && marks.deliveries == 0 {
            return error!(
                InvalidInput,
                "task {task:?} asks for groups, but none of the {} rows of partition {partition:?} has one; put them with `groups`",
                table.rows.len()
            );
        }
        let counts = [
            (marks.set_aside.len(), "were set aside by the task"),
            (lacking, "lack a field, since an earlier task set them aside"),
            (passed_over, "do not pass the filter"),
            (ungrouped, "have no group"),
            (incomplete, "are in incomplete groups"),
            (marks.leased_with_uses_left(take.terms.uses.unwrap_or(1)), "are held, and have uses left"),
        ];
        let reasons = counts.iter().filter(|(count, _)| *count > 0).map(|(count, why)| format!("{count} {why}"));
        match counts.iter().map(|(count, _)| count).sum() {
            0 => error!(Drained, "partition {partition:?} is sealed, and task {task:?} has had all of its rows"),
            left => error!(
                Drained,
                "partition {partition:?} is sealed, and task {task:?} ends with {left} rows left over: {}",
                reasons.collect::<Vec<_>>().join("; ")
            )
            .with_amount(left),
        }
    }
}
