//! A version that is open.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, TryStreamExt, stream};
use headrace_memory::Piece;
use headrace_protocol::messages::{EVERY_TENSOR, OpenVersion, OpenedVersion, Part, Stretch, TensorPlace, TensorPlaces};
use headrace_protocol::{Result, Slice, Slices, UnitId, ensure, error, frame};
use xxhash_rust::xxh3::xxh3_64;

use super::route::Route;
use super::stream::Stream;
use crate::calls::WireClient;
use crate::link::{Hold, Patience, Unit};
use crate::runtime::{self, Call, Task};

/// Of those that are read from where they lie. Through a mirror it is one, since hosts further down wait for the first.
const STRETCHES_AT_ONCE: usize = 3;

/// Which version to open, and what to read of it.
pub struct Wish {
    /// Without `near` and `selection`.
    pub request: OpenVersion,
    pub names: Option<BTreeSet<String>>,
}

/// The version is kept until this is closed or dropped.
pub struct VersionReader {
    pub version: i64,
    /// A tag.
    pub metadata: Vec<u8>,
    /// Of those that were asked for, the ones that it has, in the order in which they were published.
    pub tensors: Vec<(String, TensorPlace)>,
    source: Arc<(Stream, Route)>,
    held: Mutex<Option<Held>>,
}

struct Held {
    hold: Hold,
    anticipation: Option<Task<()>>,
}

impl WireClient {
    pub fn open_version(&self, Wish { mut request, names }: Wish) -> Call<VersionReader> {
        self.call(|client| async move {
            let patience = Patience::for_news(request.timeout_ms);
            let session = client.session_within(patience).await?;
            let opening = async {
                request.selection = names.as_ref().map_or(EVERY_TENSOR, |it| xxh3_64(format!("{it:?}").as_bytes()));
                request.near = on_this_host(&session.recent_units().await?);
                let mut _earlier = None;
                loop {
                    let (opened, mut hold) = session.controller.hold(request.clone()).await?;
                    hold.has_failed = true;
                    let units = session.fetch_units().await?;
                    let near = std::mem::replace(&mut request.near, on_this_host(&units));
                    if near == request.near {
                        return Ok((opened, hold, units, near.first().copied()));
                    }
                    // Units have come or gone during the wait.
                    _earlier = Some(hold);
                }
            };
            let (opened, hold, units, near) = session.await_news(patience, opening).await?;
            let OpenedVersion { id, version, metadata, parts, upstream } = opened;
            let (stream, mut tensors) = join(parts)?;
            tensors.retain(|(name, _)| names.as_ref().is_none_or(|names| names.contains(name)));
            let source = Arc::new((stream, Route::new(id, units, near, upstream)));
            let held = Mutex::new(Some(Held { hold, anticipation: None }));
            Ok(VersionReader { version, metadata, tensors, source, held })
        })
    }
}

fn on_this_host(units: &[Arc<Unit>]) -> Vec<UnitId> {
    units.iter().filter(|unit| unit.is_on_this_host).map(|unit| unit.id).collect()
}

/// Lays the parts' streams end to end.
fn join(parts: Vec<Part>) -> Result<(Stream, Vec<(String, TensorPlace)>)> {
    let (mut stream, mut tensors) = (Stream::default(), Vec::new());
    for Part { names, places, stretches } in parts {
        let (names, TensorPlaces { tensors: places }) = (names.keys()?, frame::decode(&places)?);
        ensure!(names.len() == places.len(), InvalidInput, "a part's names do not match its tensors");
        let start = stream.length();
        let placed = places.into_iter().map(|it| TensorPlace { start: start.saturating_add(it.start), ..it });
        tensors.extend(names.into_iter().map(String::from).zip(placed));
        stretches.into_iter().for_each(|stretch| stream.push(stretch));
    }
    Ok((stream, tensors))
}

impl VersionReader {
    /// Fills each target with the stream's bytes from its start on. The read begins at once, in the background.
    pub fn read(&self, targets: Vec<(u64, Piece)>) -> Result<Call<()>> {
        {
            let held = &mut *self.held.lock().unwrap();
            let held = held.as_mut().ok_or_else(|| error!(InvalidInput, "version {} is closed", self.version))?;
            if held.anticipation.is_none() {
                held.anticipation = Some(self.anticipate()?);
            }
        }
        let (source, version) = (Arc::clone(&self.source), self.version);
        let whole = targets.iter().map(|(_, target)| target.length() as u64).sum();
        let errands = source.0.errands(targets)?;
        let mut call = Call::new(async move {
            let route = &source.1;
            let is_mirrored = errands.iter().any(|&(stretch, _)| route.is_mirrored(stretch));
            let reads = Vec::from_iter(errands.into_iter().map(|(stretch, reads)| route.read(stretch, reads, whole)));
            let reading = stream::iter(reads).buffer_unordered(if is_mirrored { 1 } else { STRETCHES_AT_ONCE });
            reading.try_collect().await.map_err(|cause| cause.context(format_args!("cannot read version {version}")))
        });
        call.move_to_background()?;
        Ok(call)
    }

    /// With `is_loaded`, those who watch are told that the reader has this version now.
    pub fn close(&self, is_loaded: bool) {
        if let Some(Held { mut hold, .. }) = self.held.lock().unwrap().take() {
            hold.has_failed = !is_loaded;
        }
    }

    /// Keeps this host's link busy while the caller works on what it has read.
    fn anticipate(&self) -> Result<Task<()>> {
        let (stream, route) = &*self.source;
        let mut wanted = BTreeMap::<usize, (Stretch, Vec<Slice>)>::new();
        let located =
            self.tensors.iter().flat_map(|(_, it)| stream.locate(it.start..it.start.saturating_add(it.length)));
        for (index, stretch, slice) in located.filter(|&(_, stretch, _)| route.is_mirrored(stretch)) {
            wanted.entry(index).or_insert_with(|| (stretch, Vec::new())).1.push(slice);
        }
        let source = Arc::clone(&self.source);
        runtime::spawn(async move {
            for (stretch, slices) in wanted.into_values() {
                // The reads deal with any failure.
                if source.1.anticipate(stretch, Slices::union(slices)).await.is_err() {
                    break;
                }
            }
        })
    }
}
