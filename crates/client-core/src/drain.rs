//! Moves all that one unit has to the others, while clients go on. It runs in that unit's process.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use headrace_memory::{Buffer, Filling};
use headrace_net::Dialer;
use headrace_protocol::messages::{
    BeginDrain, DrainOutcome, EndDrain, ListPieces, PieceCursor, PieceList, Relocate, RowPiece,
};
use headrace_protocol::{Error, ErrorKind, Result, ensure, error, size};
use tokio::time::Instant;

use crate::calls::WireClient;
use crate::link::{Hold, Patience, Session, Unit};
use crate::runtime::Call;
use crate::transfer::{Liking, ReadPlan, store_bare};

/// Of one move, unless it is one piece.
const RUN_BYTES_MAX: u64 = 8 << 20;
/// A run is at most one part in this many of the memory of the largest other unit.
const MEMORY_SHARE: u64 = 8;
/// So that the link is busy while others are read from disk, or synced.
const MOVES_AT_ONCE: usize = 4;
const PAUSE_MIN: Duration = Duration::from_millis(10);

/// The unit takes no new cells for as long as a clone of this lives.
#[derive(Clone)]
pub struct Drain(Arc<Inner>);

struct Inner {
    session: Arc<Session>,
    unit: Arc<Unit>,
    _hold: Hold,
}

/// What one pass over the unit's pieces has met.
#[derive(Default)]
struct Pass {
    room_wait: Duration,
    has_moved: bool,
    /// The least that has found no room.
    too_long: Option<u64>,
    failure: Option<Error>,
}

struct Lent(Buffer);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl WireClient {
    /// For a server's own dealings with its controller.
    pub fn of_server(controller: String, dialer: Dialer) -> Self {
        Self::new(controller, dialer, None)
    }

    pub fn begin_drain(&self, incarnation: u64) -> Call<Drain> {
        self.call(|client| async move {
            let session = client.any_session().await?;
            let beginning = async {
                let unit = session.fetch_units().await?.into_iter().find(|unit| unit.incarnation == incarnation);
                let unit = unit.ok_or_else(|| error!(Unavailable, "the controller does not know the unit"))?;
                let (_, _hold) = session.controller.hold(BeginDrain { unit: unit.id }).await?;
                Ok(Drain(Arc::new(Inner { session: Arc::clone(&session), unit, _hold })))
            };
            session.outwait(Patience::FULL, beginning).await
        })
    }
}

impl Drain {
    /// Ends once the unit is empty, or else with why no more can be moved. It waits for those who read or write there.
    /// A move waits for room for `room_wait`, ahead of puts.
    pub fn empty(&self, room_wait: Duration) -> Call<()> {
        let inner = Arc::clone(&self.0);
        Call::new(async move { inner.session.outwait(Patience::FULL, inner.empty(room_wait)).await })
    }

    pub fn end(&self, outcome: DrainOutcome) -> Call<()> {
        let inner = Arc::clone(&self.0);
        Call::new(
            async move { inner.session.controller.ask(EndDrain { unit: inner.unit.id, outcome }).await.map(drop) },
        )
    }
}

impl Inner {
    async fn empty(&self, room_wait: Duration) -> Result<()> {
        loop {
            let (started, (usage, _)) = (Instant::now(), self.unit.status().await.usage?);
            if usage.is_draining && usage.held_bytes() == 0 && usage.waiting_writers == 0 {
                return Ok(());
            }
            match self.pass(room_wait).await? {
                Pass { has_moved: true, .. } => {}
                Pass { failure: Some(failure), .. } => return Err(failure),
                // A search costs the controller time.
                _ => tokio::time::sleep(PAUSE_MIN.max(2 * started.elapsed())).await,
            }
        }
    }

    async fn pass(&self, room_wait: Duration) -> Result<Pass> {
        let others =
            self.session.fetch_units().await?.into_iter().filter(|it| it.id != self.unit.id && !it.is_draining());
        let largest = others.map(|unit| unit.capacity).max();
        let (pass, bytes_max) = (
            Mutex::new(Pass { room_wait, ..Pass::default() }),
            (largest.unwrap_or(0) / MEMORY_SHARE).clamp(1, RUN_BYTES_MAX),
        );
        let listings = stream::try_unfold(Some(PieceCursor::default()), |cursor| async move {
            let Some(from) = cursor else { return Ok(None) };
            let (listed, kept) =
                self.session.controller.hold(ListPieces { unit: self.unit.id, from, bytes_max }).await?;
            ensure!(listed.pieces.is_empty() || largest.is_some(), StoreFull, "no other storage unit takes cells");
            let next = listed.next;
            Ok::<_, Error>(Some(((listed, kept), next)))
        });
        let moving = listings.try_for_each_concurrent(MOVES_AT_ONCE, |(listed, kept)| {
            let pass = &pass;
            async move {
                let _until_moved = kept;
                self.move_all(listed, bytes_max, pass).await;
                Ok(())
            }
        });
        moving.await.map(|()| pass.into_inner().unwrap())
    }

    /// A run that finds no room, or has damage, is halved, so that all that can move does.
    async fn move_all(&self, PieceList { partition, pieces, .. }: PieceList, bytes_max: u64, pass: &Mutex<Pass>) {
        let mut runs = VecDeque::from_iter((!pieces.is_empty()).then_some(&pieces[..]));
        while let Some(run) = runs.pop_front() {
            let length = run.iter().map(|piece| piece.length).sum();
            let has_no_room = pass.lock().unwrap().too_long.is_some_and(|too_long| length >= too_long);
            let is_hopeful = !has_no_room && (length <= 2 * bytes_max || run.len() == 1);
            if is_hopeful {
                let room_wait = pass.lock().unwrap().room_wait;
                let moved = self.move_run(partition.clone(), run, length, room_wait).await;
                let pass = &mut *pass.lock().unwrap();
                let Err(failure) = moved else {
                    pass.has_moved = true;
                    continue;
                };
                let kind = pass.failure.insert(failure).kind();
                if kind == ErrorKind::StoreFull {
                    pass.too_long = Some(length.min(pass.too_long.unwrap_or(length)));
                } else if kind != ErrorKind::CorruptData {
                    return;
                }
            }
            if run.len() > 1 {
                let (first, second) = run.split_at(run.len() / 2);
                runs.extend([first, second]);
            }
        }
    }

    async fn move_run(
        &self,
        partition: Option<String>,
        run: &[RowPiece],
        length: u64,
        room_wait: Duration,
    ) -> Result<()> {
        let refusal = |cause| error!(StoreFull, "cannot allocate {}: {cause}", size::display(length));
        let (mut filling, mut plan, mut end) =
            (Filling::new(length as usize).map_err(refusal)?, ReadPlan::default(), 0);
        for piece in run {
            plan.add(self.unit.id, piece.slice(), filling.piece(end..end + piece.length as usize));
            end += piece.length as usize;
        }
        // Only weights can be freed meanwhile.
        if !plan.read(&self.session).await? {
            return Ok(());
        }
        let (bytes, lengths) =
            (Bytes::from_owner(Lent(filling.finish())), Vec::from_iter(run.iter().map(|it| it.length)));
        let lengths = partition.is_some().then_some(&lengths[..]);
        // The unit's whole host is likely to go.
        let (to, space) = store_bare(&self.session, vec![bytes], lengths, Liking::Far, room_wait).await?;
        self.session.controller.ask(Relocate { unit: self.unit.id, partition, pieces: run.to_vec(), to }).await?;
        space.forget();
        Ok(())
    }
}
