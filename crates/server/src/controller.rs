//! The ledger, with sockets and timers around it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_ledger::Ledger;
use headrace_net::Outbox;
use headrace_protocol::messages::{Contact, Done, Orders, Reply, Report, RequestBody, Take, Units};
use headrace_protocol::{Ticket, UnitId};
use tokio::sync::mpsc::UnboundedSender;

use crate::session::{Clients, Handler, unknown_request};

pub struct Controller(Mutex<State>);

struct State {
    ledger: Ledger,
    clients: Clients,
    units: BTreeMap<UnitId, (Contact, UnboundedSender<Orders>)>,
}

impl Controller {
    pub fn new(rows_max: Option<u64>) -> Arc<Self> {
        let (ledger, clients, units) = (Ledger::new(rows_max), Clients::default(), BTreeMap::new());
        Arc::new(Self(Mutex::new(State { ledger, clients, units })))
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
            state.ledger.lose_unit(unit);
        });
    }

    /// Changes the state, and passes on what that causes.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.0.lock().unwrap();
        let result = change(state);
        for (unit, orders) in state.ledger.drain_orders() {
            // A closed link is about to be reported as lost.
            state.units.get(&unit).into_iter().zip([orders]).for_each(|((_, link), orders)| _ = link.send(orders));
        }
        state.ledger.drain_deliveries().into_iter().for_each(|(ticket, taken)| state.clients.answer(ticket, taken));
        result
    }

    fn take(self: &Arc<Self>, state: &mut State, ticket: Ticket, take: Take) -> Option<Reply> {
        let timeout = Duration::from_millis(take.timeout_ms);
        if let Err(refusal) = state.ledger.take(ticket, take) {
            return Some(refusal.into());
        }
        if timeout.is_zero() {
            return state.ledger.expire(ticket).map(Reply::from);
        }
        if state.ledger.is_waiting(ticket) {
            let controller = Arc::clone(self);
            state.clients.start_timer(ticket, async move {
                tokio::time::sleep(timeout).await;
                controller.change(|state| state.ledger.expire(ticket).map(|error| state.clients.answer(ticket, error)));
            });
        }
        None
    }
}

impl Handler for Controller {
    fn connect(&self, connection: u64, outbox: Arc<Outbox>) {
        self.change(|state| state.clients.add(connection, outbox));
    }

    fn handle(self: &Arc<Self>, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        self.change(|state| {
            let ledger = &mut state.ledger;
            Some(match request {
                RequestBody::Directory(_) => {
                    let contacts = state.units.iter().map(|(&unit, (contact, _))| (unit, contact.clone()));
                    Units { contacts: contacts.collect() }.into()
                }
                RequestBody::Publish(publish) => ledger.publish(&publish).into(),
                RequestBody::Resolve(resolve) => ledger.resolve(&resolve).into(),
                RequestBody::List(list) => ledger.list(&list).into(),
                RequestBody::Clear(clear) => ledger.clear(&clear).map(|()| Done {}).into(),
                RequestBody::Drop(request) => {
                    ledger.drop_partition(&request.partition);
                    Done {}.into()
                }
                RequestBody::Take(take) => return self.take(state, ticket, take),
                RequestBody::Acknowledge(lease) => {
                    ledger.acknowledge(Ticket { request: lease.request, ..ticket }).map(|()| Done {}).into()
                }
                RequestBody::Release(release) => {
                    let released = Ticket { request: release.request, ..ticket };
                    ledger.release(released);
                    state.clients.stop_timer(released);
                    return None;
                }
                RequestBody::Summarize(_) => ledger.summarize().into(),
                _ => unknown_request().into(),
            })
        })
    }

    fn disconnect(&self, connection: u64) {
        self.change(|state| {
            state.clients.remove(connection);
            state.ledger.disconnect(connection);
        });
    }
}
