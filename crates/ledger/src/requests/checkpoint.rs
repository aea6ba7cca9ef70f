//! The ledger's part in checkpoints. A client does the reading and writing, of cells and of files.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::messages::{Commit, Cut, CutMade, Done, Page, RequestBody, Resumed, Sampler, SavedState, Stage};
use headrace_protocol::{Result, Ticket, error};

use super::routing::{Routed, done, later, reply};
use crate::agenda::Job;
use crate::ledger::{Ledger, in_partition, snapshot_of};
use crate::open_requests::Claim;
use crate::readers::Reading;
use crate::rows::{Census, Pager, Source, Staging, Table};
use crate::sampler_host::Item;
use crate::shared::Shared;

/// It keeps pages short enough that to stage one, in a load, takes about a step too.
const READS_PER_SAVED_ROW: usize = 4;

impl Ledger {
    pub(super) fn route_checkpoint(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            Cut(cut) => {
                self.cut(ticket, cut);
                None
            }
            TurnPage(request) => reply(self.turn_page(Ticket { request: request.cut, ..ticket })),
            BeginLoad(_) => {
                self.shared.open_requests.open(ticket, Claim::Staging(Staging::default()), None);
                reply(Done {})
            }
            Stage(stage) => done(self.stage(Ticket { request: stage.load, ..ticket }, stage)),
            Commit(commit) => later(self.request_commit(ticket, commit)),
            CheckResumed(_) => reply(Resumed { has_loaded_checkpoint: self.shared.history.has_loaded_checkpoint }),
            other => return Continue(other),
        })
    }

    fn cut(&mut self, ticket: Ticket, request: Cut) {
        // The host answers in turn, so no batch is sampled between the saving of its state and the cut.
        if self.shared.host.connection.is_some() {
            self.shared.open_requests.open(ticket, Claim::CutPending(request), None);
            self.shared.host.schedule(Item::SaveState(ticket));
        } else {
            self.make_cut(ticket, &request, self.shared.host.unclaimed_state.clone());
        }
    }

    pub(super) fn make_cut(&mut self, ticket: Ticket, request: &Cut, sampler_state: Option<Vec<u8>>) {
        // Rows may have expired, or been doomed, while a hosted sampler was saving.
        self.finish_expiries();
        let (existing, leases, mut acknowledged) = (self.all_existing(), &self.shared.leases, Vec::new());
        let finished = leases.numbers_of(&request.finished);
        let (mut issuers, next_row) = (self.shared.history.ancestors.clone(), self.shared.history.next_row);
        issuers.insert(self.shared.history.issuer, next_row);
        let partitions = existing.iter().map(|it| it.save(&finished, leases, &mut acknowledged)).collect();
        let sampler = Some(self.shared.settings.sampler).filter(|sampler| *sampler != Sampler::default());
        let saved = SavedState { next_row, issuers, partitions, sampler_state, sampler };

        let snapshot = snapshot_of(&existing, request.with_cells);
        self.shared.snapshots.0.insert(ticket, snapshot);
        let reading = if request.with_cells { self.shared.units.hold_everything() } else { Reading::Cells(Vec::new()) };
        let made = Box::new(CutMade { saved, acknowledged, page_count: 0 });
        self.shared.open_requests.open(ticket, Claim::Cutting { reading, made, pager: Pager::default() }, None);
        self.go_on_cutting(ticket, self.shared.agenda.step_reads);
    }

    /// Copies more of a cut's rows into its pages, and answers it after the last.
    pub(crate) fn go_on_cutting(&mut self, ticket: Ticket, reads: usize) {
        let mut reads = reads.div_ceil(READS_PER_SAVED_ROW);
        let Some(Claim::Cutting { .. }) = self.shared.open_requests.get(ticket) else { return };
        let (Some(Claim::Cutting { reading, made, mut pager }), Some(mut snapshot)) =
            (self.shared.open_requests.close(ticket), self.shared.snapshots.0.remove(&ticket))
        else {
            unreachable!("a cut has a snapshot until it is answered")
        };
        let (Shared { history, units, .. }, mut paging) = (&self.shared, Ok(()));
        while let Some(view) = snapshot.views.front().filter(|_| reads > 0 && paging.is_ok()) {
            let partition = &made.saved.partitions[made.saved.partitions.len() - snapshot.views.len()];
            let source =
                Source { partition, table: self.table_of(view), once_shared: &snapshot.once_shared, history, units };
            let (rows, next) = snapshot.peek(source.table, &mut reads);
            paging = pager.add_rows(&rows, snapshot.with_cells, &source).map_err(in_partition(&partition.name));
            snapshot.pass_on_to(next);
        }
        let Shared { open_requests, snapshots, agenda, units, .. } = &mut self.shared;
        if paging.is_ok() && !snapshot.views.is_empty() {
            snapshots.0.insert(ticket, snapshot);
            open_requests.open(ticket, Claim::Cutting { reading, made, pager }, None);
            return agenda.add(Job::Cut(ticket));
        }
        let (pages, scrap) = pager.finish();
        agenda.free(Box::new(scrap.chain(snapshot.into_scrap())));
        match paging {
            Ok(()) => {
                open_requests.answer(ticket, CutMade { page_count: pages.len() as u64, ..*made });
                open_requests.open(ticket, Claim::Cut { reading, pages }, None);
            }
            Err(lost) => {
                open_requests.answer(ticket, lost);
                units.end_reading(reading);
            }
        }
    }

    /// For a change to cells of which no snapshot is told.
    pub(crate) fn finish_cuts(&mut self) {
        for ticket in Vec::from_iter(self.shared.snapshots.0.keys().copied()) {
            self.go_on_cutting(ticket, usize::MAX);
        }
    }

    fn turn_page(&mut self, ticket: Ticket) -> Result<Page> {
        let page = match self.shared.open_requests.get_mut(ticket) {
            Some(Claim::Cut { pages, .. }) => pages.pop_front(),
            _ => None,
        };
        page.ok_or_else(|| error!(NotFound, "the cut has ended"))
    }

    fn stage(&mut self, ticket: Ticket, stage: Stage) -> Result<()> {
        self.shared.agenda.written_rows += stage.chunk.rows.ids.len();
        let staging = self.with_staging(ticket, |staging, shared| {
            staging.add(stage, &mut shared.history, &mut shared.units, shared.open_requests.now_ms)?;
            shared.budget.check_disk().map_err(|refusal| refusal.with_amount(0))?;
            staging.check_fits(shared.budget.capacity_max())
        })?;
        self.shared.open_requests.open(ticket, Claim::Staging(staging), None);
        Ok(())
    }

    /// A hosted sampler gets its state first, so that nothing has changed if it refuses that.
    fn request_commit(&mut self, ticket: Ticket, commit: Commit) -> Result<()> {
        match commit.saved.sampler_state.clone().filter(|_| self.shared.host.connection.is_some()) {
            Some(state) => {
                self.shared.open_requests.open(ticket, Claim::CommitPending(commit), None);
                self.shared.host.schedule(Item::LoadState(Some(ticket), state));
            }
            None => {
                self.commit(ticket.connection, commit)?;
                self.shared.open_requests.answer(ticket, Done {});
            }
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, connection: u64, Commit { load, saved, issuer, keep_cells }: Commit) -> Result<()> {
        let ticket = Ticket { connection, request: load };
        let Staging { mut tables, mut censuses, footprint, .. } =
            self.with_staging(ticket, |staging, shared| staging.check(&saved, &shared.settings, &shared.units))?;
        self.finish_cuts();
        // The loaded rows can have the ids of those that they have examined.
        self.finish_sifting(|_, _| true);
        if keep_cells {
            self.finish_expiries();
            self.hand_over_cells(&mut tables, &saved);
            censuses =
                tables.iter().map(|(name, table)| (name.clone(), Census::of(table, &self.shared.units))).collect();
        }
        let claims = self.shared.open_requests.claims();
        let leases = claims.filter(|(_, claim)| matches!(claim, Claim::Lease(_) | Claim::Fetched { .. }));
        for ticket in leases.map(|(ticket, _)| ticket).collect::<Vec<_>>() {
            self.shared.open_requests.close(ticket);
        }
        self.shared.leases.outdate_all();
        self.shared.budget.make_room_for(footprint);
        // After a restart the configuration may come later than the load, and rows must not be sampled otherwise meanwhile.
        if !self.shared.settings.is_sampler_configured {
            self.shared.settings.sampler = saved.sampler.unwrap_or_default();
        }
        for partition in self.partitions.values_mut() {
            // Otherwise a hosted sampler would keep batches of rows that are gone.
            if partition.exists && saved.sampler_state.is_none() {
                self.shared.host.schedule(Item::Forget(partition.name.clone()));
            }
            partition.wipe(&mut self.shared);
        }

        let history = &mut self.shared.history;
        (history.issuer, history.ancestors, history.has_loaded_checkpoint) = (issuer, saved.issuers, true);
        history.next_row = history.next_row.max(saved.next_row);
        self.shared.host.note_load(saved.sampler_state);
        for saved in saved.partitions {
            let table = tables.remove(&saved.name).unwrap_or_default();
            let census = censuses.remove(&saved.name).unwrap_or_default();
            let next_row = self.shared.history.next_row;
            let (partition, shared) = self.establish(&saved.name)?;
            // The saved state says how many ids it reserves.
            shared.history.next_row = next_row;
            partition.restore(table, census, saved, shared);
        }
        for name in self.partitions.keys().cloned().collect::<Vec<_>>() {
            self.settle(&name);
        }
        Ok(())
    }

    /// Takes the staging out of the open requests. If `step` fails, the load ends.
    fn with_staging(
        &mut self,
        ticket: Ticket,
        step: impl FnOnce(&mut Staging, &mut Shared) -> Result<()>,
    ) -> Result<Staging> {
        let Some(Claim::Staging(staging)) = self.shared.open_requests.get_mut(ticket) else {
            return Err(error!(NotFound, "the load has ended"));
        };
        let mut staging = std::mem::take(staging);
        self.shared.open_requests.close(ticket);
        match step(&mut staging, &mut self.shared) {
            Ok(()) => Ok(staging),
            Err(failure) => {
                staging.discard(&mut self.shared.units);
                Err(failure)
            }
        }
    }

    /// A stored row with a staged row's id is the same row only if one issuer vouches for both.
    fn hand_over_cells(&mut self, tables: &mut BTreeMap<String, Table>, saved: &SavedState) {
        let history = &self.shared.history;
        let is_same =
            |id| saved.issuers.iter().any(|(&issuer, &end)| id < end && issuer != 0 && history.accepts(issuer, id));
        for (name, table) in tables {
            let Some(stored) = self.partitions.get_mut(name) else { continue };
            let bare = table.rows.iter().filter(|(id, row)| row.cells().is_empty() && is_same(*id));
            for id in Vec::from_iter(bare.map(|(id, _)| id)) {
                table.adopt_cells(id, &mut stored.table, &mut self.shared.units);
            }
            table.note_losses(&self.shared.units, None);
        }
    }
}
