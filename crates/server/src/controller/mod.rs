//! The ledger, with sockets and a clock around it, and with a journal if it has a data folder.

mod clients;
mod committer;
mod durable;
mod gate;
mod intake;
mod members;
mod retries;
mod room;
mod serving;
mod sessions;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use headrace_ledger::{Allowance, Ledger};
use headrace_net::{Socket, random};
use headrace_protocol::messages::{
    Contact, Done, Effect, Identify, Join, Orders, Release, Reply, Report, Request, RequestBody, Retry, Statistics,
};
use headrace_protocol::{Error, Result, Ticket, UnitId, ensure, error, frame};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use self::clients::Clients;
pub use self::committer::{Committer, recover};
use self::durable::Durable;
pub use self::intake::Batch;
use self::intake::Intake;
use self::members::Members;
use self::retries::{Recalled, Retries};
use crate::platform::Platform;
use crate::session::{Meter, resident_bytes};

const SLEEP_MS_MAX: u64 = 60_000;

pub struct Controller {
    state: Mutex<State>,
    /// Held while waiting for the state, or one step after another would keep the journal's thread out.
    turnstile: Mutex<()>,
    intake: Intake,
    meter: Arc<Meter>,
    started: Instant,
    /// The ledger's time when this run began.
    started_ms: u64,
    /// Its data folder's.
    pub deployment: Option<u64>,
    /// There is something for the journal.
    has_news: Notify,
    /// A deadline has come up that is earlier than the alarm.
    alarm_moved: Notify,
    /// The ledger has a step to take.
    has_work: Notify,
    /// The whole deployment is being stopped, so it is no news that units go.
    pub is_ending: AtomicBool,
}

struct State {
    ledger: Ledger,
    clients: Clients,
    members: Members,
    retries: Retries,
    durable: Option<Durable>,
    /// When the clock will next look at the ledger.
    alarm_ms: u64,
}

/// Without a data folder.
impl State {
    /// Those of many requests make one message for each unit.
    fn send_orders(&mut self) {
        if self.durable.is_none() {
            self.ledger.drain_orders().for_each(|(unit, orders)| self.members.order(unit, orders));
        }
    }

    fn handle(&mut self, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        match request {
            RequestBody::Identify(Identify { name, replaces }) => {
                self.retries.identify(ticket.connection, name);
                if let Some(earlier) = replaces.and_then(|earlier| self.retries.replace(earlier)) {
                    self.clients.hang_up(earlier);
                    self.ledger.disconnect(earlier);
                }
                Some(Done {}.into())
            }
            RequestBody::Heard(heard) => {
                self.retries.forget(ticket.connection, &heard.requests);
                None
            }
            RequestBody::Retry(retry) => Some(self.retry(&retry).into()),
            request => self.carry_out(ticket, request, Ledger::handle),
        }
    }

    fn carry_out(
        &mut self,
        ticket: Ticket,
        request: RequestBody,
        handle: fn(&mut Ledger, Ticket, RequestBody) -> Option<Reply>,
    ) -> Option<Reply> {
        self.retries.admit(ticket, &request).then_some(())?;
        handle(&mut self.ledger, ticket, request).inspect(|reply| self.retries.note_reply(ticket, reply))
    }

