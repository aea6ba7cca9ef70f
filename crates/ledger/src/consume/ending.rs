//! When a sealed partition has no more rows for a task, and which rows the task is left without.

use std::collections::{BTreeMap, HashMap};

use headrace_protocol::messages::Take;
use headrace_protocol::{Error, RowId, error};
use roaring::RoaringTreemap;

use super::marks::Marks;
use super::queue::Queue;
use super::task::Task;
use crate::rows::Table;

/// What follows for other tasks from the rows that tasks have set aside, or ended without.
#[derive(Default)]
pub struct Stalled {
    /// By any task.
    given_up: RoaringTreemap,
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
            tasks.values().for_each(|task| stalled.given_up |= task.given_up());
        }
        // A stage that waits for a stranded field strands the fields that it writes.
        let mut is_spreading = !stalled.given_up.is_empty();
        while std::mem::take(&mut is_spreading) {
            for (name, field) in &table.fields {
                let out_of_reach = field.writers.iter().map(|(task, inputs)| {
                    let rows = stalled.lacking(&inputs.names);
                    tasks.get(task).into_iter().fold(rows, |rows, task| rows | task.given_up())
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
    /// If it would have to pass over more than `step_reads` rows, it pauses, and for now there may be more rows.
    pub fn outlook(&mut self, step_reads: usize, marks: &Marks, table: &Table, stalled: &Stalled) -> Outlook {
        if !table.is_sealed {
            return Outlook::MoreRows;
        }
        let step_reads = step_reads.saturating_add(std::mem::take(&mut self.relabelled));
        let doubtful = marks.unmarked((&stalled.given_up & &table.ids) - &self.ready);
        self.awaited = self.find_awaited(&doubtful, step_reads, marks, table);
        let is_doubtful = self.awaited.is_none()
            && !doubtful.is_empty()
            && self.find_awaited(&stalled.lacking(&self.rule.fields), step_reads, marks, table).is_some();
        if self.awaited.is_some() || self.is_paused() {
            Outlook::MoreRows
        } else if is_doubtful {
            Outlook::Doubtful
        } else {
            Outlook::NoMoreRows
        }
    }

    /// A row that lacks a field, and would not be passed over if it had it.
    fn find_awaited(
        &mut self,
        given_up: &RoaringTreemap,
        mut reads: usize,
        marks: &Marks,
        table: &Table,
    ) -> Option<RowId> {
        let is_wanted = |&id: &RowId| {
            !marks.is_done_with(id) && !given_up.contains(id) && self.rule.filter.passes(table.rows[&id].tag())
        };
        let has_whole_group = |id: &RowId| {
            let members = table.rows[id].group().into_iter().flat_map(|label| table.members_of(label));
            self.rule.group_size.is_none_or(|size| members.filter(is_wanted).nth(size as usize - 1).is_some())
        };
        let is_awaited = |id: &RowId| is_wanted(id) && has_whole_group(id);
        let is_unready = |&id: &RowId| table.ids.contains(id) && !self.ready.contains(id) && !marks.has(id);
        self.awaited.filter(|id| is_unready(id) && is_awaited(id)).or_else(|| {
            for id in marks.unmarked(&table.ids - &self.ready - &self.filtered_out - given_up) {
                if let Some(selection) = self.selection.as_mut().filter(|_| reads == 0) {
                    selection.pause();
                    break;
                } else if !self.rule.filter.passes(table.rows[&id].tag()) {
                    self.filtered_out.insert(id);
                    reads -= 1;
                } else if has_whole_group(&id) {
                    return Some(id);
                }
            }
            None
        })
    }

    /// The answer to a take for which no rows are left, and the rows that have no whole group.
    pub fn explain_end(
        &mut self,
        take: &Take,
        marks: &Marks,
        table: &Table,
        stalled: &Stalled,
    ) -> (Error, RoaringTreemap) {
        let Take { task, partition, .. } = take;
        let unready = marks.unmarked(&table.ids - &self.ready);
        let lacking = &unready & stalled.lacking(&self.rule.fields);
        // The selection knows the ready rows already, so a task that polls does not have them examined again.
        let loose = self.selection.as_mut().map(|selection| selection.loose_rows(table)).unwrap_or_default();
        let others =
            (&unready - &lacking - &self.filtered_out).into_iter().filter(|id| self.rule.passes(&table.rows[id]));
        let incomplete = loose | RoaringTreemap::from_iter(others);
        let passed_over = self.ready.len() + unready.len() - lacking.len() - incomplete.len();

        if take.group_size.is_some() && passed_over > 0 && !table.has_groups() && marks.deliveries == 0 {
            let refusal = error!(
                InvalidInput,
                "task {task:?} asks for groups, but none of the {} rows of partition {partition:?} has one; put them with `groups`",
                table.rows.len()
            );
            return (refusal, RoaringTreemap::new());
        }
        let unfit = match (self.rule.filter.is_empty(), take.group_size) {
            (true, _) => "have no group",
            (false, None) => "do not pass the filter",
            (false, Some(_)) => "do not pass the filter, or have no group",
        };
        let counts = [
            (marks.set_aside.len(), "were set aside by the task"),
            (lacking.len(), "lack a field, since an earlier task set them aside or had no whole group for them"),
            (passed_over, unfit),
            (incomplete.len(), "are in incomplete groups"),
            (marks.leased_with_uses_left(take.terms.uses.unwrap_or(1)), "are held, and have uses left"),
        ];
        let reasons = counts.iter().filter(|(count, _)| *count > 0).map(|(count, why)| format!("{count} {why}"));
        let end = match counts.iter().map(|(count, _)| count).sum() {
            0 => error!(Drained, "partition {partition:?} is sealed, and task {task:?} has had all of its rows"),
            left => error!(
                Drained,
                "partition {partition:?} is sealed, and task {task:?} ends with {left} rows left over: {}",
                reasons.collect::<Vec<_>>().join("; ")
            )
            .with_amount(left),
        };
        (end, incomplete)
    }
}
