use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use headrace_memory::fork::PerProcess;
use headrace_net::Dialer;
use headrace_protocol::messages::{CheckResumed, Query};
use headrace_protocol::{Error, Result, ensure, error};

use crate::link::{LastRetrier, Reopening, Session};
use crate::runtime::Call;
use crate::trace::{self, Recorder, Span, Traced};

/// How long a change waits for room, unless the caller says otherwise.
pub const PUT_TIMEOUT: Duration = Duration::from_secs(30);

/// What a [`Client`](crate::api::Client) makes its calls through.
#[derive(Clone)]
pub struct WireClient(Arc<Inner>);

struct Inner {
    address: String,
    dialer: Dialer,
    session: PerProcess<Reopening<Arc<Session>>>,
    last_retrier: PerProcess<LastRetrier>,
    /// The incarnation of the controller whose state the caller has been working on.
    known_run: AtomicU64,
    is_closed: AtomicBool,
    recorder: Option<Recorder>,
}

fn closed() -> Error {
    error!(Unavailable, "the client is closed")
}

impl WireClient {
    /// Asks the controller something that involves no cell bytes.
    pub fn ask<Q: Query<Answer: Send> + 'static>(&self, query: Q) -> Call<Q::Answer> {
        let request = query.into();
        self.call(|client| async move {
            let (session, span) = client.begin(Traced::Plain(&request)).await?;
            trace::end(span, session.ask_with_room::<Q>(&request, PUT_TIMEOUT).await, |_, _| {})
        })
    }

    /// As [`ask`](Self::ask), for a request that may be kept waiting. Cancelling the call withdraws it.
    pub fn await_answer<Q: Query<Answer: Send> + 'static>(&self, query: Q) -> Call<Q::Answer> {
        let request = query.into();
        self.call(|client| async move {
            let (session, span) = client.begin(Traced::Plain(&request)).await?;
            let (answer, place) = trace::end(span, session.controller.hold_borrowed::<Q>(&request).await, |_, _| {})?;
            place.forget();
            Ok(answer)
        })
    }

    /// As [`ask`](Self::ask), for those who watch a deployment, and go on through its restarts.
    pub fn inspect<Q: Query<Answer: Send> + Send + 'static>(&self, query: Q) -> Call<Q::Answer> {
        self.call(|client| async move { client.any_session().await?.controller.ask(query).await })
    }

    pub(crate) async fn connect(address: String, dialer: Dialer, recorder: Option<Recorder>) -> Result<Self> {
        let (session, last_retrier) = (PerProcess::new(), PerProcess::new());
        let (known_run, is_closed) = Default::default();
        let client = Self(Arc::new(Inner { address, dialer, session, last_retrier, known_run, is_closed, recorder }));
        client.0.known_run.store(client.any_session().await?.incarnation, SeqCst);
        Ok(client)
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
    pub(super) async fn begin(&self, request: Traced<'_>) -> Result<(Arc<Session>, Option<Span<'_>>)> {
        let session = self.session().await?;
        let span = self.0.recorder.as_ref().and_then(|recorder| recorder.begin(session.incarnation, request));
        Ok((session, span))
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>> {
        let session = self.any_session().await?;
        if session.incarnation != self.0.known_run.load(SeqCst) {
            ensure!(
                session.controller.ask(CheckResumed {}).await?.has_loaded_checkpoint,
                Unavailable,
                "{} has restarted, and lost all that was stored; load a checkpoint, or connect anew to start empty",
                session.controller.name()
            );
            self.0.known_run.store(session.incarnation, SeqCst);
        }
        Ok(session)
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
