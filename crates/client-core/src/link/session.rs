//! A client's dealings with one incarnation of the controller, or with all that share a data folder, and with its units.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::OptionFuture;
use headrace_net::{Dialed, Dialer, Token, random, within_ticks};
use headrace_protocol::messages::{
    AwaitRoom, Directory, Done, Identify, Introduce, Query, Request, Service, ShowDrain, Units,
};
use headrace_protocol::{Error, Result, UnitId, error};
use tokio::time::Instant;

use super::backlog::Backlog;
use super::connection::Connection;
use super::reattaching::{WayBack, attach};
use super::retry::Retrier;
use super::unit::{Route, Unit, whole_millis};

/// How soon puts notice that a unit has joined or left.
const DIRECTORY_AGE_MAX: Duration = Duration::from_secs(1);
/// The caller may already have waited out the silence of a host that has the controller too.
const DEPARTURE_TICKS_MAX: u32 = 3;

/// That of a client's latest session.
pub type LastRetrier = Mutex<Option<Arc<Retrier>>>;

pub struct Session {
    pub controller: Arc<Connection>,
    /// With a data folder, the deployment's.
    pub incarnation: u64,
    pub is_durable: bool,
    route: Route,
    directory: Mutex<KnownUnits>,
    /// Spreads puts over units that are equally near.
    turn: AtomicUsize,
    /// The partitions whose limits its puts have met. Later ones wait for their turn before they copy anything.
    pub limited: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct KnownUnits {
    units: BTreeMap<UnitId, Arc<Unit>>,
    are_some_awaited: bool,
    as_of: Option<Instant>,
}

impl Session {
    pub async fn open(dialer: &Dialer, address: &str, last: &LastRetrier) -> Result<Arc<Self>> {
        let earlier = last.lock().unwrap().clone();
        let name = format!("the controller at {}", address.escape_debug());
        let settling = OptionFuture::from(earlier.as_deref().map(Retrier::settle));
        let (dialed, _) = tokio::join!(dialer.dial(address, Service::Controller), settling);
        let Dialed { socket, address: reached, identity } =
            dialed.map_err(|it| it.context(format!("cannot reach {name}")))?;
        let (incarnation, is_durable) =
            (identity.deployment.unwrap_or(identity.incarnation), identity.deployment.is_some());
        // A Unix socket loses nothing.
        let retrier = socket.peer().filter(|_| !is_durable).map(|_| Retrier::new(dialer.clone(), reached, incarnation));
        let controller = match identity.deployment {
            Some(deployment) => {
                let mut backlog = Backlog::new(u64::from_ne_bytes(random()));
                attach(&socket, backlog.attach()).await.map_err(|error| error.context(&name))?;
                let way_back = WayBack { dialer: dialer.clone(), address: address.into(), deployment };
                Connection::of_session(socket, name, backlog, way_back)
            }
            None => Connection::open(socket, name, None, retrier.clone()),
        };
        if let Some(retrier) = &retrier {
            controller.ask(Identify { name: retrier.name, replaces: earlier.map(|earlier| earlier.name) }).await?;
        }
        *last.lock().unwrap() = retrier;
        let route = Route {
            dialer: dialer.clone().following(identity.encryption),
            controller: Arc::downgrade(&controller),
            address: reached,
        };
        let turn = usize::from(random::<1>()[0]).into();
        let (directory, limited) = Default::default();
        Ok(Arc::new(Self { controller, incarnation, is_durable, route, directory, turn, limited }))
    }

    /// Ends all requests with this error.
    pub fn fail(&self, error: &Error) {
        self.controller.fail(error.clone());
        std::mem::take(&mut *self.directory.lock().unwrap()).units.values().for_each(|unit| unit.fail(error));
    }

    /// If the request, a `Q`, needs room in the controller's own budget, waits up to `timeout` for that.
    pub async fn ask_with_room<Q: Query>(&self, request: &Request, timeout: Duration) -> Result<Q::Answer> {
        let started = Instant::now();
        loop {
            let outcome = self.controller.ask_borrowed::<Q>(request).await;
            let wanted = outcome.as_ref().err().and_then(Error::awaited_room);
            let Some((bytes, left)) = wanted.zip(timeout.checked_sub(started.elapsed())) else { return outcome };
            drop(outcome);
            self.controller.hold(AwaitRoom { bytes, timeout_ms: whole_millis(left) }).await?.1.forget();
        }
    }

    /// Has the unattached unit at `address`, whose token is `token`, join this controller.
    pub async fn introduce(&self, address: &str, token: Token) -> Result<()> {
        let (controller, masked_token) = (self.route.address.to_string(), token.mask(&self.route.dialer.token()?));
        let introduce = Introduce { controller, incarnation: self.incarnation, masked_token };
        let socket = Dialer::new(Some(token), false)?.dial(address, Service::Introduction).await?.socket;
        socket.exchange::<Done>(introduce).await?;
        self.directory.lock().unwrap().as_of = None;
        Ok(())
    }

    pub async fn unit(&self, id: UnitId) -> Result<Arc<Unit>> {
        if let Some(unit) = self.directory.lock().unwrap().units.get(&id) {
            return Ok(Arc::clone(unit));
        }
        let found = self.fetch_units().await?.into_iter().find(|unit| unit.id == id);
        found.ok_or_else(|| error!(Unavailable, "storage unit {id} is gone"))
    }

    pub async fn fetch_units(&self) -> Result<Vec<Arc<Unit>>> {
        let Units { contacts, are_some_awaited, .. } = self.controller.ask(Directory {}).await?;
        let known = &mut *self.directory.lock().unwrap();
        known.units.retain(|id, unit| contacts.get(id).is_some_and(|it| it.incarnation == unit.incarnation));
        for (&id, contact) in &contacts {
            match known.units.entry(id) {
                Entry::Vacant(entry) => _ = entry.insert(Unit::new(id, contact, self.route.clone())?),
                Entry::Occupied(entry) => entry.get().note_news(contact),
            }
        }
        (known.are_some_awaited, known.as_of) = (are_some_awaited, Some(Instant::now()));
        Ok(known.units.values().cloned().collect())
    }

    /// Whether the unit has stopped after a drain, so that what was resolved to it has to be resolved again.
    pub async fn has_left(&self, unit: UnitId) -> bool {
        let state = within_ticks(DEPARTURE_TICKS_MAX, self.controller.ask(ShowDrain { unit })).await;
        state.is_some_and(|state| state.is_ok_and(|it| it.outcome.is_some_and(|outcome| outcome.is_leaving)))
    }

    /// They may be a moment out of date.
    pub async fn recent_units(&self) -> Result<Vec<Arc<Unit>>> {
        if let KnownUnits { units, as_of: Some(as_of), .. } = &*self.directory.lock().unwrap()
            && as_of.elapsed() < DIRECTORY_AGE_MAX
        {
            return Ok(units.values().cloned().collect());
        }
        self.fetch_units().await
    }

    /// For bytes that the units which were just fetched could never hold. That is an outage if others are awaited.
    pub fn too_large(&self, refusal: Error) -> Error {
        match self.directory.lock().unwrap().are_some_awaited {
            true => error!(Unavailable, "some storage units are away, and the others have {refusal}"),
            false => refusal,
        }
    }

    pub fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Relaxed)
    }
}
