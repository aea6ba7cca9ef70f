//! The ledger, with sockets and a clock around it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_ledger::{Allowance, Ledger};
use headrace_net::{Outbox, Socket, random};
use headrace_protocol::messages::{
    Contact, Done, Effect, Identify, Orders, Release, Reply, Report, Request, RequestBody, Retry, Statistics, Units,
};
use headrace_protocol::{Result, Ticket, UnitId, error, frame};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use crate::retries::{Recalled, Retries};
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
    units: BTreeMap<UnitId, Member>,
    retries: Retries,
    units_lost: u64,
    /// When the clock will next look at the ledger.
    alarm_ms: u64,
}

struct Member {
    contact: Contact,
    orders: UnboundedSender<Orders>,
    successors: UnboundedSender<Socket>,
    is_present: bool,
}

impl State {
    fn carry_out(&mut self, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        self.retries.admit(ticket, &request).then_some(())?;
        self.ledger.handle(ticket, request).inspect(|reply| self.retries.note_reply(ticket, reply))
    }

    fn retry(&mut self, retry: &Retry) -> Result<Reply> {
        let unserved = || error!(Unavailable, "it was not served");
        match self.retries.recall(retry.name, retry.request)? {
            (_, Recalled::Answered(reply)) => Ok(*reply),
            (ticket, Recalled::Waiting) => {
                let withdrawal = Release { request: ticket.request, has_failed: false };
                self.ledger.handle(Ticket { request: 0, ..ticket }, RequestBody::Release(withdrawal));
                Err(unserved())
            }
            (ticket, Recalled::NeverArrived) => {
                let change = frame::decode::<Request>(&retry.change)?.body.ok_or_else(unserved)?;
                match change.effect() {
                    Effect::Change => self.carry_out(ticket, change).ok_or_else(unserved),
                    // If it turns up after all, it is passed over.
                    Effect::BoundChange => {
                        self.retries.admit(ticket, &change);
                        Err(unserved())
                    }
                    Effect::Passing => Err(unserved()),
                }
            }
        }
    }
}

impl Controller {
    pub fn new(allowance: Allowance) -> Result<Arc<Self>> {
        let meter = Meter::start("controller")?;
        let ledger = Ledger::new(u64::from_ne_bytes(random()).max(1), allowance);
        let state = Mutex::new(State {
            ledger,
            clients: Clients::metered(&meter),
            units: BTreeMap::new(),
            retries: Retries::default(),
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

    /// `successors` gets the unit's later connections.
    pub fn join_unit(
        &self,
        contact: Contact,
        orders: UnboundedSender<Orders>,
        successors: UnboundedSender<Socket>,
    ) -> UnitId {
        self.change(|state| {
            let unit = state.ledger.join_unit();
            state.ledger.note_budgets(unit, contact.capacity, contact.disk_capacity);
            state.units.insert(unit, Member { contact, orders, successors, is_present: true });
            unit
        })
    }

    /// Gives the socket back if no such unit has joined.
    pub fn hand_to_known_unit(&self, incarnation: u64, socket: Socket) -> Result<(), Socket> {
        self.change(|state| match state.units.values().find(|member| member.contact.incarnation == incarnation) {
            Some(member) => member.successors.send(socket).map_err(|unsent| unsent.0),
            None => Err(socket),
        })
    }

    pub fn hear_unit(&self, unit: UnitId, report: &Report) {
        self.change(|state| {
            state.units.get_mut(&unit).zip(report.stored).into_iter().for_each(|(it, bytes)| it.contact.stored = bytes);
            state.ledger.hear_unit(unit, report);
        });
    }

    pub fn lose_unit(&self, unit: UnitId) {
        self.change(|state| {
            state.units.entry(unit).and_modify(|member| member.is_present = false);
            state.units_lost += 1;
            state.ledger.lose_unit(unit);
        });
    }

    pub fn regain_unit(&self, unit: UnitId) {
        self.change(|state| {
            state.units.entry(unit).and_modify(|member| member.is_present = true);
            state.ledger.regain_unit(unit);
        });
    }

    /// For a unit that was lost, and is no longer expected back.
    pub fn forget_unit(&self, unit: UnitId) {
        self.change(|state| {
            state.units.remove(&unit);
            state.ledger.forget_unit(unit);
        });
    }

    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Changes the state, and passes on what that causes.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock().unwrap();
        let now_ms = self.now_ms();
        state.ledger.advance(now_ms);
        state.retries.expire(now_ms);
        let result = change(state);
        for (unit, orders) in state.ledger.drain_orders() {
            state.units.get(&unit).map(|member| member.orders.send(orders));
        }
        for (ticket, reply) in state.ledger.drain_replies() {
            state.retries.note_reply(ticket, &reply);
            state.clients.answer(ticket, reply);
        }
        if let Some(deadline) = state.ledger.next_deadline().filter(|&deadline| deadline < state.alarm_ms) {
            state.alarm_ms = deadline;
            self.alarm_moved.notify_one();
        }
        result
    }
}

impl Handler for Controller {
    fn meter(&self) -> &Meter {
        &self.meter
    }

    fn connect(&self, connection: u64, outbox: Arc<Outbox>) {
        self.change(|state| state.clients.add(connection, outbox));
    }

    fn handle(self: &Arc<Self>, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        self.change(|state| match request {
            RequestBody::Directory(_) => {
                let present = state.units.iter().filter(|(_, member)| member.is_present);
                Some(Units { contacts: present.map(|(&unit, member)| (unit, member.contact.clone())).collect() }.into())
            }
            RequestBody::Inspect(_) => {
                let (operations, clients, units_lost) = (self.meter.read(), state.clients.count(), state.units_lost);
                let rest = state.ledger.statistics();
                Some(Statistics { rss: resident_bytes(), operations, clients, units_lost, ..rest }.into())
            }
            RequestBody::Identify(Identify { name, replaces }) => {
                state.retries.identify(ticket.connection, name);
                if let Some(earlier) = replaces.and_then(|earlier| state.retries.replace(earlier)) {
                    state.clients.hang_up(earlier);
                    state.ledger.disconnect(earlier);
                }
                Some(Done {}.into())
            }
            RequestBody::Heard(heard) => {
                state.retries.forget(ticket.connection, &heard.requests);
                None
            }
            RequestBody::Retry(retry) => Some(state.retry(&retry).into()),
            request => state.carry_out(ticket, request),
        })
    }

    fn disconnect(&self, connection: u64) {
        self.change(|state| {
            state.clients.remove(connection);
            state.retries.note_disconnection(connection, self.now_ms());
            state.ledger.disconnect(connection);
        });
    }
}
