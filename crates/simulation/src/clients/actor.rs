//! One life of a client.

use headrace_client_core::api::{Call, Client, Options, Result};
use headrace_client_core::{connect_unrecorded, run_here};

use crate::cluster::{ADDRESS, TOKEN};
use crate::dice::Dice;
use crate::network::Plug;
use crate::process::alarm_in;

/// The shortest grace, less the time that a new connection can take.
const CUT_OFF_MS_MAX: u64 = 1200;

#[derive(Clone)]
pub struct Actor {
    pub client: Client,
    plug: Plug,
}

/// What a value with that number consists of.
pub fn payload(number: u64) -> Vec<u8> {
    let mut dice = Dice(number);
    let mut bytes = vec![0; dice.skewed(6000) as usize];
    dice.fill(&mut bytes);
    bytes
}

impl Actor {
    pub async fn connect(plug: Plug) -> Self {
        for pause_ms in (10..).step_by(10) {
            if let Ok(client) = run_here(&mut connect_unrecorded(ADDRESS, Options::default().token(TOKEN))).await {
                return Self { client, plug };
            }
            tokio::time::sleep(alarm_in(&plug.world, plug.process, pause_ms)).await;
        }
        unreachable!("a schedule ends long before that")
    }

    pub fn dice(&self) -> Dice {
        self.plug.world.get().dice.fork()
    }

    /// Whether it may have lost a lease through no fault of the servers.
    pub fn was_cut_off(&self) -> bool {
        self.plug.world.get().lives[self.plug.process].cut_off_ms > CUT_OFF_MS_MAX
    }

    pub fn count(&self, what: &'static str) {
        self.plug.world.get().count(what);
    }

    pub fn tell(&self, event: std::fmt::Arguments<'_>) {
        self.plug.world.get().tell(format_args!("process {}: {event}", self.plug.process));
    }

    pub async fn pause(&self, most_ms: u64) {
        tokio::time::sleep(alarm_in(&self.plug.world, self.plug.process, self.dice().skewed(most_ms))).await;
    }

    pub async fn call<T: Send + 'static>(&self, mut call: Call<T>) -> Result<T> {
        let outcome = run_here(&mut call).await;
        self.count("calls");
        outcome
    }

    /// No fault lasts as long as a call waits, so the call has to succeed.
    pub async fn insist<T: Send + 'static>(&self, call: Call<T>) -> T {
        self.call(call).await.unwrap_or_else(|error| panic!("a client sees an error: {error}"))
    }
}
