//! A client's dealings with one incarnation of the controller, and with its units.

use std::collections::btree_map::{BTreeMap, Entry};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use headrace_net::{Dialed, Dialer, Token, random};
use headrace_protocol::limits::HANDSHAKE_BYTES_MAX;
use headrace_protocol::messages::{Directory, Done, Introduce, Query, Reply, Request, Service};
use headrace_protocol::{AllocationId, Error, ErrorKind, Result, UnitId, ensure, error};

use crate::connection::Connection;
use crate::raw::UnitStatus;
use crate::runtime::notice_cancellation;
use crate::unit::{Reservation, Unit};

/// How soon puts notice that a unit has joined or left.
const DIRECTORY_AGE_MAX: Duration = Duration::from_secs(1);
/// A put that waits for room waits on one unit, and looks at the others this often.
const WAIT_ON_ONE_UNIT_MAX: Duration = Duration::from_millis(250);
/// How long a unit may take to say what it holds, before it is reported as silent.
const MEASURING_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Session {
    pub controller: Arc<Connection>,
    pub incarnation: u64,
    address: SocketAddr,
    dialer: Dialer,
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
    pub async fn open(dialer: &Dialer, address: &str) -> Result<Arc<Self>> {
        let name = format!("the controller at {}", address.escape_debug());
        let dialed = dialer.dial(address, Service::Controller).await;
        let Dialed { socket, address, incarnation } =
            dialed.map_err(|error| error.context(format!("cannot reach {name}")))?;
        Ok(Arc::new(Self {
            controller: Connection::open(socket, name, None),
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
            if let Entry::Vacant(entry) = known.units.entry(id) {
                entry.insert(Unit::new(id, contact, self.address, self.dialer.clone())?);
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

    /// Copies `parts`, which have `length` bytes, into a unit, and has the controller take them over by `request`.
    pub async fn store<Q: Query>(
        &self,
        parts: Vec<Bytes>,
        length: u64,
        timeout: Duration,
        request: impl FnOnce(UnitId, AllocationId) -> Q,
    ) -> Result<Q::Answer> {
        let given: u64 = parts.iter().map(|part| part.len() as u64).sum();
        ensure!(given == length, InvalidInput, "the columns have {given} bytes where their shapes call for {length}");
        if length == 0 {
            return self.controller.ask(request(0, 0)).await;
        }
        let reservation = self.reserve(length, timeout).await?;
        let (unit, allocation) = reservation.place();
        let space = reservation.fill(parts).await?;
        // A caller who cancelled during the copy may already have changed the source, so that must be noticed first.
        notice_cancellation().await;
        let answer = self.controller.ask(request(unit, allocation)).await?;
        space.forget();
        Ok(answer)
    }

    /// Finds room on this host if there is any, else on another, and else waits for it.
    async fn reserve(&self, length: u64, timeout: Duration) -> Result<Reservation> {
        let (started, mut wait) = (Instant::now(), Duration::ZERO);
        let mut recent = self.recent_units();
        loop {
            let is_fresh = recent.is_none();
            let units = match recent.take() {
                Some(units) => units,
                None => self.fetch_units().await?,
            };
            let could_fit = units.iter().any(|unit| unit.capacity >= length);
            let refusal = match self.reserve_among(units, length, wait).await {
                Ok(reservation) => return Ok(reservation),
                Err(refusal) => refusal,
            };
            let left = timeout.saturating_sub(started.elapsed());
            if is_fresh && !(refusal.kind() == ErrorKind::StoreFull && could_fit && !left.is_zero()) {
                return Err(refusal);
            }
            wait = left.min(WAIT_ON_ONE_UNIT_MAX);
        }
    }

    fn recent_units(&self) -> Option<Vec<Arc<Unit>>> {
        let known = self.directory.lock().unwrap();
        (known.as_of?.elapsed() < DIRECTORY_AGE_MAX).then(|| known.units.values().cloned().collect())
    }

    /// Waits only on the first unit that is large enough.
    async fn reserve_among(&self, units: Vec<Arc<Unit>>, length: u64, mut wait: Duration) -> Result<Reservation> {
        let rank = |unit: Arc<Unit>| ((unit.capacity < length, unit.is_suspect(), !unit.is_on_this_host), unit);
        let mut units: Vec<_> = units.into_iter().map(rank).collect();
        units.sort_by_key(|&(rank, _)| rank);
        let turn = self.turn.fetch_add(1, Relaxed);
        units.chunk_by_mut(|a, b| a.0 == b.0).for_each(|equals| equals.rotate_left(turn % equals.len()));

        let mut refusal: Option<Error> = None;
        for (_, unit) in units {
            if unit.capacity < length && refusal.is_some() {
                break;
            }
            match unit.reserve(length, wait).await {
                Ok(reservation) => return Ok(reservation),
                Err(full) if full.kind() == ErrorKind::StoreFull => (refusal, wait) = (Some(full), Duration::ZERO),
                Err(failure) => refusal = refusal.or(Some(failure)),
            }
        }
        Err(refusal.unwrap_or_else(|| error!(Unavailable, "{} has no storage unit", self.controller.name())))
    }
}
