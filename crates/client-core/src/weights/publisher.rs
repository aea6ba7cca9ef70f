//! One part of a version, on its way in.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use headrace_memory::Piece;
use headrace_protocol::limits::STRETCH_BYTES_MAX;
use headrace_protocol::messages::{
    BeginPart, LeaveParts, MakeRoom, Part, PartBegun, PartTerms, PublishPart, Stretch, TensorPlace, TensorPlaces,
};
use headrace_protocol::{Blobs, ErrorKind, Result, ensure, error, size};
use prost::Message;

use super::stream::Stream;
use crate::calls::{PUT_TIMEOUT, WireClient};
use crate::link::{Hold, Patience, Session};
use crate::runtime::{Call, notice_cancellation};
use crate::transfer::{Liking, ReadPlan, store_bare};

/// A stretch is at most one part in this many of the largest unit's memory, so that a version can use nearly all that is free.
const MEMORY_SHARE: u64 = 16;
/// So that one's round trips hide behind the copying of others.
const STRETCHES_AT_ONCE: usize = 3;

/// Its calls have to be made one after another. Until the commit, its space is given up with the last clone.
#[derive(Clone)]
pub struct Publisher(Arc<Inner>);

struct Inner {
    session: Arc<Session>,
    terms: PartTerms,
    timeout: Duration,
    patience: Patience,
    begun: Hold,
    newest_bytes: u64,
    written: Mutex<(Stream, Vec<Hold>)>,
}

impl WireClient {
    /// `timeout` is for each wait for room, or for a restart.
    pub fn begin_part(&self, terms: PartTerms, timeout: Option<Duration>) -> Call<Publisher> {
        self.call(|client| async move {
            let (patience, timeout) = (Patience::of(timeout), timeout.unwrap_or(PUT_TIMEOUT));
            let session = client.session_within(patience).await?;
            let beginning = session.controller.hold(BeginPart { terms: terms.clone() });
            let (PartBegun { newest_bytes }, begun) = session.outwait(patience, beginning).await?;
            Ok(Publisher(Arc::new(Inner {
                session,
                terms,
                timeout,
                patience,
                begun,
                newest_bytes,
                written: Mutex::default(),
            })))
        })
    }

    /// Lets the parts that it has published outlast it.
    pub fn leave_parts(&self) {
        self.current_session().into_iter().for_each(|session| session.controller.tell(LeaveParts {}));
    }
}

impl Publisher {
    /// Adds `parts` to the end of the stream.
    pub fn write(&self, parts: Vec<Bytes>) -> Call<()> {
        let inner = Arc::clone(&self.0);
        Call::new(async move {
            let memories = inner.await_memories().await?;
            let added: u64 = parts.iter().map(|part| part.len() as u64).sum();
            let length = inner.written.lock().unwrap().0.length() + added;
            let room = memories.iter().fold(0u64, |room, &memory| room.saturating_add(memory));
            let [needed, newest, all] = [length, inner.newest_bytes, room].map(size::display);
            ensure!(
                length.saturating_add(inner.newest_bytes) <= room,
                StoreFull,
                "no room for {needed} beside the {newest} of the newest version: all units together have {all} of `memory`"
            );

            let stretch_bytes = memories.iter().max().map_or(1, |most| most / MEMORY_SHARE).clamp(1, STRETCH_BYTES_MAX);
            let storings = Vec::from_iter(cut(parts, stretch_bytes as usize).into_iter().map(|it| inner.store(it)));
            let stored: Vec<_> = stream::iter(storings).buffered(STRETCHES_AT_ONCE).try_collect().await?;
            // A caller who cancelled during the copy may already have changed the source.
            notice_cancellation().await;
            let (stream, holds) = &mut *inner.written.lock().unwrap();
            for (stretch, hold) in stored {
                stream.push(stretch);
                holds.push(hold);
            }
            Ok(())
        })
    }

    /// Fills each target with what has been written from its start on.
    pub fn read(&self, targets: Vec<(u64, Piece)>) -> Result<Call<()>> {
        let (inner, mut plan) = (Arc::clone(&self.0), ReadPlan::default());
        for (stretch, reads) in inner.written.lock().unwrap().0.errands(targets)? {
            reads.into_iter().for_each(|(slice, target)| plan.add(stretch.unit, slice, target));
        }
        Ok(Call::new(async move {
            let is_read = inner.session.outwait(inner.patience, plan.read(&inner.session)).await?;
            is_read.then_some(()).ok_or_else(|| error!(Unavailable, "the part's space was given up"))
        }))
    }

    pub fn commit(&self, names: Blobs, tensors: Vec<TensorPlace>, metadata: Vec<u8>) -> Call<()> {
        let inner = Arc::clone(&self.0);
        Call::new(async move {
            let (stream, holds) = std::mem::take(&mut *inner.written.lock().unwrap());
            let places = TensorPlaces { tensors }.encode_to_vec().into();
            let part = Part { names, places, stretches: stream.stretches().collect() };
            let publishing = inner.session.controller.ask(PublishPart {
                terms: inner.terms.clone(),
                part,
                metadata,
                begun: inner.begun.request,
            });
            inner.session.outwait(inner.patience, publishing).await?;
            holds.into_iter().for_each(Hold::forget);
            Ok(())
        })
    }
}

impl Inner {
    /// The units' budgets.
    async fn await_memories(&self) -> Result<Vec<u64>> {
        let mut attempts = self.session.attempts(self.patience);
        loop {
            let units = self.session.outwait(self.patience, self.session.fetch_units()).await?;
            if !units.is_empty() {
                return Ok(units.iter().map(|unit| unit.capacity).collect());
            }
            attempts.after(error!(Unavailable, "{} has no storage unit", self.session.controller.name())).await?;
        }
    }

    async fn store(&self, parts: Vec<Bytes>) -> Result<(Stretch, Hold)> {
        let length = parts.iter().map(|part| part.len() as u64).sum();
        let attempt = |timeout| {
            self.session
                .outwait(self.patience, store_bare(&self.session, parts.clone(), None, Liking::VeryNear, timeout))
        };
        let placed = match attempt(Duration::ZERO).await {
            Err(full) if full.kind() == ErrorKind::StoreFull => {
                let making_room = self.session.controller.ask(MakeRoom { terms: self.terms.clone() });
                self.session.outwait(self.patience, making_room).await?;
                attempt(self.timeout).await
            }
            placed => placed,
        };
        let (place, hold) = placed.map_err(|failure| match failure.kind() {
            ErrorKind::StoreFull => failure.remark(
                "weights stay in memory, where a version has to fit beside the newest and any that are open or lack parts",
            ),
            _ => failure,
        })?;
        Ok((Stretch { unit: place.unit, allocation: place.allocation, length }, hold))
    }
}

/// Into runs of `length` bytes, and a shorter one at the end.
fn cut(parts: Vec<Bytes>, length: usize) -> Vec<Vec<Bytes>> {
    let (mut runs, mut room) = (Vec::<Vec<Bytes>>::new(), 0);
    for mut part in parts {
        while !part.is_empty() {
            if room == 0 {
                runs.push(Vec::new());
                room = length;
            }
            let taken = part.split_to(room.min(part.len()));
            room -= taken.len();
            runs.last_mut().expect("there is one by now").push(taken);
        }
    }
    runs
}
