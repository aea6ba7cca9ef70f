//! One connection to a server, which carries any number of requests at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use headrace_memory::Arena;
use headrace_net::{Inbox, Outbox, SILENT_TICKS_MAX, Socket, TICK, silence};
use headrace_protocol::limits::{REPLY_BYTES_MAX, REQUEST_BYTES_MAX};
use headrace_protocol::messages::{Filled, Ping, Query, Release, Reply, Request, RequestBody};
use headrace_protocol::{Error, ErrorKind, Result, error};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::MissedTickBehavior;

use super::retry::{Change, Retrier};

/// The id of requests whose reply, if any, nobody waits for.
const UNTRACKED: u64 = 0;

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
    outbox: Outbox,
    state: Mutex<State>,
    closes_on_failure: bool,
}

#[derive(Default)]
struct State {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    failure: Option<Error>,
    /// Let go of on failure, so that a dead unit's memory is not kept alive by an idle client.
    arena: Option<Arc<Arena>>,
}

impl Connection {
    /// `arena` is for a unit that shares its memory.
    pub fn open(socket: Socket, name: String, arena: Option<Arc<Arena>>, retrier: Option<Arc<Retrier>>) -> Arc<Self> {
        let outbox = Outbox::new(socket, REQUEST_BYTES_MAX);
        let (closes_on_failure, state) = (arena.is_none(), Mutex::new(State { arena, ..State::default() }));
        let shared = Arc::new(Shared { name, outbox, state, closes_on_failure });
        let task = tokio::spawn(Arc::clone(&shared).run()).abort_handle();
        Arc::new(Self { shared, task, retrier })
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }

    pub fn arena(&self) -> Result<Option<Arc<Arena>>> {
        let state = self.shared.state.lock().unwrap();
        state.failure.clone().map_or_else(|| Ok(state.arena.clone()), Err)
    }

    pub fn has_failed(&self) -> bool {
        let state = self.shared.state.lock().unwrap();
        // While nothing is awaited, nobody may have been reading.
        state.failure.is_some() || (state.waiting.is_empty() && self.shared.outbox.socket().has_peer_closed())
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
        _ = self.shared.post(UNTRACKED, &request.into());
        // A unit that was given up on may wake, and has to find its space released. No task is left to send that.
        if self.shared.state.lock().unwrap().failure.is_some() {
            self.shared.outbox.flush_now();
        }
    }

    /// For a request that makes the server keep something. It is let go of if this fails or is cancelled.
    pub async fn hold<Q: Query>(self: &Arc<Self>, query: Q) -> Result<(Q::Answer, Hold)> {
        self.hold_borrowed::<Q>(&query.into()).await
    }

    pub async fn hold_borrowed<Q: Query>(self: &Arc<Self>, request: &Request) -> Result<(Q::Answer, Hold)> {
        let mut hold = Hold { connection: Arc::clone(self), request: UNTRACKED, has_failed: false };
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
        retrier.take_heard().into_iter().try_for_each(|it| self.shared.outbox.queue(UNTRACKED, &Request::from(it)))?;
        let sent = self.shared.send(request)?;
        change.request = sent.id;
        note_id(sent.id);
        match sent.answer().await {
            Ok(reply) => Ok(reply),
            Err(loss) => match retry(&change, request).await.map(|reply| (reply.failure(), reply)) {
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
        self.shared.outbox.socket().close();
    }
}

impl Shared {
    fn send(&self, request: &Request) -> Result<Unanswered<'_>> {
        let (sender, reply) = oneshot::channel();
        let id = {
            let state = &mut *self.state.lock().unwrap();
            state.failure.clone().map_or(Ok(()), Err)?;
            state.last_id += 1;
            state.waiting.insert(state.last_id, sender);
            state.last_id
        };
        let sent = Unanswered { shared: self, id, reply };
        self.post(id, request)?;
        Ok(sent)
    }

    fn post(&self, id: u64, request: &Request) -> Result<()> {
        self.outbox.queue(id, request)?;
        // Asynchronous calls come in crowds, and share a system call. A blocking one should not wait.
        if tokio::task::try_id().is_some() {
            self.outbox.flush_soon()
        } else {
            self.outbox.flush_now()
        }
        Ok(())
    }

    /// Returns the requests that were waiting. Those that are dropped count as lost, and may be retried.
    fn fail(&self, error: Error) -> HashMap<u64, oneshot::Sender<Reply>> {
        let state = &mut *self.state.lock().unwrap();
        state.arena = None;
        state.failure.get_or_insert(error);
        if self.closes_on_failure {
            self.outbox.socket().close();
        }
        std::mem::take(&mut state.waiting)
    }

    async fn run(self: Arc<Self>) {
        let cause = tokio::select! {
            biased;
            Err(cause) = self.receive_replies() => cause,
            cause = self.outbox.run() => cause,
        };
        self.fail(error!(Unavailable, "lost {}: {cause}", self.name));
    }

    async fn receive_replies(&self) -> Result<()> {
        let (mut inbox, mut ticks) = (Inbox::new(REPLY_BYTES_MAX), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent_ticks = 0;
        loop {
            while let Some((id, reply)) = inbox.pop::<Reply>()? {
                let sender = self.state.lock().unwrap().waiting.remove(&id);
                sender.into_iter().zip([reply]).for_each(|(sender, reply)| _ = sender.send(reply));
            }
            silent_ticks = tokio::select! {
                biased;
                filled = inbox.fill(self.outbox.socket()) => filled.map(|()| 0)?,
                _ = ticks.tick() => self.probe(silent_ticks)?,
            };
        }
    }

    /// Tells a server with nothing to say yet from one that has stopped. Returns the new count of silent ticks.
    fn probe(&self, silent_ticks: u32) -> Result<u32> {
        if self.state.lock().unwrap().waiting.is_empty() {
            return Ok(0);
        }
        match silent_ticks {
            1 => self.post(UNTRACKED, &Ping {}.into())?,
            SILENT_TICKS_MAX.. => return Err(silence().into()),
            _ => {}
        }
        Ok(silent_ticks + 1)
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
        let failure = || self.shared.state.lock().unwrap().failure.clone();
        let lost = || error!(Unavailable, "lost {}", self.shared.name);
        (&mut self.reply).await.map_err(|_| failure().unwrap_or_else(lost))
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.shared.state.lock().unwrap().waiting.remove(&self.id);
    }
}

/// A lease, reservation or pin, which is released on drop.
pub struct Hold {
    pub connection: Arc<Connection>,
    pub request: u64,
    /// Of a lease: its release counts as an attempt that failed.
    pub has_failed: bool,
}

impl Hold {
    /// For when the server has ended it in another way.
    pub fn forget(mut self) {
        self.request = UNTRACKED;
    }

    /// For a release that nobody waits for. It goes with the next request, which saves waking the server for it.
    pub fn release_later(self) {
        let release = Release { request: self.request, has_failed: self.has_failed };
        _ = self.connection.shared.outbox.queue(UNTRACKED, &Request::from(release));
        self.forget();
    }

    /// Of a reservation.
    pub fn note_filled(&self) {
        self.connection.tell(Filled { request: self.request });
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.request != UNTRACKED {
            self.connection.tell(Release { request: self.request, has_failed: self.has_failed });
        }
    }
}
