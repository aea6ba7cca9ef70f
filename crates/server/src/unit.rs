//! A storage unit: the store and its arena, with sockets and timers around them.

mod barriers;
mod clients;
mod mirroring;
mod requests;
mod serving;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use headrace_memory::{Arena, BLOCK_BYTES};
use headrace_protocol::messages::{Inherit, Orders, PinView, Pinned, Report, Reserved, Usage};
use headrace_protocol::{AllocationId, Result, Slices, Ticket, error, size};
use headrace_store::{Chunk, DiskSettings, Job, Located, Reservation, Store};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use self::barriers::Barriers;
use self::clients::Clients;
use crate::demand::Demand;
use crate::peers::Peers;
use crate::session::Meter;

/// How long a client waits for the disk.
pub const LOAD_TIME_MAX: Duration = Duration::from_secs(60);
/// How long a folder is left alone after a write to it has failed, and how long small holes wait.
const REST_TIME: Duration = Duration::from_secs(1);

pub struct Unit {
    pub arena: Arena,
    pub demand: Demand,
    pub meter: Arc<Meter>,
    pub peers: Peers,
    state: Mutex<State>,
    /// With a data folder, not before it has what it inherits at its start.
    pub is_ready: watch::Sender<bool>,
    /// It has not looked since it was last told to.
    pub has_to_look: AtomicBool,
    /// The orders to inherit that it has yet to carry out.
    pub estates_due: AtomicUsize,
    /// The controller that it has joined, if that is in another process.
    pub controller: OnceLock<String>,
    /// How long the last drain that was asked for may take.
    pub drain_requests: watch::Sender<Duration>,
    has_job: Notify,
    errands: OnceLock<UnboundedSender<Errand>>,
    reports: UnboundedSender<Report>,
    barriers: Barriers,
}

/// In the data folder.
pub enum Errand {
    Look,
    Inherit(Inherit),
    Stop,
}

pub struct State {
    pub store: Store,
    /// Counts the times that pages went back to the system.
    pub page_epoch: u64,
    /// Only its counts of bytes written and read.
    pub traffic: Usage,
    /// The readers on bulk connections that wait for the disk.
    pub bulk_readers: BTreeMap<Ticket, oneshot::Sender<Result<Pinned>>>,
    is_draining: bool,
    fetches: BTreeMap<Chunk, mirroring::Fetch>,
    clients: Clients,
    /// `None` once the disk's workers are dismissed.
    last_retry: Option<Instant>,
}

impl State {
    /// `None` if the answer comes later.
    pub fn pin(&mut self, ticket: Ticket, slices: Slices) -> Result<Option<Pinned>> {
        Ok(self.store.pin(ticket, slices)?.map(|located| self.describe(ticket, located)))
    }

    fn pin_view(&mut self, ticket: Ticket, PinView { slices, alignment }: &PinView) -> Result<Pinned> {
        let extents = self.store.pin_view(ticket, slices, *alignment)?;
        Ok(self.describe(ticket, Located::Here(extents.unwrap_or_default())))
    }

    fn describe(&mut self, ticket: Ticket, located: Located) -> Pinned {
        match located {
            Located::Here(extents) => {
                if self.clients.is_local(ticket.connection) {
                    self.traffic.shared_read += extents.total_bytes();
                }
                Pinned { extents, page_epoch: self.page_epoch, ..Pinned::default() }
            }
            Located::Stale => Pinned { stale: true, ..Pinned::default() },
            Located::TooLarge => Pinned { is_too_large: true, ..Pinned::default() },
            Located::Damaged(damage) => Pinned { damage: Some(damage), ..Pinned::default() },
        }
    }

    fn refuse(&mut self, ticket: Ticket) {
        self.store.refuse(ticket).into_iter().for_each(|refusal| self.clients.answer(ticket, refusal));
    }

    pub fn measure(&self) -> Usage {
        let Usage { shared_written, shared_read, tcp_written, tcp_read, peer_read, .. } = self.traffic;
        Usage {
            shared_written,
            shared_read,
            tcp_written,
            tcp_read,
            peer_read,
            is_draining: self.is_draining,
            ..self.store.usage()
        }
    }
}

impl Unit {
    pub fn new(
        budget: u64,
        disk: Option<DiskSettings>,
        reports: UnboundedSender<Report>,
        peers: Peers,
    ) -> Result<Arc<Self>> {
        let store = Store::new(budget, BLOCK_BYTES, disk);
        let arena = Arena::create(store.arena_bytes())
            .map_err(|cause| error!(Unavailable, "cannot map {} of shared memory: {cause}", size::display(budget)))?;
        let (traffic, bulk_readers, fetches, demand, has_job, barriers) = Default::default();
        let meter = Meter::start("storage unit")?;
        let (clients, last_retry) = (Clients::metered(&meter), Some(Instant::now()));
        let state =
            State { store, page_epoch: 0, traffic, bulk_readers, is_draining: false, fetches, clients, last_retry };
        let (state, errands) = (Mutex::new(state), OnceLock::new());
        let is_ready = watch::Sender::new(!disk.is_some_and(|disk| disk.is_durable()));
        Ok(Arc::new(Self {
            arena,
            demand,
            meter,
            peers,
            state,
            is_ready,
            has_to_look: true.into(),
            estates_due: 0.into(),
            controller: OnceLock::new(),
            drain_requests: watch::Sender::default(),
            has_job,
            errands,
            reports,
            barriers,
        }))
    }

    /// The first is to look around.
    pub fn open_errands(&self) -> UnboundedReceiver<Errand> {
        let (sender, errands) = unbounded_channel();
        _ = self.errands.get_or_init(|| sender).send(Errand::Look);
        errands
    }

