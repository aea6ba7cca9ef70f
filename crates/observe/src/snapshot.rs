use headrace::{Call, Client};
use headrace_client_core::{UnitStatus, WireClient, wait_for};
use headrace_net::TICK;
use headrace_protocol::messages::{Inspect, PartitionStatistics, Statistics, Usage};
use headrace_protocol::{Result, error};

/// For each of a snapshot's two steps. Prometheus gives a scrape 10 s by default.
const TICKS_MAX: u32 = 4;

/// What the controller and the units say at one moment.
pub struct Snapshot {
    /// Its partitions are sorted by name.
    pub controller: Statistics,
    /// Sorted by id.
    pub units: Vec<UnitStatus>,
}

impl Snapshot {
    pub fn take(client: &Client) -> Result<Self> {
        let mut controller = patiently(WireClient::of(client).inspect(Inspect {}))?;
        controller.partitions.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { controller, units: patiently(WireClient::of(client).measure_units())? })
    }

    pub fn partition(&self, name: &str) -> Option<&PartitionStatistics> {
        let partitions = &self.controller.partitions;
        partitions.binary_search_by(|it| it.name.as_str().cmp(name)).ok().map(|index| &partitions[index])
    }

    /// The units that have answered.
    pub fn usages(&self) -> impl Iterator<Item = (&UnitStatus, &Usage)> {
        self.units.iter().filter_map(|unit| Some((unit, &unit.usage.as_ref().ok()?.0)))
    }
}

fn patiently<T: Send + 'static>(mut call: Call<T>) -> Result<T> {
    let answer = (0..TICKS_MAX).find_map(|_| wait_for(&mut call, TICK).transpose());
    answer.unwrap_or_else(|| Err(error!(Unavailable, "the controller has not answered for {:?}", TICK * TICKS_MAX)))
}
