use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use headrace_memory::fork::PerProcess;
use headrace_net::Dialer;
use headrace_protocol::messages::{
    Changes, CheckResumed, ClearUntethered, Follow, Query, Reply, Request, RequestBody, RowList, Rows, Version, Watch,
};
use headrace_protocol::{Error, ErrorKind, Result, error};
use headrace_trace::Record;

use crate::link::{Attempts, LastRetrier, Patience, Reopening, Session, has_restarted};
use crate::runtime::Call;
use crate::trace::{self, Recorder, Span, Traced};

/// How long a change waits for room, unless the caller says otherwise.
pub const PUT_TIMEOUT: Duration = Duration::from_secs(30);

/// Those who watch a deployment want to know that it is down.
pub(super) const WATCHER_PATIENCE: Duration = Duration::from_millis(50);

/// What a [`Client`](crate::api::Client) makes its calls through.
#[derive(Clone)]
pub struct WireClient(Arc<Inner>);

struct Inner {
    address: String,
    dialer: Dialer,
    session: PerProcess<Reopening<Arc<Session>>>,
    last_retrier: PerProcess<LastRetrier>,
    /// The incarnation of the controller whose state the caller has been working on. 0 before its first call.
    known_run: AtomicU64,
    /// That controller has a data folder.
    is_durable: AtomicBool,
    is_closed: AtomicBool,
    recorder: Option<Recorder>,
}

fn closed() -> Error {
    error!(Unavailable, "the client is closed").lasting()
}

/// Of a request that is kept waiting, with its answer for when nothing has happened in time.
fn patience_of(request: &Request) -> (Patience, Option<Reply>) {
    match &request.body {
        Some(RequestBody::Follow(Follow { cursor: Some(cursor), timeout_ms, .. })) => {
            (Patience::for_news(*timeout_ms), Some(Changes { cursor: cursor.clone(), ..Changes::default() }.into()))
        }
        Some(RequestBody::Watch(Watch { seen: Some(number), timeout_ms, .. })) => {
            (Patience::for_news(*timeout_ms), Some(Version { number: *number }.into()))
        }
        // A sampler's host has nothing better to do.
        Some(RequestBody::Consult(_)) => (Patience::of(Some(Duration::MAX)), None),
        _ => (Patience::FULL, None),
    }
}

