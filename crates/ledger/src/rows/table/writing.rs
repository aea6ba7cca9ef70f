//! Applies a put to a table.

use std::collections::HashMap;
use std::sync::Arc;

use headrace_protocol::messages::{Publish, Share, Stripe, WrittenColumn};
use headrace_protocol::{RowId, Slice, tag};

use super::Table;
use super::planning::{LinkedColumn, Plan};
use crate::cell::{Cell, Draft, FieldIndex, Form, Place, Shape};
use crate::history::History;
use crate::rows::changes::Part;
use crate::rows::record::{Labels, Origin};
use crate::rows::row::Row;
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
            let tag = merged_tags.get(position).map(|tag| &**tag);
            let group = groups.get(position).copied().filter(|label| !label.is_empty());
            let Some(id) = *target else {
                let origin = Origin { created_ms: now_ms, position: created, put_size: new_rows as u32 };
                let (id, labels) = (first + u64::from(created), Labels { tag: tag.unwrap_or(tag::EMPTY), group });
                self.insert(id, Row::new(keys.get(position).copied(), origin, labels));
                created += 1;
                return id;
            };
            if tag.or(group).is_some() {
                self.relabel(id, tag, group);
            }
            id
        });
        let ids: Vec<_> = ids.collect();
        let new_keys = keys.iter().zip(&ids).zip(&targets).filter(|(_, target)| target.is_none());
        self.keys.insert_all(new_keys.map(|((key, &id), _)| (key.as_bytes(), id)));
        self.shortage.take_if(|_| new_rows > 0);

        // All new cells have their pieces before any old one lets go, which may be of the same.
        let mut placer = Placer { stripes: &publish.stripes, offsets: vec![0; publish.stripes.len()], shared };
        let mut columns: Vec<_> =
            publish.columns.iter().map(|it| self.register(it, &ids, publish.appends, &mut placer, units)).collect();
        columns.extend(linked.into_iter().map(|column| self.register_linked(column, &ids, units)));
        self.holdings.bytes += placer.offsets.iter().sum::<u64>();
        self.note_put(publish, &columns, &ids, &targets);

        let mut columns: Vec<_> = columns.into_iter().map(Vec::into_iter).collect();
        for &id in &ids {
            let cells = columns.iter_mut().map(|cells| cells.next().expect("each column has a cell for each row"));
            match publish.appends {
                true => self.append_cells(id, cells, publish.finishes),
                false => self.put_cells(id, cells, units),
            }
        }
        ids
    }

    /// To be called with rows to which cells are being tethered.
    pub fn note_tethered(&mut self, ids: &[RowId]) {
        for &id in ids.iter().filter(|&&id| self.once_tethered.insert(id)) {
            self.changes.iter_mut().for_each(|changes| changes.written.push((id, Part::Position)));
        }
    }

    fn put_cells(&mut self, id: RowId, cells: impl ExactSizeIterator<Item = Cell>, units: &mut Units) {
        let (row, mut added) = (self.rows.get_mut(&id).expect("the row was found or created"), 0);
        row.store(cells.inspect(|cell| added += cell.footprint()), |replaced| {
            self.footprint -= replaced.footprint();
            self.fields[replaced.field() as usize].retire(id, &replaced);
            self.holdings.let_go(&replaced, units);
            self.voided.note(id, &replaced, false);
            self.pool.release(replaced);
        });
        self.footprint += added;
    }

    fn append_cells(&mut self, id: RowId, ends: impl Iterator<Item = Cell>, finishes: bool) {
        let row = self.rows.get_mut(&id).expect("the row was found or created");
        let grown = ends.map(|end| {
            let field = &mut self.fields[end.field() as usize];
            finishes.then(|| field.retire(id, &end));
            let start = row.take_cell(end.field()).map(|start| self.pool.redraft(start));
            self.footprint -= start.as_ref().map_or(0, Draft::footprint);
            let mut grown = extended(start, self.pool.redraft(end));
            grown.set_unfinished(!finishes);
            let grown = self.pool.admit(grown);
            finishes.then(|| field.enter(id, &grown));
            self.footprint += grown.footprint();
            grown
        });
        let grown = Vec::from_iter(grown);
        row.store(grown.into_iter(), |_| {});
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
        let formats: Vec<_> = column.cells.formats().iter().map(|format| self.fields[index].share(format)).collect();
        let mut pieces = column.pieces().peekable();
        let cells = (0..).zip(ids).zip(column.cells.iter()).map(|((position, &id), cell)| {
            let form = Form { format: Arc::clone(&formats[cell.format]), shape: Shape::from_slice(cell.shape) };
            let mut draft = Draft::new(index as FieldIndex, form);
            draft.set_unfinished(appends || column.unfinished.binary_search(&position).is_ok());
            draft.set_tether(column.tethers.get(&position).map(|key| key.as_str().into()));
            while let Some((position, length, share)) = pieces.next_if(|piece| piece.0 == position as usize) {
                let place = match share {
                    Share::Again(number) => placer.shared[&number],
                    _ => placer.next(position, length),
                };
                draft.push(place);
                match share {
                    Share::Sole => {}
                    Share::First(number) => {
                        self.holdings.owners.begin_counting(place);
                        placer.shared.insert(number, place);
                    }
                    Share::Again(_) => {
                        self.holdings.share(place, units);
                        draft.note_copy();
                    }
                }
            }
            self.admit_cell(id, draft)
        });
        let cells = cells.collect();
        let field = &mut self.fields[index];
        field.declared_axis = column.ragged_axis.or(field.declared_axis);
        cells
    }

    fn register_linked(&mut self, column: LinkedColumn<'_>, ids: &[RowId], units: &mut Units) -> Vec<Cell> {
        let LinkedColumn { field, ragged_axis, cells } = column;
        let index = self.field_index(field);
        let cells = cells.into_iter().zip(ids).map(|(mut draft, &id)| {
            draft.set_field(index as FieldIndex);
            draft.pieces().for_each(|place| self.holdings.share(place, units));
            self.admit_cell(id, draft)
        });
        let cells = cells.collect();
        let field = &mut self.fields[index];
        field.declared_axis = ragged_axis.or(field.declared_axis);
        cells
    }

    /// To be called before the cells are stored. `targets` are those of the put's plan.
    fn note_put(&mut self, publish: &Publish, columns: &[Vec<Cell>], ids: &[RowId], targets: &[Option<RowId>]) {
        if !columns.is_empty() && !self.once_tethered.is_empty() {
            ids.iter().for_each(|&id| _ = self.once_tethered.remove(id));
        }
        let Some(changes) = &mut self.changes else { return };
        let fields = || columns.iter().filter_map(|cells| Some(cells.first()?.field()));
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
}

fn extended(start: Option<Draft>, end: Draft) -> Draft {
    let Some(mut cell) = start else { return end };
    end.pieces().for_each(|place| cell.push(place));
    if end.is_copy() {
        cell.note_copy();
    }
    cell.set_form(cell.form().grown_by(&end.form().shape).expect("the plan has checked it"));
    cell
}
