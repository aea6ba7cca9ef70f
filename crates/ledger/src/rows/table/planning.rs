//! Checks a put against a table, so that applying it cannot fail.

use std::collections::HashSet;

use headrace_protocol::limits::FIELDS_PER_PARTITION_MAX;
use headrace_protocol::messages::{Publish, WrittenColumn};
use headrace_protocol::{CellInfo, Format, Kind, Result, RowId, ensure, error, tag};

use super::{BYTES_MAX, FIELD_BYTES, Table};
use crate::cell::{Cell, Draft, EXTRA_BYTES, PIECE_BYTES, plain_footprint};
use crate::history::History;
use crate::rows::row::{ROW_BYTES, Row, part_bytes};

/// Copies of other rows' cells, one for each row of a put.
pub struct LinkedColumn<'a> {
    pub field: &'a str,
    pub ragged_axis: Option<u32>,
    pub cells: Vec<Draft>,
}

pub struct Plan<'a> {
    pub new_rows: u64,
    /// `None` for a row to create.
    pub targets: Vec<Option<RowId>>,
    pub linked: Vec<LinkedColumn<'a>>,
    pub(super) publish: &'a Publish,
    pub(super) keys: Vec<&'a str>,
    pub(super) groups: Vec<&'a [u8]>,
    pub(super) merged_tags: Vec<Box<[u8]>>,
}

impl<'a> Plan<'a> {
    pub fn fields(&self) -> impl Iterator<Item = &'a str> + use<'a, '_> {
        self.publish.columns.iter().map(|column| &column.field[..]).chain(self.linked.iter().map(|column| column.field))
    }
}

impl Table {
    /// `publish` must have passed its own check.
    pub fn plan<'a>(&self, publish: &'a Publish, linked: Vec<LinkedColumn<'a>>, history: &History) -> Result<Plan<'a>> {
        let written = publish.columns.iter().map(|column| column.cells.total_bytes());
        let bytes =
            written.chain(linked.iter().flat_map(|it| &it.cells).map(Cell::length)).fold(0, u64::saturating_add);
        ensure!(
            self.holdings.bytes.saturating_add(bytes) <= BYTES_MAX,
            InvalidInput,
            "no store holds a put of {bytes} bytes"
        );
        let keys = publish.rows.keys.keys()?;
        let targets: Vec<_> = match (keys.is_empty(), publish.rows.ids.is_empty()) {
            (true, true) => vec![None; publish.row_count as usize],
            (true, false) => self.require(&publish.rows, history)?.into_iter().map(Some).collect(),
            (false, _) => self.keys.find_all(&keys, &self.rows),
        };
        let new_rows = targets.iter().filter(|target| target.is_none()).count() as u64;
        self.check_open_to(new_rows)?;
        let merged_tags = publish.tags.iter()?.zip(&targets).enumerate().map(|(position, (update, target))| {
            let stored = target.map_or(tag::EMPTY, |id| self.rows[&id].tag());
            tag::merge(stored, update).map_err(|error| error.context(format_args!("row {position}")))
        });
        let (merged_tags, groups) = (merged_tags.collect::<Result<_>>()?, publish.groups.iter()?.collect());
        let plan = Plan { new_rows, targets, linked, publish, keys, groups, merged_tags };

        let new_fields = plan.fields().filter(|&field| !self.fields.contains_key(field)).count();
        ensure!(
            self.fields.len() + new_fields <= FIELDS_PER_PARTITION_MAX,
            InvalidInput,
            "a partition can have at most {FIELDS_PER_PARTITION_MAX} fields, counting cleared ones until it is removed"
        );
        self.check_tethers(&plan)?;
        let mut appended = publish.columns.iter().take_while(|_| publish.appends);
        appended.try_for_each(|column| self.check_append(column, &plan.targets)).map(|()| plan)
    }

    pub fn check_open_to(&self, new_rows: u64) -> Result<()> {
        ensure!(new_rows == 0 || !self.is_sealed, InvalidInput, "it is sealed, so no rows can be added");
        Ok(())
    }

