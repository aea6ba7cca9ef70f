//! Reading and removing rows.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{Blame, Clear, RequestBody, Resolve, Resolved, Scan, ScanPage};
use headrace_protocol::{Result, RowId, Slice, Ticket, error};

use super::routing::{Routed, done, reply};
use crate::cell::Place;
use crate::ledger::{Ledger, in_partition};
use crate::open_requests::{Claim, Sifted};
use crate::rows::{Filter, Picked};
use crate::sampler_host::Item;

/// An error names no more damaged cells than this.
const NAMED_MAX: usize = 64;

impl Ledger {
    pub(super) fn route_rows(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            Resolve(resolve) => reply(self.resolve(ticket, &resolve).map_err(in_partition(&resolve.partition))),
            Scan(scan) => reply(self.scan(ticket, &scan).map_err(in_partition(&scan.partition))),
            List(list) => reply(self.list(ticket, &list)),
            ListMore(more) => reply(self.list_more(Ticket { request: more.list, ..ticket }, more.pages)),
            Count(count) => self.sift(ticket, Sifted::Count(count)),
            Clear(clear) if clear.searches_partition() => self.sift(ticket, Sifted::Clear(clear)),
            Clear(clear) => done(self.clear(&clear)),
            // It has been put off until now.
            AwaitCleared(_) => done(Ok(())),
            Drop(request) => done(self.remove_partition(&request.partition)),
            Blame(blame) => done(self.shared.units.check_present(blame.unit).and_then(|()| self.blame(&blame))),
            other => return Continue(other),
        })
    }

    fn resolve(&mut self, ticket: Ticket, request: &Resolve) -> Result<Resolved> {
        check_batch(request.rows.len(), 0)?;
        let table = self.table(&request.partition);
        let ids = table.require(&request.rows, &self.shared.history)?;
        let mut picked = Picked::new(table, &ids);
        picked.with_unfinished = request.with_unfinished;
        let resolved = picked.resolve(request, &self.shared.units)?;
        if request.keeps_cells {
            let reading = self.shared.units.hold_cells(&resolved.columns);
            self.shared.open_requests.open(ticket, Claim::Reading(reading), None);
        }
        Ok(resolved)
    }

    fn scan(&mut self, ticket: Ticket, scan: &Scan) -> Result<ScanPage> {
        scan.check()?;
        let page = self.table(&scan.partition).scan(scan, &self.shared.history, &self.shared.units)?;
        let reading = self.shared.units.hold_cells(&page.columns);
        self.shared.open_requests.open(ticket, Claim::Reading(reading), None);
        Ok(ScanPage { activity: self.shared.last_serial, ..page })
    }

    /// By keys, ids or groups.
    fn clear(&mut self, request: &Clear) -> Result<()> {
        let named = request.rows.as_ref().map_or(&[][..], |rows| &rows.ids);
        request.lease.into_iter().try_for_each(|lease| self.shared.leases.check_change(lease, named))?;
        let (table, filter) = (self.table(&request.partition), Filter::parse(&request.filter)?);
        let groups: Option<HashSet<_>> =
            request.groups.as_ref().map(|it| it.iter().map(Iterator::collect)).transpose()?;
        let mut ids: Vec<RowId> = match (&request.rows, &groups) {
            (Some(rows), _) => {
                check_batch(rows.len(), 0)?;
                table.look_up(rows, &self.shared.history)?.into_iter().flatten().collect()
            }
            (None, groups) => groups.iter().flatten().flat_map(|label| table.members_of(label)).collect(),
        };
        if !filter.is_empty() || groups.is_some() {
            let is_among =
                |group: Option<&[u8]>| groups.as_ref().is_none_or(|all| group.is_some_and(|it| all.contains(it)));
            ids.retain(|id| filter.passes(table.rows[id].tag()) && is_among(table.rows[id].group()));
        }
        ids.sort_unstable();
        ids.dedup();
        self.clear_rows(request, &ids)
    }

    /// The rows exist, and ascend.
    pub(super) fn clear_rows(&mut self, request: &Clear, ids: &[RowId]) -> Result<()> {
        self.check_untethered(&request.partition, ids.iter().copied())?;
        if let Some(partition) = self.partitions.get_mut(&request.partition) {
            match &request.fields {
                Some(fields) => partition.remove_cells(ids, &fields.names, &mut self.shared),
                None => partition.remove_rows(ids, &mut self.shared),
            }
            self.settle(&request.partition);
        }
        Ok(())
    }

    fn remove_partition(&mut self, name: &str) -> Result<()> {
        self.check_untethered(name, self.table(name).ids.iter())?;
        let (partition, shared) = self.open(name)?;
        partition.wipe(shared);
        shared.host.schedule(Item::Forget(name.into()));
        self.settle(name);
        Ok(())
    }

    /// It looks at every row, which spares the ledger an index that only a failing disk would need.
    pub(crate) fn blame(&mut self, Blame { unit, damage }: &Blame) -> Result<()> {
        let starts: BTreeSet<_> = damage.slices.iter().map(|it| (it.allocation, it.offset, it.range().end)).collect();
        let is_damaged = |slice: Slice| {
            let mut before = starts.range((slice.allocation, 0, 0)..(slice.allocation, slice.range().end, 0));
            before.next_back().is_some_and(|&(_, _, end)| end > slice.offset)
        };
        let (mut named, mut unnamed, mut is_news) = (Vec::new(), 0, false);
        for (partition, table) in self.partitions.iter().map(|(name, partition)| (name, &partition.table)) {
            for (id, row) in table.rows.iter() {
                for cell in row.cells() {
                    let is_blamed =
                        |&(home, slice): &Place| is_damaged(slice) && self.shared.units.server_of(home) == *unit;
                    let damaged: Vec<_> = cell.pieces().filter(is_blamed).collect();
                    damaged.iter().for_each(|&place| is_news |= self.shared.units.note_damage(place));
                    match table.field_name(cell.field()) {
                        _ if damaged.is_empty() => {}
                        field if named.len() < NAMED_MAX => {
                            named.push(format!("field {field:?} of {} in {partition:?}", row.name(id)))
                        }
                        _ => unnamed += 1,
                    }
                }
            }
        }
        is_news.then(|| self.review_losses(Some(*unit)));
        named.extend((unnamed > 0).then(|| format!("and {unnamed} more cells")));
        if named.is_empty() { Ok(()) } else { Err(error!(CorruptData, "{}", named.join(", "))) }
    }
}
