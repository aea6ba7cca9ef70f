//! A storage unit: the store and its arena, with sockets and timers around them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use headrace_memory::{Arena, BLOCK_BYTES};
use headrace_net::Outbox;
use headrace_protocol::messages::{Orders, Pinned, Reply, Report, RequestBody, Reserve, Reserved};
use headrace_protocol::{AllocationId, Result, Slices, Ticket, error, size};
use headrace_store::{Reservation, Store};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use crate::janitor::Demand;
use crate::session::{Clients, Handler, unknown_request};

const BARRIER_TIME_MAX: Duration = Duration::from_secs(1);

pub struct Unit {
    pub arena: Arena,
    pub demand: Demand,
    state: Mutex<State>,
    reports: UnboundedSender<Report>,
    /// The last barrier that the controller has sent back.
    barrier: watch::Sender<u64>,
}

pub struct State {
    pub store: Store,
    /// Counts the times that pages went back to the system.
    pub page_epoch: u64,
    clients: Clients,
    last_barrier: u64,
}

impl Unit {
    pub fn new(budget: u64, reports: UnboundedSender<Report>) -> Result<Arc<Self>> {
        let arena = Arena::create(budget)
            .map_err(|cause| error!(Unavailable, "cannot map {} of shared memory: {cause}", size::display(budget)))?;
        let store = Store::new(budget, BLOCK_BYTES);
        let state = Mutex::new(State { store, page_epoch: 0, clients: Clients::default(), last_barrier: 0 });
        Ok(Arc::new(Self { arena, demand: Demand::default(), state, reports, barrier: watch::Sender::new(0) }))
    }

    pub fn obey(&self, orders: &Orders) {
        self.change(|state| state.store.obey(orders));
        if orders.barrier != 0 {
            self.barrier.send_replace(orders.barrier);
        }
    }

    pub fn pin(&self, ticket: Ticket, slices: &Slices) -> Result<Pinned> {
        self.change(|state| {
            let extents = state.store.pin(ticket, slices)?;
            Ok(Pinned { stale: extents.is_none(), extents: extents.unwrap_or_default(), page_epoch: state.page_epoch })
        })
    }

    pub fn release(&self, ticket: Ticket) {
        self.report_abandoned(self.change(|state| {
            state.clients.stop_timer(ticket);
            state.store.release(ticket).into_iter().collect()
        }));
    }

    /// Changes the state, and serves the writers for whom that makes room.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock().unwrap();
        let result = change(state);
        for (ticket, reservation) in state.store.grant_waiting() {
            let reserved = self.hand_over(state, reservation);
            state.clients.answer(ticket, reserved);
        }
        result
    }

    fn hand_over(&self, state: &State, Reservation { allocation, extents }: Reservation) -> Reserved {
        self.demand.note(&state.store.usage());
        Reserved { allocation, extents, page_epoch: state.page_epoch }
    }

    fn reserve(self: &Arc<Self>, ticket: Ticket, request: Reserve) -> Result<Option<Reserved>> {
        self.change(|state| {
            if let Some(reservation) = state.store.reserve(ticket, request.length)? {
                return Ok(Some(self.hand_over(state, reservation)));
            }
            let unit = Arc::clone(self);
            state.clients.start_timer(ticket, async move {
                tokio::time::sleep(Duration::from_millis(request.timeout_ms)).await;
                _ = tokio::time::timeout(BARRIER_TIME_MAX, unit.catch_up()).await;
                unit.change(|state| state.store.refuse(ticket).map(|error| state.clients.answer(ticket, error)));
            });
            Ok(None)
        })
    }

    /// Waits for the orders that are on their way, so that a put which follows a clear finds the room.
    async fn catch_up(&self) {
        let barrier = self.change(|state| {
            state.last_barrier += 1;
            state.last_barrier
        });
        _ = self.reports.send(Report { abandoned: Vec::new(), barrier });
        _ = self.barrier.subscribe().wait_for(|&reached| reached >= barrier).await;
    }

    fn report_abandoned(&self, abandoned: Vec<AllocationId>) {
        if !abandoned.is_empty() {
            // Without its link, the unit is about to stop.
            _ = self.reports.send(Report { abandoned, barrier: 0 });
        }
    }
}

impl Handler for Unit {
    fn connect(&self, connection: u64, outbox: Arc<Outbox>) {
        self.change(|state| state.clients.add(connection, outbox));
    }

    fn handle(self: &Arc<Self>, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        match request {
            RequestBody::Reserve(reserve) => self.reserve(ticket, reserve).transpose().map(Reply::from),
            RequestBody::Pin(pin) => Some(self.pin(ticket, &pin.slices).into()),
            RequestBody::Release(release) => {
                self.release(Ticket { request: release.request, ..ticket });
                None
            }
            RequestBody::Measure(_) => Some(self.change(|state| state.store.usage()).into()),
            _ => Some(unknown_request().into()),
        }
    }

    fn disconnect(&self, connection: u64) {
        self.report_abandoned(self.change(|state| {
            state.clients.remove(connection);
            state.store.disconnect(connection)
        }));
    }
}
