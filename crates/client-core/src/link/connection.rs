//! One connection to a server, which carries any number of requests at a time.
//!
//! With a controller that has a data folder it is a session, and goes on over one socket after another.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use headrace_memory::Arena;
use headrace_net::{Inbox, Outbox, SILENT_TICKS_MAX, Silence, Socket, TICK, silence};
use headrace_protocol::limits::{REPLY_BYTES_MAX, REQUEST_BYTES_MAX, RESTART_TIME_MAX};
use headrace_protocol::messages::{Filled, Leave, Ping, Query, Release, Reply, Request, RequestBody};
use headrace_protocol::{Error, ErrorKind, Result, RowId, error};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::{Instant, MissedTickBehavior};

use super::backlog::Backlog;
use super::reattaching::{WayBack, attach};
use super::retry::{Change, Retrier};
use crate::runtime;

/// The id of requests whose reply, if any, nobody waits for.
const UNTRACKED: u64 = 0;
const REDIAL_PAUSE_MIN: Duration = Duration::from_millis(10);
const REDIAL_PAUSE_MAX: Duration = Duration::from_millis(250);

/// The socket closes only when the last [`Hold`] is gone too, however the connection has fared: closing it tells a
/// unit that the space it lent is no longer being copied to or from.
pub struct Connection {
    shared: Arc<Shared>,
    task: AbortHandle,
    retrier: Option<Arc<Retrier>>,
}

struct Shared {
    /// Says which server this is, in errors.
    name: String,
    state: Mutex<State>,
    closes_on_failure: bool,
}

struct State {
    outbox: Arc<Outbox>,
    backlog: Option<Backlog>,
    last_id: u64,
    waiting: BTreeMap<u64, oneshot::Sender<Reply>>,
    failure: Option<Error>,
    /// Let go of on failure, so that a dead unit's memory is not kept alive by an idle client.
    arena: Option<Arc<Arena>>,
}

impl Connection {
    /// `arena` is for a unit that shares its memory.
    pub fn open(socket: Socket, name: String, arena: Option<Arc<Arena>>, retrier: Option<Arc<Retrier>>) -> Arc<Self> {
        Self::start(socket, name, arena, retrier, None)
    }

    /// The socket is attached to the backlog's session.
    pub fn of_session(socket: Socket, name: String, backlog: Backlog, way_back: WayBack) -> Arc<Self> {
        Self::start(socket, name, None, None, Some((backlog, way_back)))
    }

    fn start(
        socket: Socket,
        name: String,
        arena: Option<Arc<Arena>>,
        retrier: Option<Arc<Retrier>>,
        session: Option<(Backlog, WayBack)>,
    ) -> Arc<Self> {
        let (outbox, (backlog, way_back)) = (Arc::new(Outbox::new(socket, REQUEST_BYTES_MAX)), session.unzip());
        let closes_on_failure = arena.is_none();
        let state = Mutex::new(State { outbox, backlog, last_id: 0, waiting: BTreeMap::new(), failure: None, arena });
        let shared = Arc::new(Shared { name, state, closes_on_failure });
        let task = tokio::spawn(Arc::clone(&shared).run(way_back)).abort_handle();
        Arc::new(Self { shared, task, retrier })
    }

    /// Of a session that has no socket: since when, why, and whether changes may have arrived without an answer.
    pub fn outage(&self) -> Option<(Instant, Error, bool)> {
        let state = self.shared.lock();
        let backlog = state.backlog.as_ref()?;
        backlog.outage.clone().map(|(since, cause)| (since, cause, backlog.doubtful().next().is_some()))
    }

    /// How often a session has lost its socket.
    pub fn outages(&self) -> u64 {
        self.shared.lock().backlog.as_ref().map_or(0, |backlog| backlog.outages)
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }

    pub fn arena(&self) -> Result<Option<Arc<Arena>>> {
        let state = self.shared.lock();
        state.failure.clone().map_or_else(|| Ok(state.arena.clone()), Err)
    }