    fn retry(&mut self, retry: &Retry) -> Result<Reply> {
        let unserved = || error!(Unavailable, "it was not served");
        match self.retries.recall(retry.name, retry.request)? {
            (_, Recalled::Answered(reply)) => Ok(*reply),
            (ticket, Recalled::Waiting) => {
                let withdrawal = Release { request: ticket.request, ..Release::default() };
                self.ledger.handle(Ticket { request: 0, ..ticket }, RequestBody::Release(withdrawal));
                // It has changed nothing, and so is now like one that never arrived.
                self.retries.forget(ticket.connection, &[ticket.request]);
                self.retry(retry)
            }
            (ticket, Recalled::NeverArrived) => {
                let change = frame::decode::<Request>(&retry.change)?.body.ok_or_else(unserved)?;
                match change.effect() {
                    Effect::Change => self.carry_out(ticket, change, Ledger::handle_at_once).ok_or_else(unserved),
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
        Self::around(Ledger::new(new_issuer(), allowance), None)
    }

    fn around(ledger: Ledger, durable: Option<Durable>) -> Result<Arc<Self>> {
        let (meter, deployment) = (Meter::start("controller")?, durable.as_ref().map(|durable| durable.deployment));
        let (clients, members, started_ms) = (Clients::default(), Members::new(deployment), ledger.now_ms());
        let state = Mutex::new(State { ledger, clients, members, retries: Retries::default(), durable, alarm_ms: 0 });
        let (started, (turnstile, intake, has_news, alarm_moved, has_work)) = (Instant::now(), Default::default());
        Ok(Arc::new(Self {
            state,
            turnstile,
            intake,
            meter,
            started,
            started_ms,
            deployment,
            has_news,
            alarm_moved,
            has_work,
            is_ending: false.into(),
        }))
    }

    /// Tells the ledger the time whenever one of its deadlines comes.
    pub async fn keep_time(self: Arc<Self>) {
        if self.deployment.is_some() {
            tokio::spawn(Arc::clone(&self).count_absences());
        }
        loop {
            let alarm_ms = self.change(|state| {
                state.alarm_ms = state.ledger.next_deadline().unwrap_or(u64::MAX).min(self.now_ms() + SLEEP_MS_MAX);
                state.alarm_ms
            });
            let alarm = self.started + Duration::from_millis(alarm_ms.saturating_sub(self.started_ms));
            _ = tokio::time::timeout_at(alarm, self.alarm_moved.notified()).await;
        }
    }

    /// Has the ledger take its steps, and lets the requests that have arrived go before each.
    pub async fn keep_stepping(self: Arc<Self>, platform: Arc<dyn Platform>) {
        self.change(|state| state.ledger.set_step(platform.scale().step_reads));
        loop {
            self.has_work.notified().await;
            match platform.lag() {
                Some(lag) => tokio::time::sleep(lag).await,
                None => tokio::task::yield_now().await,
            }
            self.change(|state| state.ledger.step());
        }
    }

    /// In ticks, so that a controller which was itself stopped for a while blames nobody for that time.
    async fn count_absences(self: Arc<Self>) {
        loop {
            tokio::time::sleep(durable::TICK).await;
            self.change(|State { ledger, clients, members, durable, .. }| {
                if durable.as_mut().is_some_and(|durable| durable.tick(ledger, clients)) {
                    members.tick(ledger);
                }
            });
        }
    }

    /// Fails unless the unit's data folder, or its lack of one, fits.
    pub fn check_fits(&self, Join { contact, deployment, .. }: &Join) -> Result<()> {
        match (self.deployment, contact.is_durable) {
            (Some(own), true) => ensure!(
                deployment.is_none_or(|theirs| theirs == own),
                InvalidInput,
                "the unit's data folder has the files of deployment {:016x}, and this is deployment {own:016x}",
                deployment.unwrap_or_default()
            ),
            (own, is_durable) => ensure!(
                own.is_none() && !is_durable,
                InvalidInput,
                "only the {} has a data folder; give `data_dir` to all servers or to none",
                if is_durable { "unit" } else { "controller" }
            ),
        }
        Ok(())
    }

    /// `successors` gets the unit's later connections.
    pub fn join_unit(
        &self,
        contact: Contact,
        orders: UnboundedSender<Orders>,
        successors: UnboundedSender<Socket>,
    ) -> UnitId {
        self.change(|state| state.members.join(&mut state.ledger, contact, orders, successors))
    }

    /// Gives the socket back if no such unit has joined.
    pub fn hand_to_known_unit(&self, incarnation: u64, socket: Socket) -> Result<(), Socket> {
        self.change(|state| state.members.hand_over(incarnation, socket))
    }

    pub fn hear_unit(&self, unit: UnitId, report: &Report) {
        self.change(|state| state.members.hear(&mut state.ledger, unit, report));
    }

    /// Returns whether it may have had cells.
    pub fn lose_unit(&self, unit: UnitId) -> bool {
        self.change(|state| state.members.lose(&mut state.ledger, unit))
    }

    /// Returns whether it is still wanted.
    pub fn regain_unit(&self, unit: UnitId) -> bool {
        self.change(|state| state.members.regain(&mut state.ledger, unit))
    }

    /// For a unit that was lost, and is no longer expected back.
    pub fn forget_unit(&self, unit: UnitId) {
        self.change(|state| state.members.forget(&mut state.ledger, unit));
    }

    fn now_ms(&self) -> u64 {
        self.started_ms + self.started.elapsed().as_millis() as u64
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let _turn = self.turnstile.lock().unwrap();
        self.state.lock().unwrap()
    }

    /// `None` if anybody has the state, or waits for it.
    fn lock_if_idle(&self) -> Option<MutexGuard<'_, State>> {
        let _turn = self.turnstile.try_lock().ok()?;
        self.state.try_lock().ok()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.lock();
        let result = self.apply(state, change);
        state.send_orders();
        result
    }

    /// Changes the state, and passes on what that causes. Only [the orders](State::send_orders) may be left.
    fn apply<T>(&self, state: &mut State, change: impl FnOnce(&mut State) -> T) -> T {
        let now_ms = self.now_ms();
        state.ledger.advance(now_ms);
        state.retries.expire(now_ms);
        // A session may get another connection below, and these replies are not for that.
        state.durable.iter_mut().for_each(|durable| durable.collect(&mut state.ledger));
        let result = change(state);
        let State { ledger, clients, members, retries, durable, .. } = state;
        if let Some(durable) = durable {
            durable.collect(ledger);
            if durable.pass_on(ledger, clients, members) {
                self.has_news.notify_one();
            }
        } else {
            for (ticket, reply) in ledger.drain_replies() {
                retries.note_reply(ticket, &reply);
                clients.answer(ticket, reply);
            }
        }
        if state.ledger.has_work() {
            self.has_work.notify_one();
        }
        if let Some(deadline) = state.ledger.next_deadline().filter(|&deadline| deadline < state.alarm_ms) {
            state.alarm_ms = deadline;
            self.alarm_moved.notify_one();
        }
        result
    }

    /// The answer to a request that only asks how things are.
    fn observe(&self, state: &mut State, request: &RequestBody) -> Option<Reply> {
        match request {
            RequestBody::Directory(_) => Some(state.members.directory(&state.ledger).into()),
            RequestBody::Inspect(_) => {
                let (operations, clients, units_lost) =
                    (self.meter.read(), state.clients.count(), state.members.losses);
                let (rss, uptime_ms) = (resident_bytes(), self.now_ms() - self.started_ms);
                Some(Statistics { rss, uptime_ms, operations, clients, units_lost, ..state.ledger.statistics() }.into())
            }
            _ => None,
        }
    }

    /// `None` if the reply comes later, or never.
    fn handle(&self, state: &mut State, ticket: Ticket, request: RequestBody) -> Option<Reply> {
        match (self.observe(state, &request), &mut state.durable) {
            (Some(reply), None) => Some(reply),
            (Some(reply), Some(durable)) => durable.hold_back(ticket, reply),
            (None, Some(durable)) => durable.handle(&mut state.ledger, &state.clients, ticket, request),
            (None, None) => state.handle(ticket, request),
        }
    }

    fn disconnect(&self, connection: u64, cause: &Error) {
        self.change(|state| {
            state.clients.remove(connection);
            match &mut state.durable {
                Some(durable) => durable.detach(&mut state.ledger, connection, cause),
                None => {
                    state.retries.note_disconnection(connection, self.now_ms());
                    state.ledger.disconnect(connection);
                }
            }
        });
    }
}

fn new_issuer() -> u64 {
    u64::from_ne_bytes(random()).max(1)
}
