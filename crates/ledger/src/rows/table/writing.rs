//! Applies a put to a table.

use std::collections::HashMap;
use std::sync::Arc;

use headrace_protocol::messages::{Publish, Share, Stripe, WrittenColumn};
use headrace_protocol::{RowId, Slice};

use super::Table;
use super::planning::{LinkedColumn, Plan};
use crate::cell::{Cell, FieldIndex, Form, Place};
use crate::history::History;
use crate::rows::changes::Part;
use crate::rows::row::{Row, part_bytes};
use crate::units::Units;

/// Says where a put's pieces are, one after the other.
struct Placer<'a> {
    stripes: &'a [Stripe],
    /// How much of each stripe has been given out.
    offsets: Vec<u64>,
    shared: &'a mut HashMap<u64, Place>,
}

impl Placer<'_> {
    fn next(&mut self, position: usize, length: u64) -> Place {
        let index = self.stripes.partition_point(|stripe| stripe.first_row <= position as u64) - 1;
        let (Stripe { unit, allocation, .. }, offset) = (self.stripes[index], self.offsets[index]);
        self.offsets[index] += length;
        (unit, Slice { allocation, offset, length })
    }
}

impl Table {
    /// Returns the ids of the rows, in the order of the put. `shared` has and gets the shared pieces, by their numbers.
    pub fn apply(
        &mut self,
        plan: Plan<'_>,
        shared: &mut HashMap<u64, Place>,
        history: &mut History,
        units: &mut Units,
        now_ms: u64,
    ) -> Vec<RowId> {
        let Plan { new_rows, targets, linked, publish, keys, groups, merged_tags } = plan;
        let (first, mut created) = (self.claim_ids(new_rows, history), 0);
        let ids = targets.iter().enumerate().map(|(position, target)| {
            target.unwrap_or_else(|| {
                let (id, key) = (first + u64::from(created), keys.get(position).copied());
                self.insert(id, Row::new(key, now_ms, created, new_rows as u32));
                created += 1;
                id
            })
        });
        let ids: Vec<_> = ids.collect();
        self.shortage.take_if(|_| new_rows > 0);

        // All new cells have their pieces before any old one lets go, which may be of the same.
        let mut placer = Placer { stripes: &publish.stripes, offsets: vec![0; publish.stripes.len()], shared };
        let mut columns: Vec<_> =
            publish.columns.iter().map(|it| self.register(it, &ids, publish.appends, &mut placer, units)).collect();
        columns.extend(linked.into_iter().map(|column| self.register_linked(column, &ids, units)));
        self.holdings.bytes += placer.offsets.iter().sum::<u64>();
        self.note_put(publish, &columns, &ids, &targets);

        let mut columns: Vec<_> = columns.into_iter().map(Vec::into_iter).collect();
        let mut merged_tags = merged_tags.into_iter();
        for &id in &ids {
            let row = self.rows.get_mut(&id).expect("the row was found or created");
            self.footprint -= row.footprint();
            let cells = columns.iter_mut().map(|cells| cells.next().expect("each column has a cell for each row"));
            if publish.appends {
                let grown: Vec<_> = cells.map(|end| extended(row.take_cell(end.field), end)).collect();
                let grown = grown.into_iter().map(|mut cell| {
                    let field = &mut self.fields[cell.field as usize];
                    if publish.finishes {
                        field.retire(id, &cell);
                        cell.set_unfinished(false);
                        field.enter(id, &mut cell);
                    }
                    cell
                });
                row.store(grown, |_| {});
            } else {
                row.store(cells, |replaced| {
                    self.fields[replaced.field as usize].retire(id, replaced);
                    self.holdings.let_go(replaced, units);
                    self.voided.note(id, replaced, false);
                });
            }
            merged_tags.next().into_iter().for_each(|merged| row.set_tag(merged));
            self.footprint += row.footprint();
        }
        ids.iter().zip(groups).filter(|(_, label)| !label.is_empty()).for_each(|(&id, label)| self.regroup(id, label));
        ids
    }

    /// To be called with rows to which cells are being tethered.
    pub fn note_tethered(&mut self, ids: &[RowId]) {
        for &id in ids.iter().filter(|&&id| self.once_tethered.insert(id)) {
            self.changes.iter_mut().for_each(|changes| changes.written.push((id, Part::Position)));
        }
    }

