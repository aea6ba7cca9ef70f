//! Renewing and ending leases, in whole or in part.

use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::messages::{Acknowledge, LeaseId, Release, RequestBody};
use headrace_protocol::{Result, RowId, Ticket};
use roaring::RoaringTreemap;

use super::routing::{Routed, done};
use crate::Ledger;
use crate::consume::State;
use crate::open_requests::Claim;

impl Ledger {
    pub(super) fn route_leasing(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            Acknowledge(request) => done(self.acknowledge(&request)),
            Renew(request) => done(self.renew(request.lease)),
            Release(release) => {
                self.release_some(Ticket { request: release.request, ..ticket }, &release);
                None
            }
            other => return Continue(other),
        })
    }

    /// The lease ends once it holds no others.
    pub(super) fn end_rows(&mut self, number: u64, rows: &[RowId], outcome: State) {
        let Some(lease) = self.shared.leases.get_mut(number) else { return };
        let named = RoaringTreemap::from_iter(rows);
        let (ended, name) = (lease.end_rows(|row| named.contains(row), outcome), lease.partition.clone());
        let is_over = lease.rows_in(State::Held).next().is_none();
        if let Some(partition) = self.partitions.get_mut(&name) {
            partition.end_part(number, &ended, outcome, &mut self.shared);
        }
        if is_over { self.finish_lease(number) } else { self.settle(&name) }
    }

    fn acknowledge(&mut self, Acknowledge { lease, rows }: &Acknowledge) -> Result<()> {
        self.shared.leases.check_acknowledgement(*lease, rows.as_ref().map_or(&[], |rows| &rows.ids))?;
        match rows {
            Some(rows) => self.end_rows(lease.number, &rows.ids, State::Acknowledged),
            None => self.finish_lease(lease.number),
        }
        Ok(())
    }

    fn finish_lease(&mut self, number: u64) {
        let Some(lease) = self.shared.leases.end(number, State::Acknowledged) else { return };
        self.shared.open_requests.close(lease.ticket);
        if let Some(partition) = self.partitions.get_mut(&lease.partition) {
            partition.acknowledge(&lease, &mut self.shared);
        }
        self.settle(&lease.partition);
        self.shared.leases.sweep(self.partitions.values().map(|partition| &partition.table.ids));
    }

    fn release_some(&mut self, held: Ticket, Release { has_failed, rows, is_done, .. }: &Release) {
        match self.shared.open_requests.get(held) {
            Some(&Claim::Lease(number)) if !rows.is_empty() => {
                self.end_rows(number, rows, State::of_release(*has_failed))
            }
            Some(&Claim::Lease(number)) if *is_done => self.finish_lease(number),
            _ if rows.is_empty() => {
                self.shared.host.note_release(held);
                self.release(held, *has_failed);
            }
            _ => {}
        }
    }

    fn renew(&mut self, id: LeaseId) -> Result<()> {
        self.shared.leases.check(id)?;
        if let Some(lease) = self.shared.leases.get(id.number) {
            self.shared.open_requests.open(lease.ticket, Claim::Lease(id.number), lease.terms.lease_ms);
        }
        Ok(())
    }
}
