//! A real ledger and a real store, wired as in a server.

use headrace_ledger::{Allowance, Ledger};
use headrace_protocol::messages::*;
use headrace_protocol::{Slice, Ticket, UnitId, error, frame};
use headrace_store::{DiskSettings, Job, Located, Store};

use crate::script::{Cue, Event};

const BUDGET: u64 = 16 << 10;
pub const ISSUER: u64 = 1;
pub const ALLOWANCE: Allowance = Allowance::Exactly(1 << 30);
const CONNECTIONS: u64 = 4;

pub struct Deployment {
    pub ledger: Ledger,
    store: Store,
    unit: UnitId,
    is_unit_away: bool,
    now_ms: u64,
}

impl Default for Deployment {
    fn default() -> Self {
        Self::around(Ledger::new(ISSUER, ALLOWANCE))
    }
}

impl Deployment {
    /// It has the units 1 and 2, so that puts can be striped. Nobody obeys the second's orders.
    pub fn around(mut ledger: Ledger) -> Self {
        let awaited = Vec::from_iter(ledger.awaited_units());
        let mut units = awaited.into_iter();
        let [unit, _] = [(); 2].map(|()| match units.next() {
            Some(unit) => (ledger.regain_unit(unit), unit).1,
            None => ledger.join_unit(),
        });
        ledger.note_budgets(unit, 1 << 20, 1 << 20);
        let disk = DiskSettings { folders: 2, budget: 4 * BUDGET, eager_bytes: Some(64), waste_bytes_min: None };
        let (store, now_ms) = (Store::new(BUDGET, 512, Some(disk)), ledger.now_ms());
        Self { ledger, store, unit, is_unit_away: false, now_ms }
    }

    pub fn play(&mut self, Cue { request, connection, event, delay }: Cue, body: &[u8]) {
        let ticket = Ticket { connection: connection.into(), request: request.into() };
        self.now_ms += u64::from(delay).pow(2);
        self.ledger.advance(self.now_ms);
        let request = || frame::decode::<Request>(body).ok().and_then(|request| request.body);
        match event {
            Event::ToController => _ = request().map(|request| self.ledger.handle(ticket, request)),
            Event::ToUnit => request().into_iter().for_each(|request| self.ask_unit(ticket, request)),
            Event::Report => _ = frame::decode(body).map(|report| self.ledger.hear_unit(self.unit, &report)),
            Event::Orders => _ = frame::decode(body).map(|orders| self.store.obey(&orders)),
            Event::Disconnect => self.disconnect(ticket.connection),
            Event::LoseOrRegainUnit => {
                self.is_unit_away = !self.is_unit_away;
                if self.is_unit_away { self.ledger.lose_unit(self.unit) } else { self.ledger.regain_unit(self.unit) }
            }
            Event::DiskWorks => self.work_disk(true),
            Event::DiskFails => self.work_disk(false),
        }
        self.pass_on();
    }

    fn ask_unit(&mut self, ticket: Ticket, request: RequestBody) {
        let earlier = |request| Ticket { request, ..ticket };
        match request {
            RequestBody::Reserve(it) => _ = self.store.reserve(ticket, it.length, &it.cell_runs),
            RequestBody::Pin(Pin { slices, .. }) | RequestBody::Read(Read { slices, .. }) => {
                self.store.pin(ticket, slices).into_iter().flatten().for_each(|located| self.check(&located));
            }
            RequestBody::PinView(it) => _ = self.store.pin_view(ticket, &it.slices, it.alignment),
            RequestBody::Write(Write { allocation, offset, length }) => {
                _ = self.store.pin_reservation(ticket, Slice::new(allocation, offset..offset.saturating_add(length)));
            }
            RequestBody::Filled(filled) => self.store.note_filled(earlier(filled.request)),
            RequestBody::Release(release) if release.has_failed => _ = self.store.refuse(earlier(release.request)),
            RequestBody::Release(release) => {
                let abandoned = self.store.release(earlier(release.request)).into_iter().collect();
                self.ledger.hear_unit(self.unit, &Report { abandoned, ..Report::default() });
            }
            _ => _ = self.store.usage(),
        }
    }

    fn check(&self, located: &Located) {
        if let Located::Here(extents) = located {
            assert!(extents.iter().all(|extent| extent.start <= extent.end && extent.end <= self.store.arena_bytes()));
        }
    }

    fn disconnect(&mut self, connection: u64) {
        self.ledger.disconnect(connection);
        let abandoned = self.store.disconnect(connection);
        self.ledger.hear_unit(self.unit, &Report { abandoned, ..Report::default() });
    }

    fn work_disk(&mut self, works: bool) {
        self.store.revisit_disk();
        let jobs: Vec<_> = [true, false].into_iter().filter_map(|loads| self.store.next_job(loads)).collect();
        for job in jobs.into_iter().rev() {
            match job {
                Job::Spill(spill) => {
                    let checksums = works.then(|| vec![0; spill.spans.len()]);
                    let checksums = checksums.ok_or_else(|| error!(Unavailable, "it failed"));
                    self.store.finish_spill(spill, checksums);
                }
                Job::Load(load) if works => self.store.finish_load(load, Ok(None)),
                Job::Load(load) => self.store.finish_load(load, Err(error!(Unavailable, "it failed"))),
                Job::Cleanup(cleanup) => self.store.finish_cleanup(cleanup, works),
                Job::Move(_) => unreachable!("it has no data folder"),
            }
        }
    }

    /// Returns the ledger's replies.
    fn pass_on(&mut self) -> Vec<(Ticket, Reply)> {
        while self.ledger.has_work() {
            self.ledger.step();
        }
        self.ledger.drain_orders().filter(|(unit, _)| *unit == self.unit).for_each(|(_, it)| self.store.obey(&it));
        self.store.grant_waiting();
        self.store.drain_loaded().into_iter().flat_map(|(_, located)| located).for_each(|it| self.check(&it));
        self.ledger.next_deadline();
        self.ledger.drain_replies()
    }

    pub fn ask<Q: Query>(&mut self, request: u64, query: Q) -> Q::Answer {
        // A journal may have any ticket open.
        self.ledger.disconnect(CONNECTIONS);
        let (ticket, body) = (Ticket { connection: CONNECTIONS, request }, query.into().body.unwrap());
        let reply = self.ledger.handle(ticket, body);
        let later = self.pass_on().into_iter().find(|(to, _)| *to == ticket).map(|(_, reply)| reply);
        reply.or(later).expect("it is answered").into_result().unwrap()
    }

    pub fn assert_recovery(&mut self) {
        self.ledger.statistics();
        (0..CONNECTIONS).for_each(|connection| self.disconnect(connection));
        let mut partitions = self.ask(1, Summarize {}).partitions;
        // It cannot be removed while another has a cell tethered to it.
        partitions.sort_by_key(|partition| partition.name == PUBLIC_PARTITION);
        for partition in partitions {
            self.ask(2, Drop { partition: partition.name });
        }
        self.ledger.statistics();
        self.ask(3, Configure { rows_max: Some(u64::MAX), reserved_rows: Some(0), ..Configure::default() });
        self.ask(4, Publish::new("p", Some(Rows::by_key(["a"].into_iter().collect())), None, None, vec![]).unwrap());
        let taken = self.ask(5, Take { partition: "p".into(), row_count: Some(1), ..Take::default() });
        assert_eq!(taken.rows.keys.keys().unwrap(), ["a"]);
    }
}
