//! Gets and takes.

use headrace_trace::{Operation, Record};

use super::{Origin, Planned, Planner, State, Stored};
use crate::plan::{Action, Batch, Column, Manner, Number};

impl Planner {
    pub(super) fn read(&mut self, origin: Origin, record: &Record) -> Planned {
        let mut batch = self.batch(origin.partition, record);
        let mut after = self.look_up(origin, &mut batch);
        if record.operation == Operation::Get {
            return (Action::Get(batch.into()), after);
        }
        let task = self.tasks.insert_full((origin.partition, record.task.clone().unwrap_or_default())).0 as Number;
        // A row that comes again, to a replica or after a release, cannot be taken again here.
        if batch.unfinished || batch.rows.iter().any(|&row| self.turns.contains_key(&(row, task))) {
            return (Action::Get(batch.into()), after);
        }
        for &row in &batch.rows {
            self.turns.insert((row, task), self.turns.len() as Number);
        }
        after.extend(self.last_takes.insert(task, self.next_step()));
        (Action::Take { task, batch: batch.into() }, after)
    }

    /// Gives the batch the cells that the next step will find. Returns the steps that write them.
    pub(super) fn look_up(&mut self, origin: Origin, batch: &mut Batch) -> Vec<Number> {
        self.fill_in(origin, batch);
        let (step, mut after) = (self.next_step(), Vec::new());
        for (position, &row) in batch.rows.iter().enumerate() {
            after.push(self.rows[row].creator);
            self.rows[row].users.push(step);
            for Column { field, cells, .. } in &mut batch.columns {
                let Stored { cell, writer, .. } = self.cells[&(row, *field)];
                cells[position] = cell;
                after.extend(Some(writer).filter(|writer| after.last() != Some(writer)));
            }
        }
        after
    }

    /// Writes what a read needs and the trace lacks: the writer was not recorded, or its host's clock is ahead.
    fn fill_in(&mut self, origin: Origin, read: &Batch) {
        let lacks = |column: &Column, at: usize| match self.cells.get(&(read.rows[at], column.field)) {
            Some(Stored { state: State::Cleared, .. }) | None => true,
            Some(Stored { state: State::Unfinished, .. }) if !read.unfinished => true,
            // It was filled in for a slice, which showed only part of it.
            Some(Stored { cell, writer, .. }) => {
                !self.steps[*writer as usize].is_request && cell.bytes < column.cells[at].bytes
            }
        };
        let is_wanting = |&at: &usize| {
            self.rows[read.rows[at]].creator == self.next_step() || read.columns.iter().any(|column| lacks(column, at))
        };
        let positions: Vec<_> = (0..read.rows.len()).filter(is_wanting).collect();
        if positions.is_empty() {
            return;
        }
        let wanted = read.columns.iter().filter(|column| positions.iter().any(|&at| lacks(column, at)));
        let columns = wanted.map(|it| Column::new(it.field, positions.iter().map(|&at| it.cells[at]).collect()));
        let (rows, columns): (Vec<_>, Vec<_>) =
            (positions.iter().map(|&at| read.rows[at]).collect(), columns.collect());
        // The rest of a growing value may follow.
        let is_absent = |column: &Column| rows.iter().all(|&row| self.state(row, column.field) == State::Cleared);
        let unfinished = read.unfinished && !columns.is_empty() && columns.iter().all(is_absent);
        let manner = if unfinished { Manner::Append } else { Manner::Replace };
        let put = self.write_pieces(Batch { rows, columns, unfinished }, 0, manner);
        self.push(origin, false, put);
        self.filled_in += 1;
    }
}
