//! Decides which units get a put's bytes, and takes them there.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use headrace_net::{SILENT_TICKS_MAX, TICK, random};
use headrace_protocol::messages::{Crowded, Query, Stripe, Striped, WrittenColumn};
use headrace_protocol::{Error, ErrorKind, Result, ensure, error, size};

use crate::connection::Hold;
use crate::runtime::notice_cancellation;
use crate::session::Session;
use crate::stripes::{self, Load};
use crate::unit::{Reservation, Unit};

/// With several hosts, a larger put is spread over them, since every rank will read some of it.
const UNSTRIPED_BYTES_MAX: u64 = 16 << 20;
/// Less is not worth a request to one more unit.
const STRIPE_BYTES_MIN: u64 = 4 << 20;
/// A unit with a disk takes a put in stripes of one part in this many of its memory, and spills them meanwhile.
const SPILLING_SHARE: u64 = 4;
const SPILLING_STRIPES_AT_ONCE: usize = 4;
/// A unit is passed over once this much more of its budget is in use than of the emptiest one's.
const FULLNESS_MARGIN: f64 = 0.25;
/// A put that waits for room waits on one unit, and looks at the others this often.
const WAIT_ON_ONE_UNIT_MAX: Duration = Duration::from_millis(250);

/// One put's turn among units that are equally good, and its time limit.
struct Placing<'a> {
    session: &'a Session,
    turn: usize,
    started: Instant,
    timeout: Duration,
    is_spread: bool,
    /// For the controller, which can then tell a take that will never be served.
    crowded: Option<Crowded>,
}

impl Session {
    /// Copies `parts`, the bytes of the request's columns, into units, and has the controller take them over.
    pub async fn store<Q: Query + Striped>(
        &self,
        mut request: Q,
        parts: Vec<Bytes>,
        timeout: Duration,
    ) -> Result<Q::Answer> {
        let given: u64 = parts.iter().map(|part| part.len() as u64).sum();
        let length = WrittenColumn::total_bytes(request.columns());
        ensure!(given == length, InvalidInput, "the columns have {given} bytes where their shapes call for {length}");
        let started = Instant::now();
        if length == 0 {
            return self.ask_with_room(request, started, timeout).await;
        }
        let mut units = self.recent_units().await?;
        if length > room_in(&units) {
            units = self.fetch_units().await?;
        }
        let is_spread = length > UNSTRIPED_BYTES_MAX && spans_hosts(&units);
        let has_disks = units.iter().any(|unit| unit.disk_capacity > 0);
        let loads = stripes::cut(request.columns(), parts, stripe_bytes(&units, length, is_spread));
        if loads.len() > 1 {
            let [needed, room] = [length, room_in(&units)].map(size::display);
            ensure!(length <= room_in(&units), StoreFull, "no room for {needed}: all budgets together are {room}");
        }

        let placing =
            Placing { session: self, turn: self.next_turn(), started, timeout, is_spread, crowded: request.crowded() };
        let placed =
            if has_disks && loads.len() > 1 { placing.in_turn(loads).await? } else { placing.at_once(loads).await? };
        let (stripes, spaces): (Vec<_>, Vec<_>) = placed.into_iter().unzip();
        request.set_stripes(stripes);
        // A caller who cancelled during the copy may already have changed the source, so that must be noticed first.
        notice_cancellation().await;
        let answer = self.ask_with_room(request, started, timeout).await?;
        spaces.into_iter().for_each(Hold::forget);
        Ok(answer)
    }
}

fn room_in(units: &[Arc<Unit>]) -> u64 {
    units.iter().fold(0, |room, unit| room.saturating_add(unit.capacity).saturating_add(unit.disk_capacity))
}

fn spans_hosts(units: &[Arc<Unit>]) -> bool {
    units.iter().map(|unit| (!unit.is_on_this_host).then(|| unit.address.ip())).collect::<HashSet<_>>().len() > 1
}

fn stripe_bytes(units: &[Arc<Unit>], length: u64, is_spread: bool) -> u64 {
    let spilling = units.iter().filter(|unit| unit.disk_capacity > 0).map(|unit| unit.capacity / SPILLING_SHARE);
    let spread = is_spread.then(|| length.div_ceil(units.len() as u64).max(STRIPE_BYTES_MIN));
    spilling.chain(spread).fold(length, u64::min).max(1)
}

async fn fill(reservation: Reservation, load: Load<'_>) -> Result<(Stripe, Hold)> {
    let (unit, allocation) = reservation.place();
    Ok((Stripe { first_row: load.rows.start as u64, unit, allocation }, reservation.fill(load.parts).await?))
}

