//! Cells that share the values of others, and the rules for those that are tethered to public keys.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{
    ClearUntethered, FieldList, FieldLists, Link, ListFields, PUBLIC_PARTITION, RequestBody, RowList, Rows,
};
use headrace_protocol::{Result, RowId, ensure, error, size};

use super::routing::{Routed, reply};
use crate::cell::{Cell, EXTRA_BYTES};
use crate::ledger::{Ledger, in_partition};
use crate::rows::{LinkedColumn, Table, list_rows};

impl Ledger {
    pub(super) fn route_linking(&mut self, request: RequestBody) -> Routed {
        Break(match request {
            RequestBody::ListFields(request) => reply(self.list_fields(&request)),
            RequestBody::ClearUntethered(request) => reply(self.clear_untethered(&request)),
            other => return Continue(other),
        })
    }

    /// The rows that a link is to, and its cells for so many rows. It changes nothing.
    pub(super) fn copy_cells<'a>(&self, link: &'a Link, rows: usize) -> Result<(Vec<RowId>, Vec<LinkedColumn<'a>>)> {
        let (table, in_source) = (self.table(&link.partition), in_partition(&link.partition));
        let sources = table.require(&Rows::by_key(link.keys.clone()), &self.shared.history).map_err(&in_source)?;
        self.check_copies_fit(table, link, &sources, rows)?;
        let tether_of = |id| table.rows[id].key().filter(|_| link.is_tethered).map(Arc::<str>::from);
        let tethers = Vec::from_iter(sources.iter().map(tether_of));
        let copy = |name: &str, id: RowId, tether: &Option<Arc<str>>| {
            let row = &table.rows[&id];
            let cell = table.field(name).and_then(|(index, _)| row.finished_cell(index));
            let cell = cell.ok_or_else(|| table.lack_of(id, name))?;
            ensure!(
                !cell.form().format.is_elsewhere(),
                InvalidInput,
                "a storage backend keeps field {name:?}, so it cannot be linked"
            );
            if self.shared.units.is_lost_or_damaged(cell) {
                return Err(
                    error!(Unavailable, "field {name:?} of {} was lost to a storage failure", row.name(id)).lasting()
                );
            }
            let mut cell = cell.to_draft();
            cell.note_copy();
            cell.set_tether(tether.clone());
            Ok(cell)
        };
        let columns = link.fields.iter().map(|field| {
            let cells = sources.iter().zip(&tethers).cycle().take(rows);
            let cells = cells.map(|(&id, tether)| copy(field, id, tether)).collect::<Result<_>>()?;
            let ragged_axis = table.fields.get(field).filter(|it| it.has_ragged_axis()).map(|it| it.ragged_axis());
            Ok(LinkedColumn { field, ragged_axis, cells })
        });
        let columns = columns.collect::<Result<_>>().map_err(in_source)?;
        Ok((sources, columns))
    }

    /// To be called once a link is certain, and before it is applied.
    pub(super) fn note_linked(&mut self, link: &Link, sources: &[RowId], columns: &[LinkedColumn<'_>]) {
        let Some(source) = self.partitions.get_mut(&link.partition) else { return };
        let pieces = columns.iter().flat_map(|column| column.cells.iter().take(sources.len())).flat_map(Cell::pieces);
        pieces.for_each(|place| source.table.holdings.owners.begin_counting(place));
        if link.is_tethered {
            source.table.note_tethered(sources);
            self.shared.touch(&link.partition);
        }
    }

    /// Fails if any of the rows is public, and has a cell tethered to it.
    pub(super) fn check_untethered(&self, partition: &str, mut rows: impl Iterator<Item = RowId>) -> Result<()> {
        match (partition == PUBLIC_PARTITION).then(|| rows.find(|&id| self.is_tethered(id))).flatten() {
            Some(id) => Err(error!(
                InvalidInput,
                "public {} cannot be written or cleared while it is linked",
                self.table(partition).rows[&id].name(id)
            )),
            None => Ok(()),
        }
    }

    /// Each copy lists all pieces of its value, so a short request can ask for more than the controller's memory.
    fn check_copies_fit(&self, table: &Table, link: &Link, sources: &[RowId], rows: usize) -> Result<()> {
        let fields = link.fields.iter().filter_map(|name| table.field(name));
        let cells = fields.flat_map(|(index, _)| sources.iter().filter_map(move |id| table.rows[id].cell(index)));
        let copies_of_each = (rows / sources.len().max(1)) as u64;
        let needed = cells
            .map(|cell| cell.footprint() + if cell.is_plain() { EXTRA_BYTES } else { 0 })
            .sum::<u64>()
            .saturating_mul(copies_of_each);
        let capacity = self.shared.budget.capacity_max();
        ensure!(
            needed <= capacity,
            StoreFull,
            "the link's bookkeeping takes {}, and the controller has {}; link fewer rows, or raise `controller_memory`",
            size::display(needed),
            size::display(capacity)
        );
        Ok(())
    }

    fn is_tethered(&self, public_row: RowId) -> bool {
        let key = self.table(PUBLIC_PARTITION).rows[&public_row].key();
        let mut tethering = self.shared.shortlists.with_tethers.iter().map(|name| self.table(name));
        key.is_some_and(|key| tethering.any(|table| table.holdings.is_tethered_to(key)))
    }

    fn list_fields(&self, ListFields { partition, rows }: &ListFields) -> Result<FieldLists> {
        let table = self.table(partition);
        check_batch(rows.len(), 0)?;
        let list = |id: RowId| {
            let mut list = FieldList { exists: true, ..FieldList::default() };
            for cell in table.rows[&id].cells() {
                let name = table.field_name(cell.field());
                list.tethered.extend(cell.tether().map(|key| (name.into(), key.to_string())));
                list.unfinished.extend(cell.is_unfinished().then(|| name.into()));
                list.ready.extend(table.fields[name].ready.contains(id).then(|| name.into()));
            }
            [&mut list.ready, &mut list.unfinished].into_iter().for_each(|names| names.sort_unstable());
            list
        };
        let found = table.look_up(rows, &self.shared.history)?;
        Ok(FieldLists { rows: found.into_iter().map(|id| id.map(list).unwrap_or_default()).collect() })
    }

    fn clear_untethered(&mut self, request: &ClearUntethered) -> Result<RowList> {
        check_batch(request.stale.len(), 0)?;
        let table = self.table(PUBLIC_PARTITION);
        let mut candidates = table.once_tethered.clone();
        candidates.extend(table.look_up(&request.stale, &self.shared.history)?.into_iter().flatten());
        let rows: Vec<_> = candidates.into_iter().filter(|&id| !self.is_tethered(id)).collect();
        let listed = list_rows(table, &rows, &self.shared.history);
        if let Some(partition) = self.partitions.get_mut(PUBLIC_PARTITION) {
            partition.remove_rows(&rows, &mut self.shared);
            self.settle(PUBLIC_PARTITION);
        }
        Ok(listed)
    }
}