    pub fn has_failed(&self) -> bool {
        let state = self.shared.lock();
        // While nothing is awaited, nobody may have been reading.
        let is_idle = state.waiting.is_empty() && state.backlog.is_none();
        state.failure.is_some() || (is_idle && state.outbox.socket().has_peer_closed())
    }

    /// Ends all requests, now and from now on, with this error.
    pub fn fail(&self, error: Error) {
        self.shared.fail(error.clone()).into_values().for_each(|sender| _ = sender.send(error.clone().into()));
    }

    pub async fn ask<Q: Query>(&self, query: Q) -> Result<Q::Answer> {
        self.ask_borrowed::<Q>(&query.into()).await
    }

    /// As [`ask`](Self::ask), and leaves the request, which is a `Q`, to the caller.
    pub async fn ask_borrowed<Q: Query>(&self, request: &Request) -> Result<Q::Answer> {
        self.exchange(request, drop).await?.into_result()
    }

    /// For a request that is not answered.
    pub fn tell(&self, request: impl Into<Request>) {
        let mut state = self.shared.lock();
        state.queue_untracked(request.into());
        // A unit that was given up on may wake, and has to find its space released. No task is left to send that.
        let is_urgent = state.failure.is_some();
        flush(state, is_urgent);
    }

    /// For a request that makes the server keep something. It is let go of if this fails or is cancelled.
    pub async fn hold<Q: Query>(self: &Arc<Self>, query: Q) -> Result<(Q::Answer, Hold)> {
        self.hold_borrowed::<Q>(&query.into()).await
    }

    pub async fn hold_borrowed<Q: Query>(self: &Arc<Self>, request: &Request) -> Result<(Q::Answer, Hold)> {
        let mut hold = Hold { connection: Arc::clone(self), request: UNTRACKED, has_failed: false, is_done: false };
        Ok((self.exchange(request, |id| hold.request = id).await?.into_result()?, hold))
    }

    /// `note_id` is called once the request is on its way.
    async fn exchange(&self, request: &Request, note_id: impl FnOnce(u64)) -> Result<Reply> {
        let is_change = |_: &&Retrier| request.body.as_ref().is_some_and(RequestBody::is_change);
        let Some(retrier) = self.retrier.as_deref().filter(is_change) else {
            let sent = self.shared.send(request)?;
            note_id(sent.id);
            return sent.answer().await;
        };
        let mut change = retrier.begin().await;
        retrier.take_heard().into_iter().for_each(|heard| self.shared.lock().queue_untracked(heard.into()));
        let sent = self.shared.send(request)?;
        change.request = sent.id;
        note_id(sent.id);
        match sent.answer().await {
            Ok(reply) => Ok(reply),
            Err(loss) => match Box::pin(retry(&change, request)).await.map(|reply| (reply.failure(), reply)) {
                Ok((Some(failure), _)) if failure.kind() == ErrorKind::Unavailable => {
                    Err(error!(Unavailable, "{loss}; on a second attempt: {failure}"))
                }
                Ok((_, reply)) => Ok(reply),
                Err(_) => Err(error!(Unavailable, "{loss}; the request may or may not have taken effect")),
            },
        }
    }
}

async fn retry(change: &Change<'_>, request: &Request) -> Result<Reply> {
    let (socket, retry) = change.redial(request).await?;
    Connection::open(socket, "the controller".into(), None, None).shared.send(&retry.into())?.answer().await
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
        // The task owns the socket, and is not dropped until the runtime next runs.
        self.shared.lock().close();
    }
}

impl State {
    fn queue_untracked(&mut self, request: Request) {
        if let Some(backlog) = &mut self.backlog {
            if let Some(RequestBody::Release(release)) = &request.body {
                backlog.add_release(self.last_id, release.clone());
            }
            if backlog.outage.is_some() {
                return;
            }
        }
        _ = self.outbox.queue(UNTRACKED, &request);
    }