impl Placing<'_> {
    /// Holds no room while it waits for more, or two puts could each wait for what the other has.
    async fn at_once(&self, mut loads: Vec<Load<'_>>) -> Result<Vec<(Stripe, Hold)>> {
        if let Some(load) = (loads.len() == 1).then(|| loads.remove(0)) {
            return Ok(vec![fill(self.reserve(&load, 0, self.timeout).await?, load).await?]);
        }
        let reservations = loop {
            let attempts = loads.iter().enumerate().map(|(index, load)| self.reserve(load, index, Duration::ZERO));
            match try_join_all(attempts).await {
                Err(full) if full.kind() == ErrorKind::StoreFull && self.may_yet_fit(&loads).await? => {
                    tokio::time::sleep(WAIT_ON_ONE_UNIT_MAX.min(self.started.elapsed())).await;
                }
                outcome => break outcome?,
            }
        };
        try_join_all(reservations.into_iter().zip(loads).map(|(reservation, load)| fill(reservation, load))).await
    }

    async fn may_yet_fit(&self, loads: &[Load<'_>]) -> Result<bool> {
        let largest = self.session.recent_units().await?.iter().map(|unit| unit.capacity).max().unwrap_or(0);
        Ok(self.started.elapsed() < self.timeout && loads.iter().all(|load| load.length <= largest))
    }

    /// The earlier stripes go to disk to make room for the later ones. If the disk is full too, all are given up, for
    /// the same reason as above, and the put starts over once there seems to be room.
    async fn in_turn(&self, loads: Vec<Load<'_>>) -> Result<Vec<(Stripe, Hold)>> {
        let length: u64 = loads.iter().map(|load| load.length).sum();
        loop {
            let stripes: Vec<_> = loads.iter().enumerate().map(|(index, load)| self.spill(load, index)).collect();
            let full = match stream::iter(stripes).buffered(SPILLING_STRIPES_AT_ONCE).try_collect().await {
                Err(full) if full.kind() == ErrorKind::StoreFull => full,
                outcome => return outcome,
            };
            loop {
                if !self.may_yet_fit(&loads).await? {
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

    async fn spill(&self, load: &Load<'_>, index: usize) -> Result<(Stripe, Hold)> {
        let (stripe, space) = fill(self.reserve(load, index, Duration::ZERO).await?, load.clone()).await?;
        space.note_filled();
        Ok((stripe, space))
    }

    /// Finds room in the best unit that has any, and else waits for it.
    async fn reserve(&self, load: &Load<'_>, index: usize, timeout: Duration) -> Result<Reservation> {
        let (mut units, mut wait, mut is_fresh) = (self.session.recent_units().await?, Duration::ZERO, false);
        loop {
            let round = Instant::now();
            let could_fit = units.iter().any(|unit| unit.capacity >= load.length);
            let refusal = match self.reserve_among(self.ranked(units, load.length, index), load, wait).await {
                Ok(reservation) => return Ok(reservation),
                Err(refusal) => refusal,
            };
            if refusal.kind() == ErrorKind::StoreFull && could_fit {
                self.crowded.iter().for_each(|crowded| self.session.controller.tell(crowded.clone()));
            }
            let left = timeout.saturating_sub(self.started.elapsed());
            // Another round would wait out the same silence again.
            let met_silence = refusal.kind() == ErrorKind::Unavailable && round.elapsed() >= TICK * SILENT_TICKS_MAX;
            if met_silence || is_fresh && !(refusal.kind() == ErrorKind::StoreFull && could_fit && !left.is_zero()) {
                return Err(refusal);
            }
            (units, wait, is_fresh) = (self.session.fetch_units().await?, left.min(WAIT_ON_ONE_UNIT_MAX), true);
        }
    }

    fn ranked(&self, units: Vec<Arc<Unit>>, length: u64, index: usize) -> Vec<Arc<Unit>> {
        if units.len() == 1 {
            return units;
        }
        let is_usable = |unit: &Unit| unit.capacity >= length && !unit.is_suspect();
        let emptiest = units.iter().filter(|unit| is_usable(unit)).map(|unit| unit.fullness()).fold(f64::MAX, f64::min);
        let rank = |unit: Arc<Unit>| {
            let (is_fuller, is_far) = (unit.fullness() > emptiest + FULLNESS_MARGIN, !unit.is_on_this_host);
            ((unit.capacity < length, unit.is_suspect(), is_fuller, is_far && !self.is_spread), unit)
        };
        let mut units: Vec<_> = units.into_iter().map(rank).collect();
        units.sort_by_key(|&(rank, _)| rank);
        let turn = self.turn + index;
        units.chunk_by_mut(|a, b| a.0 == b.0).for_each(|equals| equals.rotate_left(turn % equals.len()));
        units.into_iter().map(|(_, unit)| unit).collect()
    }

    /// Waits only on the first unit that is large enough.
    async fn reserve_among(&self, units: Vec<Arc<Unit>>, load: &Load<'_>, mut wait: Duration) -> Result<Reservation> {
        let mut refusal: Option<Error> = None;
        for unit in units {
            if unit.capacity < load.length && refusal.is_some() {
                break;
            }
            match unit.reserve(load, wait).await {
                Ok(reservation) => return Ok(reservation),
                Err(full) if full.kind() == ErrorKind::StoreFull => (refusal, wait) = (Some(full), Duration::ZERO),
                Err(failure) => refusal = refusal.or(Some(failure)),
            }
        }
        Err(refusal.unwrap_or_else(|| error!(Unavailable, "{} has no storage unit", self.session.controller.name())))
    }
}