    /// Of the pieces of another table that it does not have yet.
    pub fn bytes_new_in(&self, linked: &[LinkedColumn<'_>]) -> u64 {
        let pieces = linked.iter().flat_map(|column| &column.cells).flat_map(Cell::pieces);
        let new: HashSet<_> = pieces.filter(|&place| self.holdings.owners.count(place) == 0).collect();
        new.iter().map(|(_, slice)| slice.length).sum()
    }

    /// By how much a plan would raise the footprint.
    pub fn growth(&self, plan: &Plan<'_>) -> u64 {
        let Plan { new_rows, targets, linked, publish, keys, groups, merged_tags } = plan;
        let (mut added, mut replaced) = (new_rows * ROW_BYTES, 0);
        let stored = || targets.iter().map(|target| target.map(|id| &self.rows[&id]));
        let new_keys = keys.iter().zip(targets).filter(|(_, id)| id.is_none());
        added += new_keys.map(|(key, _)| part_bytes(Some(key.as_bytes()))).sum::<u64>();
        for (tag, row) in merged_tags.iter().zip(stored()) {
            (added, replaced) = (added + part_bytes(Some(tag)), replaced + part_bytes(row.map(Row::tag)));
        }
        for (label, row) in groups.iter().zip(stored()).filter(|(label, _)| !label.is_empty()) {
            (added, replaced) = (added + part_bytes(Some(label)), replaced + part_bytes(row.and_then(|it| it.group())));
        }
        for column @ WrittenColumn { cells, .. } in &publish.columns {
            let not_plain = match publish.appends {
                true => cells.len(),
                false => column.pieces.as_ref().map_or(0, |_| column.pieces().filter(|it| !it.2.has_bytes()).count()),
            };
            added += cells.iter().map(|cell| plain_footprint(&cells.formats()[cell.format])).sum::<u64>();
            let with_bytes = || cells.lengths().iter().filter(|&&length| length > 0).count();
            let later_pieces = column.pieces.as_ref().map_or(0, |pieces| pieces.lengths.len() - with_bytes());
            added += not_plain as u64 * EXTRA_BYTES + later_pieces as u64 * (EXTRA_BYTES + PIECE_BYTES);
        }
        added += linked.iter().flat_map(|column| &column.cells).map(Cell::footprint).sum::<u64>();
        let rows: Vec<_> = stored().flatten().take_while(|_| plan.fields().next().is_some()).collect();
        // A cell that grows stays, and gains a piece.
        let saving = |cell: &Cell| match publish.appends {
            true => plain_footprint(&cell.form().format) + EXTRA_BYTES - PIECE_BYTES,
            false => cell.footprint(),
        };
        for field in plan.fields() {
            match self.field(field) {
                Some((index, _)) => replaced += rows.iter().filter_map(|row| row.cell(index)).map(saving).sum::<u64>(),
                None => added += FIELD_BYTES + field.len() as u64,
            }
        }
        added.saturating_sub(replaced)
    }

    /// The cells that writing a field would replace or extend, each after its position in the put and its row.
    fn cells_at<'a>(
        &'a self,
        field: &str,
        targets: &'a [Option<RowId>],
    ) -> impl Iterator<Item = (usize, RowId, &'a Cell)> + use<'a> {
        let index = self.field(field).map(|(index, _)| index);
        let rows = targets.iter().enumerate();
        rows.filter_map(move |(position, &id)| Some((position, id?, self.rows[&id?].cell(index?)?)))
    }

    fn check_tethers(&self, plan: &Plan<'_>) -> Result<()> {
        let is_tethering = plan.publish.link.as_ref().is_some_and(|link| link.is_tethered);
        for field in plan.fields().take_while(|_| is_tethering || self.holdings.has_tethers()) {
            for (_, id, cell) in self.cells_at(field, &plan.targets) {
                let row = || self.rows[&id].name(id);
                match cell.tether() {
                    None => ensure!(!is_tethering, InvalidInput, "{} stores field {field:?} itself", row()),
                    Some(key) => ensure!(
                        is_tethering,
                        InvalidInput,
                        "field {field:?} of {} is linked to public key {key:?}; clear that field first",
                        row()
                    ),
                }
            }
        }
        Ok(())
    }

    fn check_append(
        &self,
        WrittenColumn { field, cells, .. }: &WrittenColumn,
        targets: &[Option<RowId>],
    ) -> Result<()> {
        let pieces: Vec<_> = cells.iter().collect();
        for (position, id, cell) in self.cells_at(field, targets) {
            let place = || format!("field {field:?} of {}", self.rows[&id].name(id));
            ensure!(
                cell.is_unfinished(),
                InvalidInput,
                "{} is finished, so nothing can be appended; a put replaces it",
                place()
            );
            let CellInfo { format, shape, .. } = pieces[position];
            let (format, stored) = (&cells.formats()[format], cell.form());
            let is_alike = (format.kind, &format.dtype, format.element_bytes, shape.get(1..))
                == (stored.format.kind, &stored.format.dtype, stored.format.element_bytes, stored.shape.get(1..));
            ensure!(
                is_alike && stored.grown_by(shape).is_some(),
                InvalidInput,
                "{} has {}, and cannot grow by {}",
                place(),
                describe(&stored.format, &stored.shape),
                describe(format, shape)
            );
            if self.fields[cell.field() as usize].broken.contains(id) {
                return Err(
                    error!(Unavailable, "part of {} was lost; clear or put it to start afresh", place()).lasting()
                );
            }
        }
        Ok(())
    }
}

fn describe(format: &Format, shape: &[u64]) -> String {
    match format.kind() {
        Kind::Text => "a string".into(),
        Kind::Tensor => format!("a tensor of {:?} with shape {shape:?}", format.dtype),
        Kind::Array => format!("an array of {:?} with shape {shape:?}", format.dtype),
        _ => "bytes".into(),
    }
}
