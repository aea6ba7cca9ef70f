//! Decides which units get a put's bytes, and takes them there.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use headrace_net::{SILENT_TICKS_MAX, TICK, random};
use headrace_protocol::messages::{self, Publish, Published, Query, Request, Reserve, WrittenColumn};
use headrace_protocol::{Error, ErrorKind, Result, ensure, error, size};
use tokio::time::Instant;

use super::crowding::Standing;
use super::stripes::{Stripe, cut};
use crate::link::{Placed, Reservation, Session, Unit, whole_millis};
use crate::runtime::notice_cancellation;

/// With several hosts, a larger put is spread over them, since every rank will read some of it.
const UNSTRIPED_BYTES_MAX: u64 = 16 << 20;
/// Less is not worth a request to one more unit.
const STRIPE_BYTES_MIN: u64 = 4 << 20;
/// A unit with a disk takes a put in stripes of one part in this many of its memory, and spills them meanwhile.
const SPILLING_SHARE: u64 = 4;
/// For a data folder they are no longer than this, so that the disk works while the rest is being copied.
const DURABLE_STRIPE_BYTES: u64 = 8 << 20;
const SPILLING_STRIPES_AT_ONCE: usize = 4;
/// A unit is passed over once this much more of its budget is in use than of the emptiest one's.
const FULLNESS_MARGIN: f64 = 0.25;
/// A put that waits for room waits on one unit, and looks at the others this often.
const WAIT_ON_ONE_UNIT_MAX: Duration = Duration::from_millis(250);

/// Which units are best, of those that have room.
#[derive(Clone, Copy, PartialEq)]
pub enum Liking {
    /// Those of this host, unless they are much fuller than others.
    Near,
    /// Those of this host.
    VeryNear,
    Anywhere,
    /// Those of other hosts, and before any put, since these cells would be lost where they are.
    Far,
}

/// One put's turn among units that are equally good, and its time limit.
struct Placement<'a> {
    session: &'a Session,
    turn: usize,
    started: Instant,
    timeout: Duration,
    liking: Liking,
    is_for_weights: bool,
    standing: Standing<'a>,
}

/// Cells in the units, whose space is given up unless they are handed over.
pub struct Stored {
    placed: Vec<Placed>,
    time_left: Duration,
}

impl Stored {
    /// Has the controller take the cells over. `request`, a `Q`, has to name their [places](Self::stripes).
    pub async fn hand_over<Q: Query>(self, session: &Session, request: &Request) -> Result<Q::Answer> {
        let answer = session.ask_with_room::<Q>(request, self.time_left).await?;
        self.placed.into_iter().for_each(|(_, space)| space.forget());
        Ok(answer)
    }

    pub fn stripes(&self) -> Vec<messages::Stripe> {
        self.placed.iter().map(|&(place, _)| place).collect()
    }

    /// Leaves the put to the caller, for another attempt.
    pub async fn publish(self, session: &Session, put: &mut Publish) -> Result<Published> {
        let request = Request::from(Publish { stripes: self.stripes(), ..std::mem::take(put) });
        let published = self.hand_over::<Publish>(session, &request).await;
        *put = request.try_into().expect("it was made of one");
        published
    }
}

/// Copies `parts`, the bytes of `columns`, into units. Given their `put`, the controller hears of a lack of room.
pub async fn store(
    session: &Session,
    put: Option<&Publish>,
    columns: &[WrittenColumn],
    parts: Vec<Bytes>,
    timeout: Duration,
) -> Result<Stored> {
    let given: u64 = parts.iter().map(|part| part.len() as u64).sum();
    let length = WrittenColumn::total_bytes(columns);
    ensure!(given == length, InvalidInput, "the columns have {given} bytes where their shapes call for {length}");
    let started = Instant::now();
    if length == 0 {
        return Ok(Stored { placed: Vec::new(), time_left: timeout });
    }
    let mut units = session.recent_units().await?;
    if length > room_in(&units) {
        units = session.fetch_units().await?;
    }
    // How it is to be cut depends on those that will come.
    if units.is_empty() {
        return Err(no_unit(session));
    }
    let is_spread = length > UNSTRIPED_BYTES_MAX && spans_hosts(&units);
    let stripes = cut(columns, parts, stripe_bytes(&units, length, is_spread));
    let is_spilling = stripes.len() > 1 && units.iter().any(|unit| unit.has_disk());
    if stripes.len() > 1 && length > room_in(&units) {
        let [needed, room] = [length, room_in(&units)].map(size::display);
        return Err(session.too_large(error!(StoreFull, "no room for {needed}: all budgets together are {room}")));
    }

    let (turn, standing) = (session.next_turn(), Standing::of(put));
    let liking = if is_spread { Liking::Anywhere } else { Liking::Near };
    let placement = Placement { session, turn, started, timeout, liking, is_for_weights: false, standing };
    let placed = if is_spilling { placement.in_turn(stripes).await } else { placement.at_once(stripes).await };
    let placed = placed.map_err(|failure| placement.standing.explain(failure))?;
    // A caller who cancelled during the copy may already have changed the source, so that must be noticed first.
    notice_cancellation().await;
    Ok(Stored { placed, time_left: timeout.saturating_sub(started.elapsed()) })
}

