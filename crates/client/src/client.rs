use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use headrace_memory::fork::PerProcess;
use headrace_net::{Dialer, Token};
use headrace_protocol::messages::CheckResumed;
use headrace_protocol::{Error, Result, ensure, error};
use tokio::sync::OnceCell;

use crate::session::{LastRetrier, Session};
use crate::trace::Recorder;
use crate::{Call, Partition, raw};

/// How to connect.
#[derive(Clone, Default)]
pub struct Options {
    token: Option<String>,
    tcp_only: bool,
    is_unrecorded: bool,
}

impl Options {
    /// The secret for TCP connections. The default is `HEADRACE_TOKEN`, or else the user's token file.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Uses TCP even where shared memory would work, as `HEADRACE_TRANSPORT=tcp` does.
    pub fn tcp_only(self, tcp_only: bool) -> Self {
        Self { tcp_only, ..self }
    }

    /// Ignores `HEADRACE_TRACE`, so that a replay does not add to the trace that it plays.
    #[doc(hidden)]
    pub fn unrecorded(self) -> Self {
        Self { is_unrecorded: true, ..self }
    }
}

/// A connection to a deployment. Clones share it, and any thread can use it.
///
/// If the connection breaks, the calls in flight fail and the next call connects again. So does the first call in a
/// forked child. If the controller has restarted meanwhile, calls fail until some client loads a checkpoint.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    address: String,
    dialer: Dialer,
    /// Calls that find no session share one attempt to open it, and its failure.
    session: PerProcess<Mutex<Arc<Attempt>>>,
    last_retrier: PerProcess<LastRetrier>,
    /// The incarnation of the controller whose state the caller has been working on.
    known_run: AtomicU64,
    is_closed: AtomicBool,
    recorder: Option<Recorder>,
}

type Attempt = OnceCell<Result<Arc<Session>>>;

fn closed() -> Error {
    error!(Unavailable, "the client is closed")
}

impl Client {
    /// Connects to the controller at `host:port`.
    pub fn connect(address: &str) -> Call<Self> {
        Self::connect_with(address, Options::default())
    }

    /// As [`connect`](Self::connect), with options.
    pub fn connect_with(address: &str, options: Options) -> Call<Self> {
        let address = address.to_owned();
        Call::new(async move {
            let dialer = Dialer::new(options.token.as_deref().map(Token::new).transpose()?, options.tcp_only)?;
            let recorder = Recorder::from_environment().filter(|_| !options.is_unrecorded);
            let inner = Inner {
                address,
                dialer,
                session: PerProcess::new(),
                last_retrier: PerProcess::new(),
                known_run: 0.into(),
                is_closed: false.into(),
                recorder,
            };
            let client = Self(Arc::new(inner));
            client.0.known_run.store(client.any_session().await?.incarnation, SeqCst);
            Ok(client)
        })
    }

    /// A handle on a partition, which comes into being with its first row.
    pub fn partition(&self, name: &str) -> Partition {
        Partition::new(self.clone(), name)
    }

    /// Writes all partitions, as they are at one moment, to one file. Writers and consumers may go on meanwhile.
    ///
    /// The file appears whole or not at all. Rows that are taken but not acknowledged are saved as not yet taken.
    pub fn save_checkpoint(&self, path: impl Into<PathBuf>) -> Call<()> {
        raw::save_checkpoint(self, path.into(), true, Vec::new())
    }

    /// Replaces all partitions with those of a checkpoint. If that fails, nothing has changed.
    pub fn load_checkpoint(&self, path: impl Into<PathBuf>) -> Call<()> {
        raw::load_checkpoint(self, path.into())
    }

    /// Fails the calls in flight and all later ones, on every clone. Unacknowledged batches are offered again.
    pub fn close(&self) {
        self.0.recorder.iter().for_each(Recorder::flush);
        self.0.is_closed.store(true, SeqCst);
        let attempt = std::mem::take(&mut *self.0.session.get().lock().unwrap());
        attempt.get().into_iter().flatten().for_each(|session| session.fail(&closed()));
    }

    /// Runs `work` with a live session.
    pub(crate) fn call<T, F>(&self, work: impl FnOnce(Arc<Session>) -> F + Send + 'static) -> Call<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let client = self.clone();
        Call::new(async move { work(client.session().await?).await })
    }

    /// As [`call`](Self::call), even if the controller has restarted and lost its state.
    pub(crate) fn call_any_run<T, F>(&self, work: impl FnOnce(Arc<Session>) -> F + Send + 'static) -> Call<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let client = self.clone();
        Call::new(async move { work(client.any_session().await?).await })
    }

    /// As [`call`](Self::call), for a request that belongs in a trace.
    pub(crate) fn recorded_call<R, T, F>(
        &self,
        mut request: R,
        work: impl FnOnce(Arc<Session>, R) -> F + Send + 'static,
    ) -> Call<T>
    where
        R: Send + 'static,
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let client = self.clone();
        Call::new(async move {
            let session = client.session().await?;
            let span = client.0.recorder.as_ref().and_then(|it| it.begin(session.incarnation, &mut request));
            let mut outcome = work(session, request).await;
            if let Some(span) = span {
                span.end(&mut outcome);
            }
            outcome
        })
    }

    async fn session(&self) -> Result<Arc<Session>> {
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

    async fn any_session(&self) -> Result<Arc<Session>> {
        let Inner { address, dialer, session, last_retrier, is_closed, .. } = &*self.0;
        let attempt = {
            let mut slot = session.get().lock().unwrap();
            match slot.get() {
                _ if is_closed.load(SeqCst) => return Err(closed()),
                Some(Ok(session)) if !session.controller.has_failed() => return Ok(Arc::clone(session)),
                Some(_) => *slot = Arc::default(),
                None => {}
            }
            Arc::clone(&slot)
        };
        let opened = attempt.get_or_init(|| Session::open(dialer, address, last_retrier.get())).await;
        if is_closed.load(SeqCst) { Err(closed()) } else { opened.clone() }
    }
}
