use std::time::{Duration, Instant};

use headrace::Client;
use headrace_client_core::{WireClient, whole_millis};
use headrace_observe::DEFAULT_ADDRESS;
use headrace_observe::output::{print, printable, to_ascii};
use headrace_protocol::messages::{AskToDrain, Contact, Directory, DrainOutcome, DrainState, ShowDrain};
use headrace_protocol::{Result, UnitId, ensure, error, size};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::leaving::DRAIN_TIMEOUT;

const POLL_PERIOD: Duration = Duration::from_millis(50);
/// For this long the unit may be neither draining nor done: at the start, and between its attempts.
const IDLE_TIME_MAX: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Arguments {
    /// Its id or its address, as `status` shows them
    unit: String,
    /// The controller's address
    #[arg(long, env = "HEADRACE_ADDRESS", default_value = DEFAULT_ADDRESS)]
    address: String,
    /// How long the unit may take
    #[arg(long, value_name = "SECONDS", default_value_t = DRAIN_TIMEOUT.as_secs(), value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { unit, address, timeout, json }: &Arguments) -> Result<()> {
    let client = Client::connect(address).wait()?;
    let (client, started) = (WireClient::of(&client), Instant::now());
    let (unit, contact) = find(client, unit)?;
    ensure!(
        !contact.is_beside_controller,
        InvalidInput,
        "storage unit {unit} is in the controller's process, and ends with that"
    );
    client.ask(AskToDrain { unit, timeout_ms: whole_millis(Duration::from_secs(*timeout)) }).wait()?;
    let (moved_bytes, DrainOutcome { left_bytes, cause, is_leaving }) = follow(client, unit, contact.stored)?;
    let (seconds, [moved, left]) = (started.elapsed().as_secs_f64(), [moved_bytes, left_bytes].map(size::display));
    print(&match json {
        true => {
            to_ascii(&json!({"unit": unit, "moved_bytes": moved_bytes, "left_bytes": left_bytes, "seconds": seconds}))
        }
        false => format!("storage unit {unit} has moved {moved} in {seconds:.1} s"),
    })?;
    let fate = if is_leaving { "it has ended" } else { "it goes on serving" };
    ensure!(left_bytes == 0, StoreFull, "{left} are left in storage unit {unit}, and {fate}: {}", printable(&cause));
    Ok(())
}

fn find(client: &WireClient, wanted: &str) -> Result<(UnitId, Contact)> {
    let contacts = client.ask(Directory {}).wait()?.contacts;
    let known =
        Vec::from_iter(contacts.iter().map(|(id, it)| format!("{id} at {}", it.address.escape_debug()))).join(", ");
    let found =
        contacts.into_iter().find(|(id, contact)| [&id.to_string(), &contact.address].contains(&&wanted.trim().into()));
    found.ok_or_else(|| error!(NotFound, "there is no storage unit {wanted:?}; there are: {known}"))
}

/// Shows the progress. Returns the bytes that were moved, and how it has ended.
fn follow(client: &WireClient, unit: UnitId, expected_bytes: u64) -> Result<(u64, DrainOutcome)> {
    let style = ProgressStyle::with_template("{bar:40} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}");
    let bar = ProgressBar::new(expected_bytes).with_style(style.expect("the template is sound"));
    let mut last_active = Instant::now();
    loop {
        let DrainState { is_under_way, moved_bytes, outcome } = client.ask(ShowDrain { unit }).wait()?;
        if let Some(outcome) = outcome {
            return Ok((moved_bytes, outcome));
        }
        bar.set_length(expected_bytes.max(moved_bytes));
        bar.set_position(moved_bytes);
        last_active = if is_under_way { Instant::now() } else { last_active };
        ensure!(
            last_active.elapsed() < IDLE_TIME_MAX,
            Unavailable,
            "storage unit {unit} is not draining: it has died or is silent, or the controller has restarted; see `headrace status`"
        );
        std::thread::sleep(POLL_PERIOD);
    }
}
