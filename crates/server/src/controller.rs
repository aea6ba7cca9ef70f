//! The ledger, with sockets and a clock around it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_ledger::Ledger;
use headrace_net::{Outbox, random};
use headrace_protocol::messages::{Contact, Orders, Reply, Report, RequestBody, Statistics, Units};
use headrace_protocol::{Result, Ticket, UnitId};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use crate::session::{Clients, Handler, Meter, resident_bytes};

const SLEEP_MS_MAX: u64 = 60_000;

pub struct Controller {
    state: Mutex<State>,
    meter: Arc<Meter>,
    started: Instant,
    /// A deadline has come up that is earlier than the alarm.
    alarm_moved: Notify,
}

struct State {
    ledger: Ledger,
    clients: Clients,
    units: BTreeMap<UnitId, (Contact, UnboundedSender<Orders>)>,
    units_lost: u64,
    /// When the clock will next look at the ledger.
    alarm_ms: u64,
}

impl Controller {
    pub fn new() -> Result<Arc<Self>> {
        let meter = Meter::start("controller")?;
        let ledger = Ledger::new(u64::from_ne_bytes(random()).max(1));
        let state = Mutex::new(State {
            ledger,
            clients: Clients::metered(&meter),
            units: BTreeMap::new(),
            units_lost: 0,
            alarm_ms: 0,
        });
        Ok(Arc::new(Self { state, meter, started: Instant::now(), alarm_moved: Notify::new() }))
    }

    /// Tells the ledger the time whenever one of its deadlines comes.
    pub async fn keep_time(self: Arc<Self>) {
        loop {
            let alarm_ms = self.change(|state| {
                state.alarm_ms = state.ledger.next_deadline().unwrap_or(u64::MAX).min(self.now_ms() + SLEEP_MS_MAX);
                state.alarm_ms
            });
            _ = tokio::time::timeout_at(self.started + Duration::from_millis(alarm_ms), self.alarm_moved.notified())
                .await;
        }
    }

    pub fn join_unit(&self, contact: Contact, orders: UnboundedSender<Orders>) -> UnitId {
        self.change(|state| {
            let unit = state.ledger.join_unit();
            state.units.insert(unit, (contact, orders));
            unit
        })
    }

    pub fn hear_unit(&self, unit: UnitId, report: &Report) {
        self.change(|state| state.ledger.hear_unit(unit, report));
    }

    pub fn lose_unit(&self, unit: UnitId) {
        self.change(|state| {
            state.units.remove(&unit);
            state.units_lost += 1;
            state.ledger.lose_unit(unit);
        });
    }

    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Changes the state, and passes on what that causes.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock().unwrap();
        state.ledger.advance(self.now_ms());
        let result = change(state);
        for (unit, orders) in state.ledger.drain_orders() {
            // A closed link is about to be reported as lost.
            if let Some((_, link)) = state.units.get(&unit) {
                _ = link.send(orders);
            }
        }
        state.ledger.drain_replies().into_iter().for_each(|(ticket, reply)| state.clients.answer(ticket, reply));
        if let Some(deadline) = state.ledger.next_deadline().filter(|&deadline| deadline < state.alarm_ms) {
            state.alarm_ms = deadline;
            self.alarm_moved.notify_one();
        }
        result
    }
}

impl Handler for Controller {
    fn meter(&self) -> Option<&Meter> {
        Some(&self.meter)
    }

    fn connect(&self, connection: u64, outbox: Arc<Outbox>) {
        self.change(|state| state.clients.add(connection, outbox));
    }

    fn handle(self: &Arc<Self>, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        self.change(|state| match request {
            RequestBody::Directory(_) => {
                let contacts = state.units.iter().map(|(&unit, (contact, _))| (unit, contact.clone()));
                Some(Units { contacts: contacts.collect() }.into())
            }
            RequestBody::Inspect(_) => {
                let (operations, clients, units_lost) = (self.meter.read(), state.clients.count(), state.units_lost);
                Some(
                    Statistics { rss: resident_bytes(), operations, clients, units_lost, ..state.ledger.statistics() }
                        .into(),
                )
            }
            request => state.ledger.handle(ticket, request),
        })
    }

    fn disconnect(&self, connection: u64) {
        self.change(|state| {
            state.clients.remove(connection);
            state.ledger.disconnect(connection);
        });
    }
}
