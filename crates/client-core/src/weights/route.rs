//! The ways by which a version's bytes can reach this host, from the best to the last resort.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use headrace_memory::Piece;
use headrace_protocol::messages::{Origin, RelayingHost, Stretch};
use headrace_protocol::{ErrorKind, Result, Slice, Slices, UnitId, error};

use crate::link::Unit;

pub struct Route {
    version: u64,
    units: BTreeMap<UnitId, Arc<Unit>>,
    /// The unit that keeps this host's copy.
    near: Option<Arc<Unit>>,
    upstream: Vec<RelayingHost>,
    failed: Mutex<BTreeSet<UnitId>>,
}

impl Route {
    pub fn new(version: u64, units: Vec<Arc<Unit>>, near: Option<UnitId>, upstream: Vec<RelayingHost>) -> Self {
        let units = BTreeMap::from_iter(units.into_iter().map(|unit| (unit.id, unit)));
        let near = near.and_then(|id| units.get(&id)).cloned();
        Self { version, units, near, upstream, failed: Mutex::default() }
    }

    /// Whether the stretch comes through the unit of this host.
    pub fn is_mirrored(&self, stretch: Stretch) -> bool {
        self.near.is_some() && self.units.get(&stretch.unit).is_some_and(|home| !home.is_on_this_host)
    }

    /// Has this host's unit fetch the slices, if it lacks them.
    pub async fn anticipate(&self, stretch: Stretch, slices: Slices) -> Result<()> {
        let home = self.home(stretch)?;
        match self.relays(home).split_first() {
            Some((near, others)) if near.is_on_this_host => {
                near.mirror(slices, self.origin(stretch, home, others)).await
            }
            _ => Ok(()),
        }
    }

    /// `whole` is the length of all that is being read.
    pub async fn read(&self, stretch: Stretch, reads: Vec<(Slice, Piece)>, whole: u64) -> Result<()> {
        let length = reads.iter().map(|(slice, _)| slice.length).sum();
        let (slices, mut targets): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
        let (slices, home) = (Slices::from_iter(slices), self.home(stretch)?);
        let relays = self.relays(home);
        for (index, relay) in relays.iter().enumerate() {
            let origin = Some(self.origin(stretch, home, &relays[index + 1..]));
            match relay.read_at_once(slices.clone(), origin, &mut targets, length, whole).await {
                Ok(pinned) if pinned.has_bytes() => return Ok(()),
                Err(full) if full.kind() == ErrorKind::StoreFull => {}
                // Its silence would be waited out again for each stretch.
                Err(loss) if loss.is_outage() => _ = self.failed.lock().unwrap().insert(relay.id),
                // It has tried all the other relays.
                _ => break,
            }
        }
        let pinned = home.read_at_once(slices, None, &mut targets, length, whole).await?;
        let freed = || error!(Unavailable, "it has been freed, since the connection to the controller had ended");
        pinned.has_bytes().then_some(()).ok_or_else(freed)
    }

    fn home(&self, stretch: Stretch) -> Result<&Arc<Unit>> {
        self.units.get(&stretch.unit).ok_or_else(|| error!(Unavailable, "storage unit {} is gone", stretch.unit))
    }

    /// The home's own host has no mirror of it.
    fn relays(&self, home: &Unit) -> Vec<&Arc<Unit>> {
        let others = self.upstream.iter().filter(|host| !host.units.contains(&home.id));
        let others = others.filter_map(|host| self.units.get(host.units.first()?));
        let failed = self.failed.lock().unwrap();
        self.near.iter().chain(others).filter(|unit| !home.is_on_this_host && !failed.contains(&unit.id)).collect()
    }

    fn origin(&self, stretch: Stretch, home: &Unit, relays: &[&Arc<Unit>]) -> Origin {
        let relays = relays.iter().map(|relay| relay.as_source()).collect();
        Origin { version: self.version, length: stretch.length, home: home.as_source(), relays, is_early: false }
    }
}