    fn close(&mut self) {
        if self.backlog.is_some() {
            self.queue_untracked(Leave {}.into());
            self.outbox.flush_now();
        }
        self.outbox.socket().close();
    }
}

fn flush(state: MutexGuard<'_, State>, is_urgent: bool) {
    let outbox = Arc::clone(&state.outbox);
    drop(state);
    // Asynchronous calls come in crowds, and share a system call. A blocking one should not wait.
    if runtime::is_being_driven() && !is_urgent { outbox.flush_soon() } else { outbox.flush_now() }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn send(&self, request: &Request) -> Result<Unanswered<'_>> {
        let (sender, reply) = oneshot::channel();
        let mut state = self.lock();
        let State { outbox, backlog, last_id, waiting, failure, .. } = &mut *state;
        failure.clone().map_or(Ok(()), Err)?;
        *last_id += 1;
        let id = *last_id;
        if backlog.as_ref().is_none_or(|backlog| backlog.outage.is_none()) {
            backlog
                .as_mut()
                .and_then(Backlog::take_heard)
                .map_or(Ok(()), |it| outbox.queue(UNTRACKED, &Request::from(it)))?;
            outbox.queue(id, request)?;
        }
        backlog.iter_mut().for_each(|backlog| backlog.add(id, request));
        waiting.insert(id, sender);
        flush(state, false);
        Ok(Unanswered { shared: self, id, reply })
    }

    /// Returns the requests that were waiting. Those that are dropped count as lost, and may be retried.
    fn fail(&self, error: Error) -> BTreeMap<u64, oneshot::Sender<Reply>> {
        let state = &mut *self.lock();
        state.arena = None;
        state.failure.get_or_insert(error);
        if self.closes_on_failure {
            state.close();
        }
        std::mem::take(&mut state.waiting)
    }

    async fn run(self: Arc<Self>, way_back: Option<WayBack>) {
        let failure = loop {
            let outbox = Arc::clone(&self.lock().outbox);
            let cause = tokio::select! {
                biased;
                Err(cause) = self.receive_replies(outbox.socket()) => cause,
                cause = outbox.run() => cause,
            };
            let loss = error!(Unavailable, "lost {}: {cause}", self.name);
            let Some(way_back) = &way_back else { break loss };
            if let Err(refusal) = self.reattach(way_back, loss).await {
                break refusal;
            }
        };
        self.fail(failure);
    }

    /// Keeps trying for as long as that may help. The old socket stays open meanwhile, in case the controller is only
    /// paused: to close it would say that this process has died.
    async fn reattach(&self, way_back: &WayBack, mut cause: Error) -> Result<()> {
        let (started, mut driving) = (Instant::now(), runtime::keep_driving());
        while cause.is_outage() || cause.kind() == ErrorKind::StoreFull {
            self.with_backlog(|backlog| backlog.note_outage(cause))?;
            driving.take_if(|_| started.elapsed() > RESTART_TIME_MAX);
            tokio::time::sleep((started.elapsed() / 4).clamp(REDIAL_PAUSE_MIN, REDIAL_PAUSE_MAX)).await;
            let attaching = async {
                let socket = way_back.dial(&self.name).await?;
                let attached = attach(&socket, self.with_backlog(Backlog::attach)?).await;
                let is_known = attached.map_err(|error| error.context(&self.name))?.is_known;
                self.resume(socket, is_known)
            };
            let Err(failure) = attaching.await else { return Ok(()) };
            cause = failure;
        }
        Err(cause)
    }

    fn with_backlog<T>(&self, change: impl FnOnce(&mut Backlog) -> T) -> Result<T> {
        let state = &mut *self.lock();
        state.failure.clone().map_or_else(|| Ok(change(state.backlog.as_mut().expect("it is a session"))), Err)
    }

    fn resume(&self, socket: Socket, is_known: bool) -> Result<()> {
        let mut state = self.lock();
        let State { outbox, backlog, waiting, failure, .. } = &mut *state;
        failure.clone().map_or(Ok(()), Err)?;
        let backlog = backlog.as_mut().expect("it is a session");
        let mut refuse = |id, error: Error| {
            if let Some(sender) = waiting.remove(&id) {
                _ = sender.send(error.into());
            }
        };
        for id in Vec::from_iter(backlog.doubtful().filter(|_| !is_known)) {
            backlog.remove(id);
            let doubt = error!(Unavailable, "{} no longer knows whether the request has taken effect", self.name);
            refuse(id, doubt.lasting());
        }
        std::mem::replace(outbox, Arc::new(Outbox::new(socket, REQUEST_BYTES_MAX))).socket().close();
        for (id, request) in backlog.resume() {
            let id = id.unwrap_or(UNTRACKED);
            outbox.queue(id, &request).unwrap_or_else(|too_long| refuse(id, too_long));
        }
        flush(state, false);
        Ok(())
    }

    async fn receive_replies(&self, socket: &Socket) -> Result<()> {
        let (mut inbox, mut ticks) = (Inbox::new(REPLY_BYTES_MAX), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut wait = Silence::default();
        loop {
            while let Some((id, reply)) = inbox.pop::<Reply>()? {
                let state = &mut *self.lock();
                state.backlog.iter_mut().for_each(|backlog| backlog.note_reply(id));
                if let Some(sender) = state.waiting.remove(&id) {
                    _ = sender.send(reply);
                }
            }
            tokio::select! {
                biased;
                filled = inbox.fill(socket) => wait = filled.map(|()| Silence::default())?,
                _ = ticks.tick() => self.probe(&mut wait, socket)?,
            }
        }
    }

    /// Tells a server with nothing to say yet from one that has stopped.
    fn probe(&self, wait: &mut Silence, socket: &Socket) -> Result<()> {
        let mut state = self.lock();
        if state.waiting.is_empty() {
            *wait = Silence::default();
            return Ok(());
        }
        match wait.tick(socket) {
            2 => {
                state.queue_untracked(Ping {}.into());
                flush(state, false);
            }
            ticks if ticks > SILENT_TICKS_MAX => return Err(silence().into()),
            _ => {}
        }
        Ok(())
    }
}

