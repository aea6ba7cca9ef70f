//! Plays a plan against a deployment.

mod actions;
mod contents;
mod issuing;
mod tally;
mod timer;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use headrace::{Client, Options};
use headrace_client_core::{WireClient, connect_unrecorded, run_here, spawn};
use headrace_net::host::allow_all_descriptors;
use headrace_protocol::messages::Directory;
use headrace_protocol::{Result, ensure, error, size};
use tokio::sync::{Notify, oneshot};

use self::contents::Contents;
pub use self::tally::{Latencies, Tally};
use crate::plan::{Number, Plan, Schedule};

/// Beyond this many, workers share connections.
const CLIENTS_MAX: u64 = 4096;
/// Allowed to a client for each server: a worker with a few transfers at a time, and both ends if that is embedded.
const DESCRIPTORS_PER_SERVER: u64 = 8;
/// More would overflow a listener's backlog.
const DIALS_AT_ONCE: usize = 64;
/// Of the requests that are under way together. It bounds the replay's own memory under overload.
const BYTES_UNDER_WAY_MAX: u64 = 1 << 30;
/// Nor may they have more than one part in this many of the store, or puts that run ahead could fill it.
const STORE_SHARE_UNDER_WAY: u64 = 4;

#[derive(Clone, Copy)]
pub struct Load {
    pub window: Duration,
    pub is_per_worker: bool,
    /// Each has its own workers and partitions.
    pub copies: Number,
    pub size_scale: f64,
}

/// One run, with its own connections and its own partitions.
pub struct Player {
    plan: Arc<Plan>,
    load: Load,
    schedule: Schedule,
    contents: Contents,
    clients: Vec<Client>,
    /// Of the names of its partitions. It is random, so they are nobody else's.
    prefix: String,
    bytes_under_way_max: u64,
    tally: Mutex<Tally>,
    stop: Notify,
}

impl Player {
    pub async fn connect(plan: Arc<Plan>, load: Load, address: &str) -> Result<Arc<Self>> {
        let connect = || connect_unrecorded(address, Options::default());
        let (descriptors, mut clients) = (allow_all_descriptors(), vec![connect().await?]);
        let units = WireClient::of(&clients[0]).measure_units().await?;
        let clients_max = CLIENTS_MAX.min(descriptors / DESCRIPTORS_PER_SERVER / (1 + units.len() as u64));
        let others = stream::iter(1..clients_max.min(u64::from(plan.workers) * u64::from(load.copies)));
        // A worker of a running job has met the units.
        let join = |_| async {
            let client = connect().await?;
            WireClient::of(&client).measure_units().await.map(|_| client)
        };
        clients.extend(others.map(join).buffered(DIALS_AT_ONCE).try_collect::<Vec<_>>().await?);

        let capacities = Vec::from_iter(units.iter().map(|unit| unit.capacity));
        let capacity = capacities.iter().max().ok_or_else(|| error!(Unavailable, "the target has no storage unit"))?;
        let largest = plan.steps.iter().map(|step| plan.bytes_moved(&step.action, load.size_scale)).max().unwrap_or(0);
        ensure!(
            largest <= *capacity,
            StoreFull,
            "the largest request has {}, and the largest storage unit holds {}; lower --scale-sizes or add memory",
            size::display(largest),
            size::display(*capacity)
        );
        Ok(Arc::new(Self {
            schedule: Schedule::new(&plan, load.window, load.is_per_worker),
            contents: Contents::new(),
            prefix: format!("headrace-replay-{:016x}", u64::from_le_bytes(headrace_net::random())),
            bytes_under_way_max: (capacities.iter().sum::<u64>() / STORE_SHARE_UNDER_WAY).min(BYTES_UNDER_WAY_MAX),
            tally: Mutex::default(),
            stop: Notify::new(),
            plan,
            load,
            clients,
        }))
    }

    /// Removes its partitions at the end, however the run went.
    pub async fn play(self: &Arc<Self>) -> Result<Tally> {
        let (player, (sender, ended)) = (Arc::clone(self), oneshot::channel());
        // On the client's own runtime, a call costs no switch of threads.
        let _task = spawn(async move {
            let played = player.issue_all().await;
            _ = sender.send((played, player.clean_up().await));
        })?;
        let (played, cleaned) =
            ended.await.map_err(|_| error!(Unavailable, "the replay ended on an internal error"))?;
        if let Err(cause) = cleaned {
            crate::text::warn(format_args!("partitions named {}-* may be left: {cause}", self.prefix));
        }
        played.map(|()| std::mem::take(&mut *self.tally.lock().unwrap()))
    }

    /// Cancels the requests that are under way, and issues no more.
    pub fn stop(&self, reason: &str) {
        self.tally.lock().unwrap().stopped_by.get_or_insert_with(|| reason.to_owned());
        self.stop.notify_one();
    }

    /// The requests that have ended, and how many steps failed.
    pub fn progress(&self) -> (u64, u64) {
        let tally = self.tally.lock().unwrap();
        (tally.ended, tally.errors)
    }

    fn partition(&self, copy: Number, partition: Number) -> String {
        format!("{}-{copy}-{partition}", self.prefix)
    }

    async fn clean_up(&self) -> Result<()> {
        // A cancelled put may still be on its way. Each connection's requests are served in order.
        let flushes = self.clients.iter().map(async |it| run_here(&mut WireClient::of(it).ask(Directory {})).await);
        try_join_all(Vec::from_iter(flushes)).await?;
        for copy in 0..self.load.copies {
            for partition in (0..self.plan.partitions).map(|number| self.partition(copy, number)) {
                run_here(&mut self.clients[0].partition(&partition).remove()).await?;
            }
        }
        Ok(())
    }
}
