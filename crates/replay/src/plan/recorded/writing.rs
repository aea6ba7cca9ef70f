//! Puts and appends.

use headrace_protocol::limits::TAG_BYTES_MAX;
use headrace_trace::{Operation, Record};

use super::{Origin, Planned, Planner, State, Stored};
use crate::plan::{Action, Batch, Column, Manner, Number};

/// Leaves room in a tag for the turns.
const TAG_PADDING_BYTES_MAX: u64 = TAG_BYTES_MAX as u64 / 2;

/// For each row.
pub fn tag_bytes_of(record: &Record) -> u32 {
    (record.tag_bytes / record.row_count() as u64).min(TAG_PADDING_BYTES_MAX) as u32
}

impl Planner {
    pub(super) fn put(&mut self, partition: Number, record: &Record) -> Planned {
        let batch = match record.operation {
            Operation::Retag => Batch { rows: self.known_rows(partition, record).into(), ..Batch::default() },
            _ => self.batch(partition, record),
        };
        if batch.rows.is_empty() {
            return (Action::Ask, Vec::new());
        }
        self.write_pieces(batch, tag_bytes_of(record), Manner::Replace)
    }

    pub(super) fn append(&mut self, origin: Origin, record: &Record) -> Planned {
        // A cell that is finished here was cleared by a call that the trace lacks, or that does not name its rows.
        let known = self.known_rows(origin.partition, record);
        for column in &record.columns {
            let field = self.field(&column.field);
            let finished = Box::from_iter(known.iter().copied().filter(|&row| self.state(row, field) == State::Ready));
            if !finished.is_empty() {
                let clear = self.clear_fields(finished, [field].into());
                self.push(origin, false, clear);
            }
        }
        let mut batch = self.batch(origin.partition, record);
        for Column { field, cells, .. } in &mut batch.columns {
            for (&row, cell) in batch.rows.iter().zip(cells) {
                if self.state(row, *field) == State::Unfinished {
                    cell.before = Some(self.grown.len() as Number);
                    self.grown.push(self.cells[&(row, *field)].cell);
                }
            }
        }
        self.write_pieces(batch, tag_bytes_of(record), Manner::Append)
    }

    /// Gives each new piece its contents.
    pub(super) fn write_pieces(&mut self, mut batch: Batch, tag_bytes: u32, manner: Manner) -> Planned {
        for Column { cells, repeats, .. } in &mut batch.columns {
            for cell in cells.iter_mut() {
                self.pieces_written += 1;
                cell.seed = self.pieces_written;
            }
            repeats.iter().for_each(|&(position, first)| cells[position].seed = cells[first].seed);
            self.has_sharing |= !repeats.is_empty();
        }
        self.write(batch, tag_bytes, manner)
    }

    pub(super) fn write(&mut self, batch: Batch, tag_bytes: u32, manner: Manner) -> Planned {
        let (step, mut after, mut creates) = (self.next_step(), Vec::new(), false);
        let state = if batch.unfinished && manner == Manner::Append { State::Unfinished } else { State::Ready };
        for (position, &number) in batch.rows.iter().enumerate() {
            let mut overwrites = false;
            for Column { field, cells, .. } in &batch.columns {
                let stored = Stored { cell: cells[position], writer: step, state };
                overwrites |= self.cells.insert((number, *field), stored).is_some();
            }
            let row = &mut self.rows[number];
            creates |= row.creator == step;
            after.push(row.creator);
            if overwrites {
                after.append(&mut row.users);
            }
            row.users.push(step);
        }
        if creates && self.partitions[self.rows[batch.rows[0]].partition as usize].has_limit {
            self.limited_puts.insert(step);
        }
        (Action::Put { batch: batch.into(), tag_bytes: (creates || tag_bytes > 0).then_some(tag_bytes), manner }, after)
    }
}