    /// Returns a column's cells, which its field counts by then.
    fn register(
        &mut self,
        column: &WrittenColumn,
        ids: &[RowId],
        appends: bool,
        placer: &mut Placer<'_>,
        units: &mut Units,
    ) -> Vec<Cell> {
        let index = self.field_index(&column.field);
        let field = &mut self.fields[index];
        let formats: Vec<_> = column.cells.formats().iter().map(|format| field.share(format)).collect();
        let cells = (0..).zip(ids).zip(column.cells.iter()).map(|((position, &id), cell)| {
            let format = &formats[cell.format];
            if !appends && column.unfinished.binary_search(&position).is_err() {
                return Cell::new(index as FieldIndex, field.add(id, format, cell.shape));
            }
            let form = Form { format: Arc::clone(format), shape: cell.shape.into() };
            let mut unfinished = Cell::new(index as FieldIndex, Arc::new(form));
            unfinished.set_unfinished(true);
            field.enter(id, &mut unfinished);
            unfinished
        });
        let mut cells: Vec<_> = cells.collect();
        field.declared_axis = column.ragged_axis.or(field.declared_axis);

        for (position, length, share) in column.pieces() {
            let place =
                if let Share::Again(number) = share { placer.shared[&number] } else { placer.next(position, length) };
            cells[position].push(place);
            match share {
                Share::Sole => {}
                Share::First(number) => {
                    self.holdings.owners.begin_counting(place);
                    placer.shared.insert(number, place);
                }
                Share::Again(_) => {
                    self.holdings.share(place, units);
                    cells[position].note_copy();
                }
            }
        }
        for (&position, key) in &column.tethers {
            cells[position as usize].set_tether(Some(key.as_str().into()));
            self.holdings.note_tether(&cells[position as usize]);
        }
        cells
    }

    fn register_linked(&mut self, column: LinkedColumn<'_>, ids: &[RowId], units: &mut Units) -> Vec<Cell> {
        let LinkedColumn { field, ragged_axis, mut cells } = column;
        let index = self.field_index(field);
        let field = &mut self.fields[index];
        for (cell, &id) in cells.iter_mut().zip(ids) {
            cell.field = index as FieldIndex;
            field.enter(id, cell);
            cell.pieces().for_each(|place| self.holdings.share(place, units));
            self.holdings.note_tether(cell);
        }
        field.declared_axis = ragged_axis.or(field.declared_axis);
        cells
    }

    /// To be called before the cells are stored. `targets` are those of the put's plan.
    fn note_put(&mut self, publish: &Publish, columns: &[Vec<Cell>], ids: &[RowId], targets: &[Option<RowId>]) {
        if !columns.is_empty() && !self.once_tethered.is_empty() {
            ids.iter().for_each(|&id| _ = self.once_tethered.remove(id));
        }
        let Some(changes) = &mut self.changes else { return };
        let fields = || columns.iter().filter_map(|cells| Some(cells.first()?.field));
        let first = if publish.tags.is_empty() && publish.groups.is_empty() { Part::Position } else { Part::Labels };
        for (&id, target) in ids.iter().zip(targets) {
            changes.written.push((id, target.map_or(Part::Whole, |_| first)));
            for field in fields().take_while(|_| target.is_some()) {
                let growing = publish.appends.then(|| self.rows[&id].cell(field)).flatten();
                changes.note_cell(id, field, growing.map_or(0, Cell::piece_count));
            }
        }
        changes.fields.extend(fields());
    }

    /// The first of `count` consecutive ids. Samplers find a put's groups by adjacency.
    fn claim_ids(&mut self, count: u64, history: &mut History) -> RowId {
        let can_use_reserved =
            count <= self.reserved.end - self.reserved.start || self.reserved.end == history.next_row;
        let first = if can_use_reserved { self.reserved.start } else { history.next_row };
        self.reserved.start = self.reserved.end.min(self.reserved.start + count);
        history.next_row = history.next_row.max(first + count);
        first
    }

    fn regroup(&mut self, id: RowId, label: &[u8]) {
        let group = self.groups.get_key_value(label).map_or_else(|| label.into(), |(group, _)| Arc::clone(group));
        let previous = self.rows.get_mut(&id).and_then(|row| row.group.replace(Arc::clone(&group)));
        self.footprint = self.footprint + part_bytes(Some(label)) - part_bytes(previous.as_deref());
        previous.iter().for_each(|previous| self.leave_group(id, previous));
        self.groups.entry(group).or_default().insert(id);
    }
}

fn extended(start: Option<Cell>, end: Cell) -> Cell {
    let Some(mut cell) = start else { return end };
    end.pieces().for_each(|place| cell.push(place));
    if end.is_copy() {
        cell.note_copy();
    }
    cell.form = Arc::new(cell.form.grown_by(&end.form.shape).expect("the plan has checked it"));
    cell
}