impl WireClient {
    /// Asks the controller something that involves no cell bytes.
    pub fn ask<Q: Query<Answer: Send> + 'static>(&self, query: Q) -> Call<Q::Answer> {
        self.ask_and_record(query, |_, _| {})
    }

    /// Only the answer tells a trace which rows have gone.
    pub fn clear_untethered(&self, stale: Rows) -> Call<RowList> {
        self.ask_and_record(ClearUntethered { stale }, |record, cleared| record.ids.clone_from(&cleared.ids))
    }

    fn ask_and_record<Q: Query<Answer: Send> + 'static>(
        &self,
        query: Q,
        add_answer: fn(&mut Record, &Q::Answer),
    ) -> Call<Q::Answer> {
        let request = query.into();
        self.call(|client| async move {
            let (session, span) = client.begin(Traced::Plain(&request), Patience::FULL).await?;
            let asking = session.outwait(Patience::FULL, session.ask_with_room::<Q>(&request, PUT_TIMEOUT));
            trace::end(span, asking.await, add_answer)
        })
    }

    /// As [`ask`](Self::ask), for a request that may be kept waiting. Cancelling the call withdraws it.
    pub fn await_answer<Q: Query<Answer: Send> + 'static>(&self, query: Q) -> Call<Q::Answer> {
        let request = query.into();
        self.call(|client| async move {
            let (patience, no_news) = patience_of(&request);
            let or_no_news = |failure: Error| {
                no_news.filter(|_| failure.kind() == ErrorKind::Deadline).map_or(Err(failure), Reply::into_result)
            };
            let (session, span) = match client.begin(Traced::Plain(&request), patience).await {
                Ok(begun) => begun,
                Err(failure) => return or_no_news(failure),
            };
            let waiting = async {
                let (answer, place) = session.controller.hold_borrowed::<Q>(&request).await?;
                place.forget();
                Ok(answer)
            };
            trace::end(span, session.outwait(patience, waiting).await.or_else(or_no_news), |_, _| {})
        })
    }

    /// As [`ask`](Self::ask), for those who watch a deployment, and go on through its restarts.
    pub fn inspect<Q: Query<Answer: Send> + Send + 'static>(&self, query: Q) -> Call<Q::Answer> {
        self.call(|client| async move {
            let session = client.any_session().await?;
            session.outwait(Patience::of(Some(WATCHER_PATIENCE)), session.controller.ask(query)).await
        })
    }

    /// Whether the deployment has a data folder.
    pub fn is_durable(&self) -> bool {
        self.0.is_durable.load(SeqCst)
    }

    /// It connects with its first call.
    pub(crate) fn new(address: String, dialer: Dialer, recorder: Option<Recorder>) -> Self {
        let (session, last_retrier) = (PerProcess::new(), PerProcess::new());
        let (known_run, is_durable, is_closed) = Default::default();
        Self(Arc::new(Inner { address, dialer, session, last_retrier, known_run, is_durable, is_closed, recorder }))
    }

    /// Keeps trying for `wait`.
    pub(crate) async fn connect(&self, wait: Duration) -> Result<()> {
        let mut attempts = Attempts::new(!wait.is_zero(), Patience::of(Some(wait)));
        loop {
            match self.session().await {
                Err(failure) => attempts.after(failure).await?,
                Ok(_) => return Ok(()),
            }
        }
    }

    pub(crate) fn close(&self) {
        self.0.recorder.iter().for_each(|_| trace::flush());
        self.0.is_closed.store(true, SeqCst);
        self.0.session.get().take().inspect(|session| session.fail(&closed()));
    }

    pub(crate) fn call<T: Send + 'static, F>(&self, work: impl FnOnce(Self) -> F) -> Call<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        Call::new(work(self.clone()))
    }

    /// The session for a call, and its span if it is recorded.
    pub(super) async fn begin(
        &self,
        request: Traced<'_>,
        patience: Patience,
    ) -> Result<(Arc<Session>, Option<Span<'_>>)> {
        let session = self.session_within(patience).await?;
        let span = self.0.recorder.as_ref().and_then(|recorder| recorder.begin(session.incarnation, request));
        Ok((session, span))
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>> {
        self.session_within(Patience::FULL).await
    }

    pub(crate) async fn session_within(&self, patience: Patience) -> Result<Arc<Session>> {
        let session = self.awaited_session(patience).await?;
        let known_run = self.0.known_run.load(SeqCst);
        if session.incarnation != known_run {
            if known_run != 0
                && !session
                    .outwait(Patience::FULL, session.controller.ask(CheckResumed {}))
                    .await?
                    .has_loaded_checkpoint
            {
                return Err(has_restarted(session.controller.name()));
            }
            self.get_to_know(&session);
        }
        Ok(session)
    }

    fn get_to_know(&self, session: &Session) {
        self.0.known_run.store(session.incarnation, SeqCst);
        self.0.is_durable.store(session.is_durable, SeqCst);
    }

    /// As [`any_session`](Self::any_session), and waits out a restart. A forked child may have to begin during one.
    pub(crate) async fn awaited_session(&self, patience: Patience) -> Result<Arc<Session>> {
        let mut attempts = Attempts::new(self.is_durable(), patience);
        loop {
            match self.any_session().await {
                Err(failure) => attempts.after(failure).await?,
                session => return session,
            }
        }
    }

    pub(crate) fn current_session(&self) -> Option<Arc<Session>> {
        self.0.session.get().current()
    }

    /// Even if the controller has restarted and lost its state.
    pub(crate) async fn any_session(&self) -> Result<Arc<Session>> {
        let Inner { address, dialer, session, last_retrier, is_closed, .. } = &*self.0;
        if !is_closed.load(SeqCst) {
            let open = || Session::open(dialer, address, last_retrier.get());
            let opened = session.get().get(|session| session.controller.has_failed(), open).await;
            if !is_closed.load(SeqCst) {
                return opened;
            }
            // The close may have come before there was this session to end.
            self.close();
        }
        Err(closed())
    }
}
