//! Counts and times a server's requests, in memory that does not grow with their number.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use headrace_protocol::messages::{BUCKET_BOUNDS_MICROS, OperationStatistics, Reply, RequestBody};
use headrace_protocol::{Result, Ticket};

use super::operations::{classify, rows_delivered};
use super::periodic_log;

#[derive(Default)]
pub struct Meter(Mutex<State>);

#[derive(Default)]
struct State {
    totals: BTreeMap<&'static str, OperationStatistics>,
    open: BTreeMap<Ticket, Arrival>,
}

struct Arrival {
    operation: &'static str,
    rows: u64,
    at: Instant,
}

impl Meter {
    /// Also starts its periodic log, on the current runtime. `server` is what that calls the server.
    pub fn start(server: &'static str) -> Result<Arc<Self>> {
        let meter = Arc::<Self>::default();
        if let Some(period) = periodic_log::period()? {
            let meter = Arc::downgrade(&meter);
            tokio::spawn(periodic_log::run(server, move || Some(meter.upgrade()?.read()), period));
        }
        Ok(meter)
    }

    pub fn note_request(&self, ticket: Ticket, request: &RequestBody) {
        let state = &mut *self.0.lock().unwrap();
        if let Some((operation, rows)) = classify(request) {
            state.totals.entry(operation).or_default().arrived += 1;
            let displaced = state.open.insert(ticket, Arrival { operation, rows, at: Instant::now() });
            displaced.into_iter().for_each(|arrival| state.end(&arrival, None));
        } else if let RequestBody::Release(release) = request {
            state.withdraw(Ticket { request: release.request, ..ticket });
        }
    }

    pub fn note_reply(&self, ticket: Ticket, reply: &Reply) {
        let state = &mut *self.0.lock().unwrap();
        if let Some(arrival) = state.open.remove(&ticket) {
            state.end(&arrival, rows_delivered(reply).map(|rows| rows + arrival.rows));
        }
    }

    pub fn note_disconnection(&self, connection: u64) {
        let state = &mut *self.0.lock().unwrap();
        let tickets: Vec<_> = state.open.range(Ticket::all_of(connection)).map(|(&ticket, _)| ticket).collect();
        tickets.into_iter().for_each(|ticket| state.withdraw(ticket));
    }

    /// For work that came as no request of a session, and has ended.
    pub fn record(&self, operation: &'static str, started: Instant, has_failed: bool) {
        let state = &mut *self.0.lock().unwrap();
        state.totals.entry(operation).or_default().arrived += 1;
        state.end(&Arrival { operation, rows: 0, at: started }, (!has_failed).then_some(0));
    }

    pub fn read(&self) -> BTreeMap<String, OperationStatistics> {
        self.0.lock().unwrap().totals.iter().map(|(&name, totals)| (name.to_owned(), totals.clone())).collect()
    }
}

impl State {
    fn withdraw(&mut self, ticket: Ticket) {
        self.open.remove(&ticket).into_iter().for_each(|arrival| self.end(&arrival, Some(0)));
    }

    /// `rows` is `None` for a failure.
    fn end(&mut self, arrival: &Arrival, rows: Option<u64>) {
        let micros = arrival.at.elapsed().as_secs_f64() * 1e6;
        let totals = self.totals.entry(arrival.operation).or_default();
        totals.ended += 1;
        totals.failed += u64::from(rows.is_none());
        totals.rows += rows.unwrap_or(0);
        totals.total_micros += micros;
        totals.buckets.resize(BUCKET_BOUNDS_MICROS.len() + 1, 0);
        totals.buckets[BUCKET_BOUNDS_MICROS.partition_point(|&bound| (bound as f64) < micros)] += 1;
    }
}

/// How much of this process is in memory, or 0 where the system does not say.
pub fn resident_bytes() -> u64 {
    let figures = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = figures.split_whitespace().nth(1).and_then(|pages| pages.parse::<u64>().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}
