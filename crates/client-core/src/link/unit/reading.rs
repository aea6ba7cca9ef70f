//! Reads a unit's bytes.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use headrace_memory::host::core_count;
use headrace_memory::{Arena, JointCopy, Piece};
use headrace_net::Socket;
use headrace_protocol::limits::LOAD_BYTES_MAX;
use headrace_protocol::messages::{Blame, Damage, Done, Origin, Pin, PinView, Ping, Pinned, Read};
use headrace_protocol::{Error, ErrorKind, Result, Slice, Slices, error};

use super::{Path, Unit, Way};
use crate::link::connection::Hold;
use crate::runtime::previews::Curtain;
use crate::runtime::{self, lanes};

/// Parts of one read that are asked for together, so that the disk works while this side copies.
const LOADS_AT_ONCE: usize = 8;

/// The result that a read is part of: its length, and what holds back its preview.
struct Whole {
    length: u64,
    curtain: Option<Curtain>,
}

impl Whole {
    fn of(length: u64) -> Self {
        Self { length, curtain: None }
    }
}

/// Of a read.
#[derive(Default)]
struct Part {
    slices: Slices,
    targets: Vec<Piece>,
    length: u64,
}

impl Unit {
    /// Copies `slices`, which have `length` bytes, into `targets`. `false` if one of them has been freed.
    ///
    /// It lifts the curtain once the bytes get on without this thread.
    pub async fn read(
        self: &Arc<Self>,
        slices: Slices,
        targets: Vec<Piece>,
        length: u64,
        curtain: Option<Curtain>,
    ) -> Result<bool> {
        let (way, all) = (self.connect().await?, Part { slices, targets, length });
        let outcomes = match lanes::part_bytes(length).filter(|_| matches!(way.1, Path::Tcp(_))) {
            None => self.read_part(&way, all, Whole { length, curtain }).await?,
            Some(part_bytes) => {
                let reads = all.cut(part_bytes).into_iter().map(|part| {
                    let (unit, way) = (Arc::clone(self), way.clone());
                    async move { unit.read_part(&way, part, Whole::of(length)).await }
                });
                lanes::run_all(reads.collect()).await?.concat()
            }
        };
        let damages = || outcomes.iter().filter_map(|pinned| pinned.damage.as_ref());
        if let Some(first) = damages().next() {
            let slices = damages().flat_map(|damage| damage.slices.iter()).collect();
            return Err(self.explain(Damage { slices, cause: first.cause.clone() }).await);
        }
        Ok(outcomes.iter().all(Pinned::has_bytes))
    }

    /// In several loads, if much of it is on disk.
    async fn read_part(&self, way: &Way, mut part: Part, whole: Whole) -> Result<Vec<Pinned>> {
        let slices = if self.has_disk() { part.slices.clone() } else { std::mem::take(&mut part.slices) };
        let whole_length = whole.length;
        let pinned = self.read_by(way, slices, None, &mut part.targets, part.length, whole).await?;
        if !pinned.is_too_large {
            return Ok(vec![pinned]);
        }
        let loads = stream::iter(part.cut(LOAD_BYTES_MAX)).map(|Part { slices, mut targets, length }| async move {
            self.read_by(way, slices, None, &mut targets, length, Whole::of(whole_length)).await
        });
        loads.buffer_unordered(LOADS_AT_ONCE).try_collect().await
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
        self.read_by(&self.connect().await?, slices, origin, targets, length, Whole::of(whole)).await
    }

    async fn read_by(
        &self,
        (control, path): &Way,
        slices: Slices,
        origin: Option<Origin>,
        targets: &mut Vec<Piece>,
        length: u64,
        whole: Whole,
    ) -> Result<Pinned> {
        match path {
            Path::Shared(arena) => {
                let (pinned, hold) = control.hold(Pin { slices, origin }).await?;
                if !pinned.has_bytes() {
                    return Ok(pinned);
                }
                let (arena, mut targets) = (Arc::clone(arena), std::mem::take(targets));
                arena.observe_page_epoch(pinned.page_epoch);
                if let Some(curtain) = whole.curtain.filter(|_| core_count() > 1) {
                    let copy = JointCopy::new(arena, pinned.extents.iter(), targets, Box::new(hold))?;
                    let for_helper = copy.clone();
                    drop(runtime::on_thread(move || for_helper.finish()));
                    curtain.lift().await;
                    runtime::copy(length, move |_| copy.finish()).await?;
                } else {
                    let copy = move |_: &_| {
                        let _pinned_until_copied = hold;
                        arena.read_part(pinned.extents.iter(), &mut targets, whole.length)
                    };
                    runtime::copy(length, copy).await??;
                }
                Ok(Pinned::default())
            }
            Path::Tcp(pool) => {
                // The first wait is for the answer, and the kernel takes that in by itself.
                drop(whole.curtain);
                let transfer = |socket: Socket| async move {
                    let confirms = socket.is_worth_lending(length, slices.iter().count());
                    let pinned = socket.begin_read(Read { slices, origin, confirms }).await?;
                    if pinned.as_ref().is_ok_and(Pinned::has_bytes) {
                        socket.receive(targets).await?;
                        if confirms {
                            socket.exchange::<Done>(Ping {}).await?;
                        }
                        targets.clear();
                    }
                    Ok((socket, pinned))
                };
                self.in_bulk(pool, transfer).await?
            }
        }
    }

    /// Where in which arena the bytes lie, and what keeps them there. `None` if they cannot be viewed.
    pub async fn pin_view(&self, request: PinView) -> Result<Option<(Arc<Arena>, Range<u64>, Hold)>> {
        let (control, Path::Shared(arena)) = self.connect().await? else { return Ok(None) };
        let (pinned, hold) = control.hold(request).await?;
        Ok(pinned.extents.iter().next().map(|extent| (arena, extent, hold)))
    }

    /// Has it fetch weights that will be read soon.
    pub async fn mirror(&self, slices: Slices, origin: Origin) -> Result<()> {
        let origin = Some(Origin { is_early: true, ..origin });
        self.connect().await?.0.hold(Pin { slices, origin }).await.map(drop)
    }
}

impl Part {
    fn cut(self, bytes_max: u64) -> Vec<Self> {
        let (mut parts, mut targets) = (Vec::<Self>::new(), VecDeque::from(self.targets));
        for mut slice in self.slices.iter() {
            while let Some(target) = targets.front_mut().filter(|_| slice.length > 0) {
                if parts.last().is_none_or(|part| part.length == bytes_max) {
                    parts.push(Self::default());
                }
                let part = parts.last_mut().expect("there is one by now");
                let length = slice.length.min(bytes_max - part.length).min(target.length() as u64);
                part.slices.push(Slice { length, ..slice });
                part.targets.push(target.split_to(length as usize));
                part.length += length;
                slice = Slice { offset: slice.offset + length, length: slice.length - length, ..slice };
                if target.length() == 0 {
                    targets.pop_front();
                }
            }
        }
        parts
    }
}