    pub fn knows_its_files(&self) -> bool {
        *self.is_ready.borrow() && self.estates_due.load(SeqCst) == 0
    }

    pub fn report(&self, report: Report) {
        // Without its link, the unit is about to stop.
        _ = self.reports.send(report);
    }

    pub fn obey(&self, orders: &Orders) {
        let started = std::time::Instant::now();
        self.change(|state| {
            // Not while a put is copied in: to warm more memory then would take a core from it.
            if !orders.seal.is_empty() {
                self.demand.note(&state.store.usage());
            }
            state.store.obey(orders);
            state.is_draining = orders.is_draining.unwrap_or(state.is_draining);
        });
        orders
            .drain_within_ms
            .into_iter()
            .for_each(|ms| _ = self.drain_requests.send_replace(Duration::from_millis(ms)));
        if let Some(errands) = self.errands.get() {
            self.has_to_look.fetch_or(orders.look, SeqCst);
            self.estates_due.fetch_add(orders.inherit.iter().len(), SeqCst);
            let all = orders.inherit.iter().cloned().map(Errand::Inherit).chain(orders.look.then_some(Errand::Look));
            all.for_each(|errand| _ = errands.send(errand));
        }
        if orders.free != Slices::default() {
            self.meter.record("CLEAR_DATA", started, false);
        }
        if !orders.unmirror.is_empty() {
            self.peers.tidy();
        }
        self.barriers.lift_up_to(orders.barrier);
    }

    pub fn heartbeat(&self) -> Report {
        let (stored, disk_capacity) =
            self.change(|state| (state.store.holdings_bytes(), state.store.usage().disk_capacity));
        Report { stored: Some(stored), disk_capacity: Some(disk_capacity), ..Report::default() }
    }

    pub fn release(&self, ticket: Ticket) {
        self.report_abandoned(self.change(|state| {
            state.clients.stop_timer(ticket);
            state.store.release(ticket).into_iter().collect()
        }));
    }

    /// Changes the state, and passes on what that causes.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock().unwrap();
        let result = change(state);
        self.answer_waiters(state);
        if state.store.may_have_job() {
            self.has_job.notify_one();
        }
        result
    }

    /// Waits for work for the disk. `None` once the workers are dismissed.
    pub async fn await_job(&self, prefers_loads: bool) -> Option<Job> {
        loop {
            {
                let state = &mut *self.state.lock().unwrap();
                // Each that leaves wakes the next.
                if state.last_retry.is_none() {
                    self.has_job.notify_one();
                }
                if state.last_retry?.elapsed() >= REST_TIME {
                    state.last_retry = Some(Instant::now());
                    state.store.revisit_disk();
                }
                let job = state.store.next_job(prefers_loads);
                self.answer_waiters(state);
                if job.is_some() {
                    self.demand.note(&state.store.usage());
                    if state.store.may_have_job() {
                        self.has_job.notify_one();
                    }
                    return job;
                }
            }
            _ = tokio::time::timeout(REST_TIME, self.has_job.notified()).await;
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.change(|state| state.last_retry.is_none())
    }

    pub fn dismiss_workers(&self) {
        // Without the lock, the workers have panicked already.
        _ = self.state.lock().map(|mut state| state.last_retry = None);
        self.has_job.notify_one();
        self.errands.get().into_iter().for_each(|errands| _ = errands.send(Errand::Stop));
        // Its link has ended, so nobody has to wait for a barrier.
        self.barriers.lift_up_to(u64::MAX);
    }

    fn answer_waiters(&self, state: &mut State) {
        for (ticket, reservation) in state.store.grant_waiting() {
            let reserved = self.hand_over(state, ticket, reservation);
            state.clients.answer(ticket, reserved);
        }
        let (persisted, stored) = (state.store.drain_persisted().into_iter(), state.store.holdings_bytes());
        state
            .clients
            .answer_all(persisted.map(|(ticket, outcome)| (ticket, outcome.map(|it| filled(it, stored)).into())));
        for (ticket, located) in state.store.drain_loaded() {
            let pinned = located.map(|located| state.describe(ticket, located));
            match state.bulk_readers.remove(&ticket) {
                Some(reader) => _ = reader.send(pinned),
                None => state.clients.answer(ticket, pinned),
            }
        }
    }

    fn hand_over(&self, state: &mut State, ticket: Ticket, reservation: Reservation) -> Reserved {
        let Reservation { allocation, extents } = reservation;
        if state.clients.is_local(ticket.connection) {
            state.traffic.shared_written += extents.total_bytes();
        }
        let (page_epoch, stored) = (state.page_epoch, state.store.holdings_bytes());
        Reserved { allocation, extents, page_epoch, stored, is_filled: false }
    }

    /// Waits for the orders that are on their way, so that a put which follows a clear finds the room.
    pub async fn catch_up(&self) {
        let (barrier, lifted) = self.barriers.raise();
        self.report(Report { barrier, ..Report::default() });
        lifted.await;
    }

    fn report_abandoned(&self, abandoned: Vec<AllocationId>) {
        if !abandoned.is_empty() {
            self.report(Report { abandoned, ..Report::default() });
        }
    }
}

impl Drop for Unit {
    /// A view, or a child that was forked beside one, would keep all of the arena.
    fn drop(&mut self) {
        let unseen = self.state.get_mut().map(|state| state.store.all_but_views()).unwrap_or_default();
        unseen.into_iter().for_each(|part| _ = self.arena.discard(part));
    }
}

fn filled(allocation: AllocationId, stored: u64) -> Reserved {
    Reserved { allocation, stored, is_filled: true, ..Reserved::default() }
}
