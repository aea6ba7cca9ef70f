//! Starting and stopping.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use headrace_memory::fork::Uninherited;
use headrace_net::Dialer;
use headrace_net::host::allow_all_descriptors;
use headrace_protocol::{Error, Result, error};
use tokio::runtime::Builder;
use tokio::sync::watch;

use crate::controller::Controller;
use crate::page_warmer::PageWarmer;
use crate::parts::Parts;
use crate::platform::{ThisMachine, crashed};
use crate::presence::Presence;
use crate::unit::Unit;
use crate::{Config, Role, link};

/// A running server. It stops when dropped, but not in a forked child: there it is still the parent's.
pub struct Server {
    address: SocketAddr,
    is_told_to_join: bool,
    is_durable: bool,
    control: Uninherited<Control>,
}

struct Control {
    stop: watch::Sender<bool>,
    failure: watch::Receiver<Option<Error>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    current: Arc<Current>,
    /// There is one from the start, so that no request is missed.
    drain_requests: tokio::sync::Mutex<watch::Receiver<Duration>>,
}

/// What outlasts the starts of a unit.
#[derive(Default)]
struct Current {
    /// With its incarnation.
    unit: Mutex<(Weak<Unit>, u64)>,
    drain_requests: watch::Sender<Duration>,
    controller: Mutex<Weak<Controller>>,
}

/// A unit that has joined a controller in another process.
pub struct Membership {
    pub controller: String,
    pub dialer: Dialer,
    pub incarnation: u64,
}

impl Server {
    /// Returns once clients can connect. It raises the process's soft limit on descriptors to the hard one, since each
    /// client takes a few.
    pub fn start(config: Config) -> Result<Self> {
        allow_all_descriptors();
        let (stop, (failed, failure)) = (watch::Sender::new(false), watch::channel(None));
        let (is_told_to_join, is_durable) = (matches!(config.role, Role::Unit { .. }), config.data_dir.is_some());
        let (started, start) = mpsc::channel();
        let (stopping, current) = (stop.subscribe(), Arc::<Current>::default());
        let (shared, drain_requests) = (Arc::clone(&current), current.drain_requests.subscribe().into());
        let thread = thread::Builder::new().name("headrace-server".into()).spawn(move || {
            if let Err(error) = keep_running(config, |address| _ = started.send(Ok(address)), stopping, &shared) {
                failed.send_replace(Some(error.clone()));
                _ = started.send(Err(error));
            }
        })?;
        let control =
            Uninherited::new(Control { stop, failure, thread: Mutex::new(Some(thread)), current, drain_requests });
        let address = start.recv().map_err(|_| crashed())??;
        Ok(Self { address, is_told_to_join, is_durable, control })
    }

    /// The address that was bound, or the advertised one.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, and drops all that is not in a data folder.
    pub fn stop(&self) {
        self.control.get().into_iter().for_each(Control::stop);
    }

    /// Tells a controller that its units are about to be stopped, and then itself.
    pub fn announce_end(&self) {
        if let Some(controller) = self.control.get().and_then(|it| it.current.controller.lock().unwrap().upgrade()) {
            controller.is_ending.store(true, Relaxed);
        }
    }

    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    /// Whether it is a unit whose controller is in another process.
    pub fn is_member(&self) -> bool {
        self.is_told_to_join || self.membership().is_some()
    }

    /// `None` also while the unit starts again.
    pub fn membership(&self) -> Option<Membership> {
        let (unit, incarnation) = self.unit()?;
        Some(Membership { controller: unit.controller.get()?.clone(), dialer: unit.peers.dialer().ok()?, incarnation })
    }

    /// `None` while it has files whose cells it does not know yet.
    pub fn held_bytes(&self) -> Option<u64> {
        match self.unit() {
            Some((unit, _)) => unit.knows_its_files().then(|| unit.change(|state| state.measure()).held_bytes()),
            None => (!self.is_durable).then_some(0),
        }
    }

    fn unit(&self) -> Option<(Arc<Unit>, u64)> {
        let (unit, incarnation) = self.control.get()?.current.unit.lock().unwrap().clone();
        Some((unit.upgrade()?, incarnation))
    }

    /// Waits until the controller has asked, since the last call, for the unit to be drained. Says within what time.
    pub async fn next_drain_request(&self) -> Duration {
        let Some(control) = self.control.get() else { return pending().await };
        let mut requests = control.drain_requests.lock().await;
        requests.changed().await.expect("the control has the sender too");
        *requests.borrow_and_update()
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

/// The body of the server's thread. A unit that its controller does not know starts again as a new one.
fn keep_running(
    mut config: Config,
    started: impl Fn(SocketAddr),
    mut stop: watch::Receiver<bool>,
    current: &Current,
) -> Result<()> {
    let mut presence = None;
    loop {
        headrace_memory::keep_purging();
        let (machine, mut bound) = (Arc::new(ThisMachine::default()), None);
        let outcome = Builder::new_current_thread().enable_all().build()?.block_on(async {
            let claim = |folder: &_, address| Presence::claim(folder, address).map(|it| presence = Some(it));
            let mut parts = tokio::select! {
                biased;
                _ = stop.wait_for(|&stop| stop) => return Ok(()),
                parts = Parts::start(&config, Arc::clone(&machine) as _, claim) => parts?,
            };
            let _page_warmer = parts.unit().map(|unit| PageWarmer::start(unit, config.keep_warm)).transpose()?;
            bound = Some(parts.bound);
            *current.controller.lock().unwrap() = parts.controller().map(Arc::downgrade).unwrap_or_default();
            let address = parts.address;
            let on_ready = || {
                presence.iter().for_each(Presence::remove_stale);
                started(address);
            };
            let mut requests = parts.unit().map(|unit| {
                *current.unit.lock().unwrap() = (Arc::downgrade(unit), parts.incarnation());
                unit.drain_requests.subscribe()
            });
            let passing_on = async {
                while let Some(requests) = &mut requests
                    && requests.changed().await.is_ok()
                {
                    current.drain_requests.send_replace(*requests.borrow());
                }
                pending().await
            };
            tokio::select! {
                biased;
                _ = stop.wait_for(|&stop| stop) => {}
                failure = parts.run(on_ready) => return Err(failure),
                never = passing_on => return Err(never),
            }
            parts.hear_farewells().await;
            Ok(())
        });
        machine.wind_down();
        match (outcome, bound) {
            (Err(cause), Some(bound)) if link::is_forgotten(&cause) => {
                let state = if config.data_dir.is_some() { "from its data folder" } else { "empty" };
                tracing::warn!("{cause}; starting again, {state}");
                (config.listen, config.patience) = (bound.to_string(), Some(config.patience_once_joined()));
            }
            (outcome, _) => return outcome,
        }
    }
}
