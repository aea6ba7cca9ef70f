//! Moves bytes to and from one storage unit, through its arena or over TCP.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use headrace_memory::fork::{PerProcess, PrivateFd};
use headrace_memory::{Arena, Piece};
use headrace_net::{Dialer, Socket, TICK, is_on_this_host, patiently, within_ticks};
use headrace_protocol::limits::{ENCLOSED_BYTES_MAX, HANDSHAKE_BYTES_MAX, LOAD_BYTES_MAX};
use headrace_protocol::messages::{
    Blame, Contact, Damage, Done, Insist, Measure, Origin, Persist, Pin, PinView, Pinned, Read, Reply, Request,
    Reserve, Reserved, Service, Source, Stripe, Usage, Write,
};
use headrace_protocol::{Error, ErrorKind, Result, Slice, Slices, UnitId, error};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::connection::{Connection, Hold};
use super::reopening::Reopening;
use crate::runtime;

/// The most TCP transfers that one client runs with one unit at a time.
const BULK_CONNECTIONS_MAX: usize = 8;
/// Parts of one read that are asked for together, so that the disk works while this side copies.
const LOADS_AT_ONCE: usize = 8;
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

enum Path {
    Shared(Arc<Arena>),
    Tcp(Arc<BulkPool>),
}

struct BulkPool {
    idle: Mutex<Vec<Socket>>,
    permits: Semaphore,
}

/// Space in a unit that belongs to one put.
pub struct Reservation {
    unit: Arc<Unit>,
    path: Path,
    reserved: Reserved,
    length: u64,
    goes_to_folder: bool,
    hold: Hold,
}