/// A request whose reply has not come.
struct Unanswered<'a> {
    shared: &'a Shared,
    id: u64,
    reply: oneshot::Receiver<Reply>,
}

impl Unanswered<'_> {
    async fn answer(mut self) -> Result<Reply> {
        let failure = || self.shared.lock().failure.clone();
        let lost = || error!(Unavailable, "lost {}", self.shared.name);
        (&mut self.reply).await.map_err(|_| failure().unwrap_or_else(lost))
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let state = &mut *self.shared.lock();
        state.waiting.remove(&self.id);
        state.backlog.iter_mut().for_each(|backlog| backlog.remove(self.id));
    }
}

/// A lease, reservation or pin, which is released on drop.
pub struct Hold {
    pub connection: Arc<Connection>,
    pub request: u64,
    /// Of a lease: its release counts as an attempt that failed.
    pub has_failed: bool,
    /// Of a lease: its release acknowledges it. Unlike a request, a release outlasts its call and any outage.
    pub is_done: bool,
}

impl Hold {
    /// For when the server has ended it in another way.
    pub fn forget(mut self) {
        self.request = UNTRACKED;
    }

    /// For a release that nobody waits for. It goes with the next request, which saves waking the server for it.
    pub fn release_later(self) {
        self.connection.shared.lock().queue_untracked(self.release_of(Vec::new()).into());
        self.forget();
    }

    /// Of a lease, if there are `rows`.
    pub fn release_of(&self, rows: Vec<RowId>) -> Release {
        Release { request: self.request, has_failed: self.has_failed, rows, is_done: self.is_done }
    }

    /// Of a reservation.
    pub fn note_filled(&self) {
        self.connection.tell(Filled { request: self.request });
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.request != UNTRACKED {
            self.connection.tell(self.release_of(Vec::new()));
        }
    }
}
