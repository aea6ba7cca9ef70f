//! One life of a client.

use std::ops::Range;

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

/// A slice of a value. Its bounds may count from the end, lie past it, or cross.
pub fn draw_range(dice: &mut Dice) -> Range<i64> {
    let start = dice.skewed(3000) as i64 * dice.pick(&[1, 1, -1]);
    start..dice.skewed(3000) as i64 * dice.pick(&[1, -1]) + dice.pick(&[0, start])
}

pub fn part_of<'a>(bytes: &'a [u8], range: &Range<i64>) -> &'a [u8] {
    let length = bytes.len() as i64;
    let [start, end] =
        [range.start, range.end].map(|it| if it < 0 { it + length } else { it }.clamp(0, length) as usize);
    &bytes[start..end.max(start)]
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

    pub fn now_ms(&self) -> u64 {
        self.plug.world.get().now_ms
    }

    /// Whether it may have lost a lease that it asked for at that time, through no fault of the servers.
    pub fn was_cut_off(&self, since_ms: u64) -> bool {
        let world = self.plug.world.get();
        let spells = world.lives[self.plug.process].cut_off_ms.iter().filter(|it| it.end + CUT_OFF_MS_MAX > since_ms);
        spells.map(|spell| spell.end - spell.start).sum::<u64>() > CUT_OFF_MS_MAX
    }

    pub fn count(&self, what: &'static str) {
        self.plug.world.get().count(what);
    }

    pub fn tell(&self, event: std::fmt::Arguments<'_>) {
        self.plug.world.get().tell(format_args!("process {}: {event}", self.plug.process));
    }

    pub async fn pause(&self, most_ms: u64) {
        self.sleep(self.dice().skewed(most_ms)).await;
    }

    pub async fn sleep(&self, time_ms: u64) {
        tokio::time::sleep(alarm_in(&self.plug.world, self.plug.process, time_ms)).await;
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
