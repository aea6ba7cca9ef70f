//! A client's dealings with one incarnation of the controller, and with its units.

use std::collections::btree_map::{BTreeMap, Entry};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, join_all};
use headrace_net::{Dialed, Dialer, Token, random};
use headrace_protocol::limits::HANDSHAKE_BYTES_MAX;
use headrace_protocol::messages::{AwaitRoom, Directory, Done, Identify, Introduce, Query, Reply, Request, Service};
use headrace_protocol::{Error, Result, UnitId, error};

use crate::connection::Connection;
use crate::raw::UnitStatus;
use crate::retry::Retrier;
use crate::unit::{Unit, whole_millis};

/// How soon puts notice that a unit has joined or left.
const DIRECTORY_AGE_MAX: Duration = Duration::from_secs(1);
/// How long a unit may take to say what it holds, before it is reported as silent.
const MEASURING_TIME_MAX: Duration = Duration::from_secs(2);

/// That of a client's latest session.
pub type LastRetrier = Mutex<Option<Arc<Retrier>>>;

pub struct Session {
    pub controller: Arc<Connection>,
    pub incarnation: u64,
    pub address: SocketAddr,
    pub dialer: Dialer,
    directory: Mutex<Known>,
    /// Spreads puts over units that are equally near.
    turn: AtomicUsize,
}

#[derive(Default)]
struct Known {
    units: BTreeMap<UnitId, Arc<Unit>>,
    as_of: Option<Instant>,
}

impl Session {
    pub async fn open(dialer: &Dialer, address: &str, last: &LastRetrier) -> Result<Arc<Self>> {
        let earlier = last.lock().unwrap().clone();
        let name = format!("the controller at {}", address.escape_debug());
        let settling = OptionFuture::from(earlier.as_deref().map(Retrier::settle));
        let (dialed, _) = tokio::join!(dialer.dial(address, Service::Controller), settling);
        let Dialed { socket, address, incarnation } =
            dialed.map_err(|error| error.context(format!("cannot reach {name}")))?;
        // A Unix socket loses nothing.
        let retrier = socket.peer().map(|_| Retrier::new(dialer.clone(), address, incarnation));
        let controller = Connection::open(socket, name, None, retrier.clone());
        if let Some(retrier) = &retrier {
            controller.ask(Identify { name: retrier.name, replaces: earlier.map(|earlier| earlier.name) }).await?;
        }
        *last.lock().unwrap() = retrier;
        Ok(Arc::new(Self {
            controller,
            incarnation,
            address,
            dialer: dialer.clone(),
            directory: Mutex::default(),
            turn: usize::from(random::<1>()[0]).into(),
        }))
    }

    /// Ends all requests with this error.
    pub fn fail(&self, error: &Error) {
        self.controller.fail(error.clone());
        std::mem::take(&mut *self.directory.lock().unwrap()).units.values().for_each(|unit| unit.fail(error));
    }

    /// For a change that takes some of the controller's own budget. It waits for that until `timeout` after `started`.
    pub async fn ask_with_room<Q: Query>(&self, query: Q, started: Instant, timeout: Duration) -> Result<Q::Answer> {
        let request = query.into();
        loop {
            let outcome = self.controller.ask_borrowed::<Q>(&request).await;
            let wanted = outcome.as_ref().err().and_then(Error::awaited_room);
            let Some((bytes, left)) = wanted.zip(timeout.checked_sub(started.elapsed())) else { return outcome };
            drop(outcome);
            self.controller.hold(AwaitRoom { bytes, timeout_ms: whole_millis(left) }).await?.1.forget();
        }
    }

    /// Has the unattached unit at `address`, whose token is `token`, join this controller.
    pub async fn introduce(&self, address: &str, token: Token) -> Result<()> {
        let masked_token = token.mask(&self.dialer.token()?);
        let introduce = Introduce { controller: self.address.to_string(), incarnation: self.incarnation, masked_token };
        let socket = Dialer::new(Some(token), false)?.dial(address, Service::Introduction).await?.socket;
        socket.send_frame(&Request::from(introduce)).await?;
        socket.receive_frame::<Reply>(HANDSHAKE_BYTES_MAX).await?.into_result::<Done>()?;
        self.directory.lock().unwrap().as_of = None;
        Ok(())
    }

    pub async fn unit(&self, id: UnitId) -> Result<Arc<Unit>> {
        let known = self.directory.lock().unwrap().units.get(&id).cloned();
        match known {
            Some(unit) => Ok(unit),
            None => (self.fetch_units().await?.into_iter().find(|unit| unit.id == id))
                .ok_or_else(|| error!(Unavailable, "storage unit {id} is gone")),
        }
    }

    pub async fn fetch_units(&self) -> Result<Vec<Arc<Unit>>> {
        let contacts = self.controller.ask(Directory {}).await?.contacts;
        let known = &mut *self.directory.lock().unwrap();
        known.units.retain(|id, _| contacts.contains_key(id));
        for (&id, contact) in &contacts {
            match known.units.entry(id) {
                Entry::Vacant(entry) => _ = entry.insert(Unit::new(id, contact, self)?),
                Entry::Occupied(entry) => entry.get().note_stored(contact.stored),
            }
        }
        known.as_of = Some(Instant::now());
        Ok(known.units.values().cloned().collect())
    }

    /// Asks all units at once, so that those that are silent delay the answer only once.
    pub async fn measure_units(&self) -> Result<Vec<UnitStatus>> {
        let units = self.fetch_units().await?.into_iter().map(|unit| async move {
            let silent = |_| Err(error!(Unavailable, "no answer from {} for {MEASURING_TIME_MAX:?}", unit.address));
            let usage = tokio::time::timeout(MEASURING_TIME_MAX, unit.measure()).await.unwrap_or_else(silent);
            UnitStatus { id: unit.id, address: unit.address, capacity: unit.capacity, usage }
        });
        Ok(join_all(units).await)
    }

    /// They may be a moment out of date.
    pub async fn recent_units(&self) -> Result<Vec<Arc<Unit>>> {
        let recent = {
            let Known { units, as_of } = &*self.directory.lock().unwrap();
            as_of.filter(|as_of| as_of.elapsed() < DIRECTORY_AGE_MAX).map(|_| units.values().cloned().collect())
        };
        match recent {
            Some(units) => Ok(units),
            None => self.fetch_units().await,
        }
    }

    pub fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Relaxed)
    }
}
