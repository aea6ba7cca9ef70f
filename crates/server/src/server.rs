//! Starting and stopping.

use std::future::pending;
use std::net::{IpAddr, SocketAddr};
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
use crate::late_join::LateJoin;
use crate::ledger_thread::LedgerThread;
use crate::link::{self, Joining, Link};
use crate::page_warmer::PageWarmer;
use crate::spill::Workers;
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
            if let Err(error) = keep_running(config, |address| _ = started.send(Ok(address)), stopping) {
                failed.send_replace(Some(error.clone()));
                _ = started.send(Err(error));
            }
        })?;
        let control = Uninherited::new(Control { stop, failure, thread: Mutex::new(Some(thread)) });
        let address = start.recv().map_err(|_| crashed())??;
        Ok(Self { address, control })
    }

    /// The address that was bound, or the advertised one.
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

/// The body of the server's thread. A unit whose cells are of no use to its controller starts again, empty.
fn keep_running(mut config: Config, started: impl Fn(SocketAddr), stop: watch::Receiver<bool>) -> Result<()> {
    loop {
        let mut bound = None;
        let on_start = |at, advertised| {
            bound = Some(at);
            started(advertised);
        };
        match (run(&config, on_start, stop.clone()), bound) {
            (Err(cause), Some(bound)) if link::is_forgotten(&cause) => {
                tracing::warn!("{cause}; starting again, empty");
                (config.listen, config.patience) = (bound.to_string(), Some(config.patience_once_joined()));
            }
            (outcome, _) => return outcome,
        }
    }
}

/// Admits connections and serves the unit's requests.
fn run(config: &Config, started: impl FnOnce(SocketAddr, SocketAddr), mut stop: watch::Receiver<bool>) -> Result<()> {
    // Held here because a runtime cannot be dropped from within another.
    let bulk_runtime = Arc::default();
    let has_controller = matches!(config.role, Role::AllInOne | Role::Controller);
    let (ledger, _ledger_runtime) =
        has_controller.then(|| LedgerThread::start(config.allowance()?)).transpose()?.unzip();
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let parts = tokio::select! {
        _ = stop.wait_for(|&stop| stop) => return Ok(()),
        parts = Parts::start(config, ledger, Arc::clone(&bulk_runtime)) => parts?,
        };
        let (services, [tcp, local]) = (&parts.services, &parts.listeners);
        started(parts.bound, parts.address);
        tokio::select! {
            _ = stop.wait_for(|&stop| stop) => Ok(()),
            broken = tokio::spawn(parts.link) => Err(broken.unwrap_or_else(|_| crashed())),
            Some(()) = OptionFuture::from(services.ledger.as_ref().map(LedgerThread::watch_over)) => Err(crashed()),
            () = services.accept_from(tcp) => Err(crashed()),
            () = services.accept_from(local) => Err(crashed()),
        }
    })
}

/// They stop in this order.
struct Parts {
    _workers: Option<Workers>,
    _page_warmer: Option<PageWarmer>,
    link: Link,
    services: Arc<Services>,
    listeners: [Listener; 2],
    bound: SocketAddr,
    address: SocketAddr,
}

impl Parts {
    async fn start(
        config: &Config,
        ledger: Option<LedgerThread>,
        bulk_runtime: Arc<Mutex<Option<Runtime>>>,
    ) -> Result<Self> {
        let token = config.token.as_deref().map_or_else(Token::find_or_generate, Token::new)?;
        let incarnation = u64::from_ne_bytes(random());
        let (tcp, bound) = listen(&config.listen).await?;
        let address = advertised(config.advertise.as_deref(), bound).await?;
        let listeners = [tcp, Listener::local(incarnation)?];

        let (reports, reported) = unbounded_channel();
        let (folders, disk) = config.spill.claim()?.unzip();
        let new_unit = || {
            let (capacity, disk_capacity) = (config.budget()?, disk.map_or(0, |disk| disk.budget));
            let contact = Contact { address: address.to_string(), incarnation, capacity, disk_capacity, stored: 0 };
            Unit::new(capacity, disk, reports).map(|unit| (unit, contact))
        };
        let (mut late_join, patience) = (None, config.patience_once_joined());
        let (unit, link): (_, Link) = match (&config.role, &ledger) {
            (Role::AllInOne, Some(ledger)) => {
                let (unit, contact) = new_unit()?;
                let link = link::join_in_process(Arc::clone(&ledger.controller), Arc::clone(&unit), contact, reported);
                (Some(unit), Box::pin(ledger.run(link)))
            }
            (Role::Unit { controller }, _) => {
                let (dialer, (unit, contact)) = (Dialer::new(Some(token.clone()), false)?, new_unit()?);
                let joining = Joining { dialer, controller: controller.clone(), contact, patience };
                let socket = joining.connect(false, config.patience.unwrap_or_default()).await?;
                let link = joining.into_link(socket, Arc::clone(&unit), reported);
                (Some(unit), link)
            }
            (Role::UnattachedUnit, _) => {
                let (unit, contact) = new_unit()?;
                let (awaited, link) = LateJoin::new(Arc::clone(&unit), contact, patience, reported);
                late_join = Some(awaited);
                (Some(unit), link)
            }
            (Role::AllInOne | Role::Controller, _) => (None, Box::pin(pending())),
        };
        let _page_warmer = unit.as_ref().map(|unit| PageWarmer::start(unit, config.keep_warm)).transpose()?;
        let _workers = unit.as_ref().zip(folders).map(|(unit, folders)| Workers::start(unit, folders)).transpose()?;
        let (tokens, last_connection) = (Mutex::new(vec![token]), 0.into());
        let services = Services { ledger, unit, late_join, tokens, incarnation, last_connection, bulk_runtime };
        Ok(Self { bound, address, listeners, services: Arc::new(services), link, _page_warmer, _workers })
    }
}

async fn listen(address: &str) -> Result<(Listener, SocketAddr)> {
    let mut result = Err(std::io::Error::other("the name has no address"));
    for candidate in resolve(address).await? {
        result = result.or_else(|_| Listener::tcp(candidate));
    }
    result.map_err(|cause| error!(Unavailable, "cannot listen on {address:?}: {cause}"))
}

async fn advertised(given: Option<&str>, bound: SocketAddr) -> Result<SocketAddr> {
    let Some(given) = given else { return Ok(bound) };
    if let Ok(ip) = given.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, bound.port()));
    }
    let whole = if given.contains(':') { given.to_owned() } else { format!("{given}:{}", bound.port()) };
    let candidates = resolve(&whole).await.map_err(|error| error.context("the advertised address"))?;
    let fitting = candidates.iter().find(|candidate| candidate.is_ipv4() == bound.is_ipv4()).or(candidates.first());
    fitting.copied().ok_or_else(|| error!(InvalidInput, "the advertised name {given:?} has no address"))
}