/// Copies `parts` into one allocation. They are pieces of those lengths, or else weights, which stay in memory.
pub async fn store_bare(
    session: &Session,
    parts: Vec<Bytes>,
    piece_lengths: Option<&[u64]>,
    liking: Liking,
    timeout: Duration,
) -> Result<Placed> {
    let (turn, started, standing) = (session.next_turn(), Instant::now(), Standing::of(None));
    let placement =
        Placement { session, turn, started, timeout, liking, is_for_weights: piece_lengths.is_none(), standing };
    let stripe = Stripe::bare(parts, piece_lengths.unwrap_or_default());
    placement.reserve(&stripe, 0, timeout).await?.fill(0, stripe.parts).await
}

fn no_unit(session: &Session) -> Error {
    error!(Unavailable, "{} has no storage unit that takes cells", session.controller.name())
}

fn room_in(units: &[Arc<Unit>]) -> u64 {
    units.iter().fold(0, |room, unit| room.saturating_add(unit.room()))
}

fn spans_hosts(units: &[Arc<Unit>]) -> bool {
    units.iter().map(|unit| (!unit.is_on_this_host).then(|| unit.address.ip())).collect::<HashSet<_>>().len() > 1
}

fn stripe_bytes(units: &[Arc<Unit>], length: u64, is_spread: bool) -> u64 {
    let spilling = units.iter().filter(|unit| unit.has_disk()).map(|unit| unit.capacity / SPILLING_SHARE);
    let spread = is_spread.then(|| length.div_ceil(units.len() as u64).max(STRIPE_BYTES_MIN));
    let durable = units.iter().any(|unit| unit.is_durable).then_some(DURABLE_STRIPE_BYTES);
    spilling.chain(durable).chain(spread).fold(length, u64::min).max(1)
}

