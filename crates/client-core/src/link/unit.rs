//! One storage unit, and the way to its bytes: through its arena or over TCP.

mod bulk;
mod reading;
mod writing;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use headrace_memory::Arena;
use headrace_memory::fork::{PerProcess, PrivateFd};
use headrace_net::{Dialer, TICK, is_on_this_host, patiently, within_ticks};
use headrace_protocol::messages::{Contact, Insist, Measure, Service, Source, Usage};
use headrace_protocol::{Error, Result, UnitId, error};
use tokio::time::Instant;

use self::bulk::BulkPool;
pub use self::writing::{Placed, Reservation};
use super::connection::{Connection, Hold};
use super::reopening::Reopening;

/// For this long after a failure, puts try all other units first.
const SUSPICION: Duration = Duration::from_secs(300);
/// How long a unit may take to say what it holds, before it is reported as silent.
const MEASURING_TICKS_MAX: u32 = 2;

pub struct Unit {
    pub id: UnitId,
    pub address: SocketAddr,
    pub capacity: u64,
    /// As it was last heard of.
    disk_capacity: AtomicU64,
    /// It has a data folder.
    pub is_durable: bool,
    pub is_on_this_host: bool,
    /// The bytes that it held when it was last heard of.
    stored: AtomicU64,
    /// As it was last heard of.
    is_draining: AtomicBool,
    /// When a put last found it gone or silent.
    failed_at: Mutex<Option<Instant>>,
    /// It listens on the loopback address of another host.
    is_out_of_reach: bool,
    pub incarnation: u64,
    route: Route,
    channel: Reopening<Channel>,
}

/// How a client has reached its controller, which also says how to reach the units.
#[derive(Clone)]
pub struct Route {
    pub dialer: Dialer,
    pub controller: Weak<Connection>,
    pub address: SocketAddr,
}

pub struct UnitStatus {
    pub id: UnitId,
    pub address: SocketAddr,
    pub capacity: u64,
    /// With whether this client reaches the unit through shared memory.
    pub usage: Result<(Usage, bool)>,
}

#[derive(Clone)]
struct Channel {
    control: Arc<Connection>,
    pool: Arc<BulkPool>,
}

#[derive(Clone)]
enum Path {
    Shared(Arc<Arena>),
    Tcp(Arc<BulkPool>),
}

/// The connection for requests, and how the bytes go.
type Way = (Arc<Connection>, Path);

pub fn whole_millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl Unit {
    pub fn new(id: UnitId, contact: &Contact, route: Route) -> Result<Arc<Self>> {
        let &Contact { incarnation, capacity, disk_capacity, stored, is_durable, .. } = contact;
        let mut address: SocketAddr =
            contact.address.parse().map_err(|_| error!(Unavailable, "storage unit {id} has no usable address"))?;
        if address.ip().is_unspecified() {
            address.set_ip(route.address.ip());
        }
        let is_on_this_host = is_on_this_host(incarnation);
        let is_out_of_reach = !is_on_this_host && address.ip().is_loopback() && !route.address.ip().is_loopback();
        let (failed_at, channel) = Default::default();
        Ok(Arc::new(Self {
            id,
            address,
            capacity,
            disk_capacity: disk_capacity.into(),
            is_durable,
            is_on_this_host,
            stored: stored.into(),
            is_draining: contact.is_draining.into(),
            failed_at,
            is_out_of_reach,
            incarnation,
            route,
            channel,
        }))
    }

    pub fn note_news(&self, contact: &Contact) {
        self.stored.store(contact.stored, Relaxed);
        self.disk_capacity.store(contact.disk_capacity, Relaxed);
        self.is_draining.store(contact.is_draining, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub fn has_disk(&self) -> bool {
        self.disk_capacity.load(Relaxed) > 0
    }

    /// In memory and on disk.
    pub fn room(&self) -> u64 {
        self.disk_capacity.load(Relaxed).saturating_add(if self.is_durable { 0 } else { self.capacity })
    }

    pub fn free_bytes(&self) -> u64 {
        self.room().saturating_sub(self.stored.load(Relaxed))
    }

    /// More than 1 if it has spilled.
    pub fn fullness(&self) -> f64 {
        self.stored.load(Relaxed) as f64 / self.capacity.max(1) as f64
    }

    pub fn is_suspect(&self) -> bool {
        self.failed_at.lock().unwrap().is_some_and(|failed_at| failed_at.elapsed() < SUSPICION)
    }

    /// Has it keep its room for the reservations that go first.
    pub async fn insist(&self, time: Duration) -> Result<Hold> {
        Ok(self.connect().await?.0.hold(Insist { timeout_ms: whole_millis(time) }).await?.1)
    }

    fn note_health(&self, has_failed: bool) {
        *self.failed_at.lock().unwrap() = has_failed.then(Instant::now);
    }

    pub fn as_source(&self) -> Source {
        Source { address: self.address.to_string(), incarnation: self.incarnation }
    }

    pub async fn status(&self) -> UnitStatus {
        let measuring = async {
            let (control, path) = self.connect().await?;
            Ok((control.ask(Measure {}).await?, matches!(path, Path::Shared(_))))
        };
        let silent =
            || Err(error!(Unavailable, "no answer from {} for {:?}", self.address, TICK * MEASURING_TICKS_MAX));
        let usage = within_ticks(MEASURING_TICKS_MAX, measuring).await.unwrap_or_else(silent);
        UnitStatus { id: self.id, address: self.address, capacity: self.capacity, usage }
    }

    pub fn fail(&self, error: &Error) {
        self.channel.take().inspect(|channel| channel.control.fail(error.clone()));
    }

    fn name(&self) -> String {
        format!("storage unit {} at {}", self.id, self.address)
    }

    async fn open(&self) -> Result<Channel> {
        if self.is_out_of_reach {
            return Err(
                error!(Unavailable, "it listens only on its own host's loopback; start it with --listen").lasting()
            );
        }
        let socket = self.route.dialer.dial_known(self.address, self.incarnation, Service::Unit).await?;
        let arena = match socket.peer() {
            None => Some(map_once(self.incarnation, patiently(socket.receive_descriptor()).await?)?),
            Some(_) => None,
        };
        Ok(Channel { control: Connection::open(socket, self.name(), arena, None), pool: Arc::default() })
    }

    async fn connect(&self) -> Result<Way> {
        let open = async || self.open().await.map_err(|error| error.context(format!("cannot reach {}", self.name())));
        let Channel { control, pool } = self.channel.get(|channel| channel.control.has_failed(), open).await?;
        let path = control.arena()?.map_or(Path::Tcp(pool), Path::Shared);
        Ok((control, path))
    }
}

/// The clients of one process share a mapping, so each page enters its page table once.
fn map_once(incarnation: u64, file: PrivateFd) -> Result<Arc<Arena>> {
    static MAPPED: PerProcess<Mutex<HashMap<u64, Weak<Arena>>>> = PerProcess::new();
    let mut mapped = MAPPED.get().lock().unwrap();
    mapped.retain(|_, arena| arena.strong_count() > 0);
    if let Some(arena) = mapped.get(&incarnation).and_then(Weak::upgrade) {
        return Ok(arena);
    }
    let arena = Arc::new(Arena::open(file)?);
    mapped.insert(incarnation, Arc::downgrade(&arena));
    Ok(arena)
}
