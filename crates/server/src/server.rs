//! Starting and stopping.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use futures_util::future::OptionFuture;
use headrace_memory::fork::Uninherited;
use headrace_net::{Dialer, Listener, Token, random, resolve};
use headrace_protocol::messages::Contact;
use headrace_protocol::{Error, Result, error};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;

use crate::accept::Services;
use crate::introduction::Introductions;
use crate::janitor::Janitor;
use crate::ledger_thread::LedgerThread;
use crate::link::{self, Link};
use crate::unit::Unit;
use crate::{Config, Role};

/// A running server. It stops when dropped, but not in a forked child: there it is still the parent's.
pub struct Server {
    address: SocketAddr,
    control: Uninherited<Control>,
}

struct Control {
    stop: watch::Sender<bool>,
    failure: watch::Receiver<Option<Error>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Server {
    /// Returns once clients can connect. It raises the process's soft limit on descriptors to the hard one, since each
    /// client takes a few and the usual limit is 1024.
    pub fn start(config: Config) -> Result<Self> {
        let descriptors = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
        let (stop, (failed, failure)) = (watch::Sender::new(false), watch::channel(None));
        let (started, start) = mpsc::channel();
        let stopping = stop.subscribe();
        let thread = thread::Builder::new().name("headrace-server".into()).spawn(move || {
            if let Err(error) = run(&config, |address| _ = started.send(Ok(address)), stopping) {
                failed.send_replace(Some(error.clone()));
                _ = started.send(Err(error));
            }
        })?;
        let control = Uninherited::new(Control { stop, failure, thread: Mutex::new(Some(thread)) });
        let address = start.recv().map_err(|_| crashed())??;
        Ok(Self { address, control })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, and drops all that is stored.
    pub fn stop(&self) {
        self.control.get().into_iter().for_each(Control::stop);
    }

    /// Waits until the server fails, as a unit does that loses its controller.
    pub async fn failure(&self) -> Error {
        let Some(control) = self.control.get() else { return pending().await };
        let failure = control.failure.clone().wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        failure.unwrap_or_else(|| error!(Unavailable, "the server has stopped"))
    }
}

impl Control {
    fn stop(&self) {
        self.stop.send_replace(true);
        // The lock is held so that a second caller waits too.
        self.thread.lock().unwrap().take().into_iter().for_each(|thread| _ = thread.join());
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.stop();
    }
}

fn crashed() -> Error {
    error!(Unavailable, "the server stopped on an internal error")
}

/// The body of the server's thread, which admits connections and serves the unit's requests.
fn run(config: &Config, started: impl FnOnce(SocketAddr), mut stop: watch::Receiver<bool>) -> Result<()> {
    // Held here because a runtime cannot be dropped from within another.
    let bulk_runtime = Arc::default();
    let has_controller = matches!(config.role, Role::AllInOne | Role::Controller);
    let (ledger, _ledger_runtime) = has_controller.then(LedgerThread::start).transpose()?.unzip();
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let Parts { address, listeners: [tcp, local], services, link, janitor: _janitor } =
            Parts::start(config, ledger, Arc::clone(&bulk_runtime)).await?;
        started(address);
        tokio::select! {
            _ = stop.wait_for(|&stop| stop) => Ok(()),
            broken = tokio::spawn(link) => Err(broken.unwrap_or_else(|_| crashed())),
            Some(()) = OptionFuture::from(services.ledger.as_ref().map(LedgerThread::watch_over)) => Err(crashed()),
            () = services.accept_from(&tcp) => Err(crashed()),
            () = services.accept_from(&local) => Err(crashed()),
        }
    })
}

struct Parts {
    address: SocketAddr,
    listeners: [Listener; 2],
    services: Arc<Services>,
    link: Link,
    janitor: Option<Janitor>,
}

impl Parts {
    async fn start(
        config: &Config,
        ledger: Option<LedgerThread>,
        bulk_runtime: Arc<Mutex<Option<Runtime>>>,
    ) -> Result<Self> {
        let token = config.token.as_deref().map_or_else(Token::find_or_generate, Token::new)?;
        let incarnation = u64::from_ne_bytes(random());
        let (tcp, address) = listen(&config.listen).await?;
        let listeners = [tcp, Listener::local(incarnation)?];

        let (reports, reported) = unbounded_channel();
        let new_unit = || {
            let capacity = config.budget()?;
            Ok::<_, Error>((
                Unit::new(capacity, reports)?,
                Contact { address: address.to_string(), incarnation, capacity },
            ))
        };
        let mut introductions = None;
        let (unit, link): (_, Link) = match (&config.role, &ledger) {
            (Role::AllInOne, Some(ledger)) => {
                let (unit, contact) = new_unit()?;
                let link = link::join_in_process(Arc::clone(&ledger.controller), Arc::clone(&unit), contact, reported);
                (Some(unit), Box::pin(ledger.run(link)))
            }
            (Role::Unit { controller }, _) => {
                let (dialer, (unit, contact)) = (Dialer::new(Some(token.clone()), false)?, new_unit()?);
                let link = link::join(&dialer, controller, contact).await?.into_link(Arc::clone(&unit), reported);
                (Some(unit), link)
            }
            (Role::UnattachedUnit, _) => {
                let (unit, contact) = new_unit()?;
                let (awaited, link) = Introductions::new(Arc::clone(&unit), contact, reported);
                introductions = Some(awaited);
                (Some(unit), link)
            }
            (Role::AllInOne | Role::Controller, _) => (None, Box::pin(pending())),
        };
        let janitor = unit.as_ref().map(|unit| Janitor::start(unit, config.keep_warm)).transpose()?;
        let (tokens, last_connection) = (Mutex::new(vec![token]), 0.into());
        let services = Services { ledger, unit, introductions, tokens, incarnation, last_connection, bulk_runtime };
        Ok(Self { address, listeners, services: Arc::new(services), link, janitor })
    }
}

async fn listen(address: &str) -> Result<(Listener, SocketAddr)> {
    let mut result = Err(std::io::Error::other("the name has no address"));
    for candidate in resolve(address).await? {
        result = result.or_else(|_| Listener::tcp(candidate));
    }
    result.map_err(|cause| error!(Unavailable, "cannot listen on {address:?}: {cause}"))
}