impl Placement<'_> {
    /// Holds no room while it waits for more, or two puts could each wait for what the other has.
    async fn at_once(&self, mut stripes: Vec<Stripe<'_>>) -> Result<Vec<Placed>> {
        if let Some(stripe) = (stripes.len() == 1).then(|| stripes.remove(0)) {
            let space = self.reserve(&stripe, 0, self.timeout).await?;
            return Ok(vec![space.fill(stripe.rows.start, stripe.parts).await?]);
        }
        let reservations = loop {
            let attempts =
                stripes.iter().enumerate().map(|(index, stripe)| self.reserve(stripe, index, Duration::ZERO));
            match try_join_all(attempts).await {
                Err(full) if full.kind() == ErrorKind::StoreFull && self.may_yet_fit(&stripes).await? => {
                    tokio::time::sleep(WAIT_ON_ONE_UNIT_MAX.min(self.started.elapsed())).await;
                }
                outcome => break outcome?,
            }
        };
        try_join_all(reservations.into_iter().zip(stripes).map(|(space, it)| space.fill(it.rows.start, it.parts))).await
    }

    async fn may_yet_fit(&self, stripes: &[Stripe<'_>]) -> Result<bool> {
        let largest = self.session.recent_units().await?.iter().map(|unit| unit.capacity).max().unwrap_or(0);
        Ok(self.started.elapsed() < self.timeout && stripes.iter().all(|stripe| stripe.length <= largest))
    }

    /// The earlier stripes go to disk to make room for the later ones. If the disk is full too, all are given up, for
    /// the same reason as above, and the put starts over once there seems to be room.
    async fn in_turn(&self, stripes: Vec<Stripe<'_>>) -> Result<Vec<Placed>> {
        let length: u64 = stripes.iter().map(|stripe| stripe.length).sum();
        loop {
            let spills: Vec<_> = stripes.iter().enumerate().map(|(index, stripe)| self.spill(stripe, index)).collect();
            let full = match stream::iter(spills).buffered(SPILLING_STRIPES_AT_ONCE).try_collect().await {
                Err(full) if full.kind() == ErrorKind::StoreFull => full,
                outcome => return outcome,
            };
            loop {
                if !self.may_yet_fit(&stripes).await? {
                    return Err(full);
                }
                // Puts that were in each other's way must not start over together.
                tokio::time::sleep(WAIT_ON_ONE_UNIT_MAX * u32::from(random::<1>()[0]) / 128).await;
                let units = self.session.fetch_units().await?;
                if units.iter().fold(0, |free, unit| unit.free_bytes().saturating_add(free)) >= length {
                    break;
                }
            }
        }
    }

    async fn spill(&self, stripe: &Stripe<'_>, index: usize) -> Result<Placed> {
        let reservation = self.reserve(stripe, index, Duration::ZERO).await?;
        let (place, space) = reservation.fill(stripe.rows.start, stripe.parts.clone()).await?;
        space.note_filled();
        Ok((place, space))
    }

    /// Finds room in the best unit that has any, and else waits for it.
    async fn reserve(&self, stripe: &Stripe<'_>, index: usize, timeout: Duration) -> Result<Reservation> {
        let (mut units, mut wait, mut is_fresh) = (self.session.recent_units().await?, Duration::ZERO, false);
        loop {
            let round = Instant::now();
            let could_fit = units.iter().any(|unit| unit.capacity >= stripe.length);
            let tried = Vec::from_iter(units.iter().map(|unit| unit.id));
            // A write that fails is answered at once, so later rounds enclose nothing, or they would not pause.
            let enclosed = if is_fresh { &[][..] } else { &stripe.parts };
            let refusal =
                match self.reserve_among(self.ranked(units, stripe.length, index), stripe, enclosed, wait).await {
                    Ok(reservation) => return Ok(reservation),
                    Err(refusal) => refusal,
                };
            if refusal.kind() == ErrorKind::StoreFull && could_fit {
                self.standing.note_no_room(self.session, self.timeout.saturating_sub(self.started.elapsed())).await;
            }
            let lacks_room = refusal.kind() == ErrorKind::StoreFull;
            let left_of = |timeout: Duration| timeout.saturating_sub(self.started.elapsed());
            // A stripe that may not wait for room still waits for a unit.
            let left = left_of(if lacks_room { timeout } else { self.timeout });
            // Another round would wait out the same silence again.
            let met_silence = refusal.kind() == ErrorKind::Unavailable && round.elapsed() >= TICK * SILENT_TICKS_MAX;
            if is_fresh && lacks_room && !could_fit {
                return Err(self.session.too_large(refusal));
            }
            if met_silence || is_fresh && left.is_zero() {
                return Err(refusal);
            }
            (units, wait) = (self.session.fetch_units().await?, left_of(timeout).min(WAIT_ON_ONE_UNIT_MAX));
            let has_newcomer = units.iter().any(|unit| !tried.contains(&unit.id));
            if is_fresh && !lacks_room && !has_newcomer {
                // A unit's replacement may join after its drain has begun.
                if units.is_empty() || !units.iter().all(|unit| unit.is_draining()) {
                    return Err(refusal);
                }
                tokio::time::sleep(left.min(WAIT_ON_ONE_UNIT_MAX)).await;
                units = self.session.fetch_units().await?;
            }
            is_fresh = true;
        }
    }

    fn ranked(&self, mut units: Vec<Arc<Unit>>, length: u64, index: usize) -> Vec<Arc<Unit>> {
        units.retain(|unit| !unit.is_draining());
        if units.len() == 1 {
            return units;
        }
        let is_usable = |unit: &Unit| unit.capacity >= length && !unit.is_suspect();
        let emptiest = units.iter().filter(|unit| is_usable(unit)).map(|unit| unit.fullness()).fold(f64::MAX, f64::min);
        let rank = |unit: Arc<Unit>| {
            let (is_fuller, is_far) = (unit.fullness() > emptiest + FULLNESS_MARGIN, !unit.is_on_this_host);
            let dislikes = match self.liking {
                Liking::Near => [is_fuller, is_far],
                Liking::VeryNear => [is_far, false],
                Liking::Anywhere => [is_fuller, false],
                Liking::Far => [!is_far, is_fuller],
            };
            ((unit.capacity < length, unit.is_suspect(), dislikes), unit)
        };
        let mut units: Vec<_> = units.into_iter().map(rank).collect();
        units.sort_by_key(|&(rank, _)| rank);
        let turn = self.turn + index;
        units.chunk_by_mut(|a, b| a.0 == b.0).for_each(|equals| equals.rotate_left(turn % equals.len()));
        units.into_iter().map(|(_, unit)| unit).collect()
    }

    /// Waits only on the first unit that is large enough.
    async fn reserve_among(
        &self,
        units: Vec<Arc<Unit>>,
        stripe: &Stripe<'_>,
        enclosed: &[Bytes],
        mut wait: Duration,
    ) -> Result<Reservation> {
        let mut refusal: Option<Error> = None;
        for unit in units {
            if unit.capacity < stripe.length && refusal.is_some() {
                break;
            }
            let cell_runs = if unit.has_disk() { stripe.cell_runs() } else { Vec::new() };
            let (timeout_ms, goes_first) =
                (whole_millis(wait), self.standing.goes_first() || self.liking == Liking::Far);
            let (length, stays_in_memory) = (stripe.length, self.is_for_weights);
            let request = Reserve { length, timeout_ms, cell_runs, bytes: Vec::new(), goes_first, stays_in_memory };
            match unit.reserve(request, enclosed).await {
                Ok(reservation) => return Ok(reservation),
                Err(full) if full.kind() == ErrorKind::StoreFull => (refusal, wait) = (Some(full), Duration::ZERO),
                Err(failure) => refusal = refusal.or(Some(failure)),
            }
        }
        Err(refusal.unwrap_or_else(|| no_unit(self.session)))
    }
}
