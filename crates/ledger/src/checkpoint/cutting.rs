//! A cut is a copy of the ledger at one moment. Writers go on; the cells that it names are not freed while it is open.

use std::collections::{BTreeMap, VecDeque};

use headrace_protocol::messages::{self, Chunk, CutMade, Page, SavedPartition, SavedState};
use headrace_protocol::{Result, RowId, Ticket, error};

use crate::Ledger;
use crate::consume::Leases;
use crate::ledger::in_partition;
use crate::open_requests::Claim;
use crate::partition::Partition;
use crate::readers::Reading;
use crate::rows::{Picked, list_rows};
use crate::sampling::Item;
use crate::shared::Shared;

/// A page is closed once its cells, keys and tags reach this size. It bounds the memory of a client that saves or loads.
const PAGE_BYTES: u64 = 32 << 20;
/// Roughly what a row, and each of its cells, adds to a page's description.
const DESCRIPTION_BYTES: u64 = 256;

pub struct Cut {
    pub reading: Reading,
    pages: VecDeque<Page>,
}

impl Ledger {
    pub(crate) fn cut(&mut self, ticket: Ticket, request: messages::Cut) -> Result<()> {
        // The host answers in turn, so no batch is sampled between the saving of its state and the cut.
        if self.shared.host.connection.is_some() {
            self.shared.open_requests.open(ticket, Claim::CutPending(request), None);
            self.shared.host.schedule(Item::SaveState(ticket));
        } else {
            self.make_cut(ticket, &request, self.shared.host.unclaimed_state.clone());
        }
        Ok(())
    }

    pub(crate) fn make_cut(&mut self, ticket: Ticket, request: &messages::Cut, sampler_state: Option<Vec<u8>>) {
        let (with_cells, leases) = (request.with_cells, &self.shared.leases);
        let finished: Vec<_> =
            request.finished.iter().filter(|&&id| leases.check(id).is_ok()).map(|id| id.number).collect();
        let existing = || self.partitions.values().filter(|partition| partition.exists);
        let pages = existing()
            .map(|partition| pages(partition, with_cells, &self.shared).map_err(in_partition(&partition.name)));
        let pages: VecDeque<_> = match pages.collect::<Result<Vec<_>>>() {
            Ok(pages) => pages.into_iter().flatten().collect(),
            Err(lost) => return self.shared.open_requests.answer(ticket, lost),
        };
        let (mut issuers, next_row) = (self.shared.history.ancestors.clone(), self.shared.history.next_row);
        issuers.insert(self.shared.history.issuer, next_row);
        let saved = SavedState {
            next_row,
            issuers,
            partitions: existing().map(|it| save(it, &finished, leases)).collect(),
            sampler_state,
        };

        self.shared.open_requests.answer(ticket, CutMade { saved, page_count: pages.len() as u64 });
        let reading = if with_cells { self.shared.units.hold_everything() } else { Reading::Cells(Vec::new()) };
        self.shared.open_requests.open(ticket, Claim::Cut(Cut { reading, pages }), None);
    }

    pub(crate) fn turn_page(&mut self, ticket: Ticket) -> Result<Page> {
        let page = match self.shared.open_requests.get_mut(ticket) {
            Some(Claim::Cut(cut)) => cut.pages.pop_front(),
            _ => None,
        };
        page.ok_or_else(|| error!(NotFound, "the cut has ended"))
    }
}

fn save(partition: &Partition, finished: &[u64], leases: &Leases) -> SavedPartition {
    let Partition { name, table, tasks, samples, lifetime, .. } = partition;
    SavedPartition {
        name: name.clone(),
        fields: table.fields.iter().map(|(name, field)| field.save(name)).collect(),
        tasks: tasks.iter().filter_map(|(task_name, task)| task.save(name, task_name, finished, leases)).collect(),
        samples: samples.save(),
        reserved_start: table.reserved.start,
        reserved_end: table.reserved.end,
        is_sealed: table.is_sealed,
        lifetime: lifetime.clone(),
    }
}

fn pages(partition: &Partition, with_cells: bool, shared: &Shared) -> Result<Vec<Page>> {
    let table = &partition.table;
    let page = |ids: &[RowId]| {
        let picked = Picked::new(table, ids);
        let fields = if with_cells { picked.common_fields() } else { Vec::new() };
        let (put_positions, put_sizes) =
            ids.iter().map(|id| (table.rows[id].put_position, table.rows[id].put_size)).unzip();
        let rows = list_rows(table, ids, shared);
        let chunk = Chunk { partition: partition.name.clone(), rows, put_positions, put_sizes, columns: Vec::new() };
        Ok(Page { chunk, columns: picked.locate_all(&fields, &shared.units)? })
    };

    // One page is open for each set of fields, with its rows and its size.
    let (mut open, mut closed) = (BTreeMap::<Vec<u32>, (Vec<RowId>, u64)>::new(), Vec::new());
    for (&id, row) in &table.rows {
        let cells = if with_cells { row.cells() } else { &[] };
        let (ids, bytes) = open.entry(cells.iter().map(|cell| cell.field).collect()).or_default();
        ids.push(id);
        *bytes += cells.iter().map(|cell| cell.slice.length + DESCRIPTION_BYTES).sum::<u64>();
        *bytes += (row.tag().len() + row.key.as_deref().map_or(0, str::len)) as u64 + DESCRIPTION_BYTES;
        if *bytes >= PAGE_BYTES {
            closed.push(page(&std::mem::take(ids)));
            *bytes = 0;
        }
    }
    closed.extend(open.values().filter(|(ids, _)| !ids.is_empty()).map(|(ids, _)| page(ids)));
    closed.into_iter().collect()
}