/// Where a stripe lies, and what keeps its space until it is published.
pub type Placed = (Stripe, Hold);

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

    /// If `parts` are given and few, they go along where that saves a round trip.
    pub async fn reserve(self: &Arc<Self>, mut request: Reserve, parts: &[Bytes]) -> Result<Reservation> {
        let reserving = async {
            let (control, path) = self.connect().await?;
            let is_tiny = request.length <= ENCLOSED_BYTES_MAX && !request.stays_in_memory;
            if is_tiny && (self.is_durable || matches!(path, Path::Tcp(_))) {
                request.bytes = parts.concat();
            }
            let (length, goes_to_folder) = (request.length, self.is_durable && !request.stays_in_memory);
            let (reserved, hold) = control.hold(request).await?;
            self.stored.store(reserved.stored, Relaxed);
            Ok(Reservation { unit: Arc::clone(self), path, reserved, length, goes_to_folder, hold })
        };
        let outcome: Result<_> = reserving.await;
        let has_failed = outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::StoreFull);
        // With a data folder, it has yet to show that it can write.
        if has_failed || !self.is_durable || outcome.as_ref().is_ok_and(|it| it.reserved.is_filled) {
            self.note_health(has_failed);
        }
        outcome
    }

    /// Has it keep its room for the reservations that go first.
    pub async fn insist(&self, time: Duration) -> Result<Hold> {
        Ok(self.connect().await?.0.hold(Insist { timeout_ms: whole_millis(time) }).await?.1)
    }

    fn note_health(&self, has_failed: bool) {
        *self.failed_at.lock().unwrap() = has_failed.then(Instant::now);
    }

    /// Copies `slices`, which have `length` bytes, into `targets`. `false` if one of them has been freed.
    pub async fn read(&self, slices: Slices, mut targets: Vec<Piece>, length: u64) -> Result<bool> {
        let again = if self.has_disk() { slices.clone() } else { Slices::default() };
        let mut outcomes = vec![self.read_at_once(slices, None, &mut targets, length, length).await?];
        if outcomes[0].is_too_large {
            let reads = stream::iter(in_parts(&again, targets)).map(|(slices, mut targets, part)| async move {
                self.read_at_once(slices, None, &mut targets, part, length).await
            });
            outcomes = reads.buffer_unordered(LOADS_AT_ONCE).try_collect().await?;
        }
        let damages = || outcomes.iter().filter_map(|pinned| pinned.damage.as_ref());
        if let Some(first) = damages().next() {
            let slices = damages().flat_map(|damage| damage.slices.iter()).collect();
            return Err(self.explain(Damage { slices, cause: first.cause.clone() }).await);
        }
        Ok(outcomes.iter().all(Pinned::has_bytes))
    }

    async fn explain(&self, damage: Damage) -> Error {
        let (cause, mut cells) = (damage.cause.clone(), "a cell".to_owned());
        if let Some(controller) = self.route.controller.upgrade()
            && let Err(named) = controller.ask(Blame { unit: self.id, damage }).await
            && named.kind() == ErrorKind::CorruptData
        {
            cells = named.to_string();
        } else if self.is_durable {
            // Its files may have gone to an heir.
            return error!(Unavailable, "{} cannot read the cells: {cause}", self.name());
        }
        error!(CorruptData, "damaged on the disk of {}: {cells}: {cause}", self.name())
    }

    /// `targets` stay for another attempt, unless they have been filled. They are part of a result of `whole` bytes.
    pub async fn read_at_once(
        &self,
        slices: Slices,
        origin: Option<Origin>,
        targets: &mut Vec<Piece>,
        length: u64,
        whole: u64,
    ) -> Result<Pinned> {
        let (control, path) = self.connect().await?;
        match path {
            Path::Shared(arena) => {
                let (pinned, hold) = control.hold(Pin { slices, origin }).await?;
                if !pinned.has_bytes() {
                    return Ok(pinned);
                }
                let mut targets = std::mem::take(targets);
                let copy = move |_: &_| {
                    let _pinned_until_copied = hold;
                    arena.observe_page_epoch(pinned.page_epoch);
                    arena.read_part(pinned.extents.iter(), &mut targets, whole)
                };
                runtime::copy(length, copy).await??;
                Ok(Pinned::default())
            }
            Path::Tcp(pool) => {
                let transfer = |socket: Socket| async move {
                    let pinned = socket.begin_read(Read { slices, origin }).await?;
                    if pinned.as_ref().is_ok_and(Pinned::has_bytes) {
                        socket.receive(targets).await?;
                        targets.clear();
                    }
                    Ok((socket, pinned))
                };
                self.in_bulk(&pool, transfer).await?
            }
        }
    }

    /// Where in which arena the bytes lie, and what keeps them there. `None` if they cannot be viewed.
    pub async fn pin_view(&self, request: PinView) -> Option<(Arc<Arena>, Range<u64>, Hold)> {
        let (control, Path::Shared(arena)) = self.is_on_this_host.then(|| self.connect())?.await.ok()? else {
            return None;
        };
        let (pinned, hold) = control.hold(request).await.ok()?;
        Some((arena, pinned.extents.iter().next()?, hold))
    }

    /// Has it fetch weights that will be read soon.
    pub async fn mirror(&self, slices: Slices, origin: Origin) -> Result<()> {
        let origin = Some(Origin { is_early: true, ..origin });
        self.connect().await?.0.hold(Pin { slices, origin }).await.map(drop)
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
        let pool = Arc::new(BulkPool { idle: Mutex::default(), permits: Semaphore::new(BULK_CONNECTIONS_MAX) });
        Ok(Channel { control: Connection::open(socket, self.name(), arena, None), pool })
    }

    async fn connect(&self) -> Result<(Arc<Connection>, Path)> {
        let open = async || self.open().await.map_err(|error| error.context(format!("cannot reach {}", self.name())));
        let Channel { control, pool } = self.channel.get(|channel| channel.control.has_failed(), open).await?;
        let path = control.arena()?.map_or(Path::Tcp(pool), Path::Shared);
        Ok((control, path))
    }

    /// A transfer hands its socket back only if it completes, since otherwise bytes may be left in it.
    async fn in_bulk<T, F>(&self, pool: &BulkPool, transfer: impl FnOnce(Socket) -> F) -> Result<T>
    where
        F: Future<Output = Result<(Socket, T)>>,
    {
        let transferring = async {
            let _permit = pool.permits.acquire().await.map_err(|_| error!(Unavailable, "another transfer failed"))?;
            let idle = pool.idle.lock().unwrap().pop();
            let socket = match idle {
                Some(socket) => socket,
                None => Box::pin(self.route.dialer.dial_known(self.address, self.incarnation, Service::Bulk)).await?,
            };
            let (socket, result) = transfer(socket).await?;
            pool.idle.lock().unwrap().push(socket);
            Ok(result)
        };
        transferring.await.map_err(|error: Error| {
            // Those in line would each wait out the same silence. The next call starts afresh.
            if !pool.permits.is_closed() {
                pool.permits.close();
                self.channel.take();
            }
            error.context(format_args!("lost {}", self.name()))
        })
    }
}

