//! Fetches weights from other units, chunk by chunk, and passes each on as soon as it is here.
//!
//! A request names the units to ask. Each of those does the same for what it lacks, so a chunk crosses each link once, and
//! no unit depends on the readers of another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, TryStreamExt, future, stream};
use headrace_protocol::limits::STRETCH_BYTES_MAX;
use headrace_protocol::messages::{Origin, Read};
use headrace_protocol::{AllocationId, Error, ErrorKind, Extents, Result, Slice, Slices, ensure};
use headrace_store::Chunk;

use super::Unit;
use crate::platform::crashed;

/// Each host in the line lags behind the one before by the chunks that are under way.
const CHUNK_BYTES: u64 = 2 << 20;
const CHUNKS_AT_ONCE: usize = 4;
/// Where the link is the limit, more only fill its queue, and so hold up the acknowledgements of what this host receives.
const CHUNKS_AT_ONCE_IF_SLOW: usize = 2;
const SLOW_CHUNK_TIME: Duration = Duration::from_millis(30);

/// It goes on if those who wait for it give up.
pub type Fetch = future::Shared<future::BoxFuture<'static, Result<()>>>;

/// Keeps a mirror from giving way. It must not be dropped within [`Unit::change`].
pub struct MirrorUse {
    unit: Arc<Unit>,
    chunk: Chunk,
    allocation: AllocationId,
}

impl Drop for MirrorUse {
    fn drop(&mut self) {
        // Without the lock, the server is stopping on a panic.
        if !self.unit.state.is_poisoned() {
            self.unit.change(|state| state.store.leave_mirror(self.chunk));
        }
    }
}

impl Unit {
    /// Returns the slices of this unit that have the same bytes.
    pub async fn mirror(self: &Arc<Self>, origin: Origin, slices: &Slices) -> Result<(Slices, Vec<MirrorUse>)> {
        let allocation = slices.iter().next().map_or(0, |slice| slice.allocation);
        let is_within = |slice: Slice| slice.allocation == allocation && slice.range().end <= origin.length;
        let is_sound = origin.length <= STRETCH_BYTES_MAX && slices.iter().all(is_within);
        ensure!(is_sound, InvalidInput, "the slices do not lie in one stretch of weights");

        let mut uses = Vec::from_iter((0..origin.length.div_ceil(CHUNK_BYTES)).map(|_| None::<MirrorUse>));
        let mut mirrored = Slices::default();
        for wanted in slices.iter().map(|slice| slice.range()).filter(|range| !range.is_empty()) {
            for index in wanted.start / CHUNK_BYTES..wanted.end.div_ceil(CHUNK_BYTES) {
                let (start, end) = (index * CHUNK_BYTES, origin.length.min((index + 1) * CHUNK_BYTES));
                let slice = Slice::new(allocation, start..end);
                let chunk = Chunk { version: origin.version, home: origin.home.incarnation, slice };
                let used = match &mut uses[index as usize] {
                    Some(used) => used,
                    unused => unused.insert(self.use_mirror(chunk, origin.is_early)?),
                };
                mirrored
                    .push(Slice::new(used.allocation, wanted.start.max(start) - start..wanted.end.min(end) - start));
            }
        }
        let (uses, origin) = (Vec::from_iter(uses.into_iter().flatten()), Arc::new(origin));
        let fillings = Vec::from_iter(uses.iter().map(|used| self.fill_mirror(used.chunk, &origin)));
        let at_once = if self.peers.is_link_slow.load(Relaxed) { CHUNKS_AT_ONCE_IF_SLOW } else { CHUNKS_AT_ONCE };
        stream::iter(fillings).buffer_unordered(at_once).try_collect::<()>().await?;
        Ok((mirrored, uses))
    }

    fn use_mirror(self: &Arc<Self>, chunk: Chunk, is_early: bool) -> Result<MirrorUse> {
        let allocation = self.change(|state| {
            state.store.use_mirror(chunk, is_early).inspect(|_| self.demand.note(&state.store.usage()))
        })?;
        Ok(MirrorUse { unit: Arc::clone(self), chunk, allocation })
    }

    async fn fill_mirror(self: &Arc<Self>, chunk: Chunk, origin: &Arc<Origin>) -> Result<()> {
        // The fetch has a use of its own, since the kernel writes to the mirror until it ends.
        let (runtime, used) = (self.peers.runtime()?, self.use_mirror(chunk, true)?);
        let (sender, outcome) = tokio::sync::oneshot::channel();
        let mut unfetched = None;
        let fetch = self.change(|state| {
            let extents = state.store.unfilled_mirror(chunk)?;
            let begin = || {
                unfetched = Some(extents);
                outcome.map(|sent| sent.unwrap_or_else(|_| Err(crashed()))).boxed().shared()
            };
            Some(state.fetches.entry(chunk).or_insert_with(begin).clone())
        });
        if let Some(extents) = unfetched {
            let origin = Arc::clone(origin);
            runtime.spawn(async move {
                let started = Instant::now();
                let fetched = used.unit.fetch(chunk.slice, &origin, &extents).await;
                used.unit.peers.is_link_slow.store(started.elapsed() >= SLOW_CHUNK_TIME, Relaxed);
                used.unit.change(|state| {
                    state.fetches.remove(&chunk);
                    if fetched.is_ok() {
                        state.store.note_mirror_filled(chunk);
                        state.traffic.peer_read += chunk.slice.length;
                    }
                });
                _ = sender.send(fetched);
            });
        }
        future::OptionFuture::from(fetch).await.unwrap_or(Ok(()))
    }

    async fn fetch(&self, slice: Slice, origin: &Origin, extents: &Extents) -> Result<()> {
        let slices = Slices::from_iter([slice]);
        for (index, relay) in origin.relays.iter().enumerate().filter(|(_, relay)| !self.peers.is_suspect(relay)) {
            let rest = Origin {
                relays: origin.relays[index + 1..].to_vec(),
                home: origin.home.clone(),
                is_early: false,
                ..*origin
            };
            match self
                .peers
                .read(relay, Read { slices: slices.clone(), origin: Some(rest), confirms: false }, &self.arena, extents)
                .await
            {
                Err(loss) => tracing::warn!("weights have to come another way: {loss}"),
                Ok(Err(full)) if full.kind() == ErrorKind::StoreFull => {}
                // It has tried all the rest. To try them again here would double the attempts with each host.
                Ok(answer) => return answer,
            }
        }
        let read =
            self.peers.read(&origin.home, Read { slices, origin: None, confirms: false }, &self.arena, extents).await;
        // Lasting, so that those further down do not take it for a loss of this unit.
        read.map_err(Error::lasting)?
    }
}