/// Cuts a read into parts that a unit can bring back from disk, each with its targets and its length.
fn in_parts(slices: &Slices, targets: Vec<Piece>) -> Vec<(Slices, Vec<Piece>, u64)> {
    let (mut parts, mut targets) = (Vec::<(Slices, Vec<Piece>, u64)>::new(), VecDeque::from(targets));
    for mut slice in slices.iter() {
        while let Some(target) = targets.front_mut().filter(|_| slice.length > 0) {
            if parts.last().is_none_or(|&(_, _, length)| length == LOAD_BYTES_MAX) {
                parts.push(Default::default());
            }
            let (slices, pieces, taken) = parts.last_mut().expect("there is one by now");
            let length = slice.length.min(LOAD_BYTES_MAX - *taken).min(target.length() as u64);
            slices.push(Slice { length, ..slice });
            pieces.push(target.split_to(length as usize));
            *taken += length;
            slice = Slice { offset: slice.offset + length, length: slice.length - length, ..slice };
            if target.length() == 0 {
                targets.pop_front();
            }
        }
    }
    parts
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

impl Reservation {
    /// Copies `parts`, the stripe that begins with `first_row`, into the space, and on into a data folder.
    pub async fn fill(self, first_row: usize, parts: Vec<Bytes>) -> Result<Placed> {
        let (unit, has_to_persist) = (Arc::clone(&self.unit), self.goes_to_folder && !self.reserved.is_filled);
        let (stripe, hold) = self.copy_in(first_row, parts).await?;
        if has_to_persist {
            let persisted = hold.connection.ask(Persist { request: hold.request }).await;
            unit.note_health(persisted.is_err());
            persisted?;
        }
        Ok((stripe, hold))
    }

    async fn copy_in(self, first_row: usize, parts: Vec<Bytes>) -> Result<Placed> {
        let Self { unit, path, reserved, length, hold, .. } = self;
        let placed = (Stripe { first_row: first_row as u64, unit: unit.id, allocation: reserved.allocation }, hold);
        match path {
            _ if reserved.is_filled => Ok(placed),
            Path::Shared(arena) => {
                let copy = move |cancel: &_| {
                    arena.observe_page_epoch(reserved.page_epoch);
                    arena.write(reserved.extents.iter(), &parts, cancel).map(|()| placed)
                };
                Ok(runtime::copy(length, copy).await??)
            }
            Path::Tcp(pool) => {
                let transfer = |socket: Socket| async move {
                    socket.send(&Request::from(Write { allocation: reserved.allocation }), &parts).await?;
                    socket.receive_frame::<Reply>(HANDSHAKE_BYTES_MAX).await?.into_result::<Done>()?;
                    Ok((socket, placed))
                };
                unit.in_bulk(&pool, transfer).await
            }
        }
    }
}
