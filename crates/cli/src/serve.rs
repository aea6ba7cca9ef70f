use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use headrace_observe::{DEFAULT_ADDRESS, Exporter};
use headrace_protocol::{Result, error, size};
use headrace_server::{Config, Role, Server, SpillConfig, default_data_dir};
use tokio::signal::unix::{SignalKind, signal};

use crate::leaving::{DRAIN_TIMEOUT, Occasion, describe_cells, drain, drain_on_request};
use crate::log_to_stderr;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to listen; port 0 picks a free one [default: 127.0.0.1:7733, or a free port with --join]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where other hosts reach this server, if that is not where it listens
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// The storage unit's byte budget, such as 4GiB [default: half of the memory limit]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Option<u64>,
    /// The controller's byte budget, for keys and tags [default: as much as the units have, up to a quarter of the memory limit]
    #[arg(long, value_name = "SIZE", value_parser = size::parse, conflicts_with = "join")]
    controller_memory: Option<u64>,
    /// Spill to this folder when memory runs short; repeat it for several disks
    #[arg(long, value_name = "FOLDER")]
    spill_dir: Vec<PathBuf>,
    /// Keep all that is confirmed in this folder, through restarts; give it to every server [default: HEADRACE_DATA_DIR]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// The byte budget of the data folder, or of all spill folders together [default: 90% of their free space]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    disk: Option<u64>,
    /// Serve Prometheus metrics at http://HOST:PORT/metrics, to anyone who can reach it
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "join")]
    metrics: Option<String>,
    /// Run only a storage unit, and join this controller
    #[arg(long, value_name = "HOST:PORT")]
    join: Option<String>,
    /// How long to keep trying to reach the controller [default: 300, but only one attempt at the start]
    #[arg(long, value_name = "SECONDS", requires = "join")]
    wait: Option<u64>,
    /// Run only a controller
    #[arg(long, conflicts_with_all = ["join", "memory", "keep_warm", "spill_dir", "disk"])]
    controller_only: bool,
    /// How long freed memory is kept for reuse before it goes back to the system
    #[arg(long, value_name = "SECONDS", default_value_t = Config::default().keep_warm.as_secs())]
    keep_warm: u64,
    /// How long the unit may take to move its cells to others after a SIGTERM
    #[arg(long, value_name = "SECONDS", requires = "join", default_value_t = DRAIN_TIMEOUT.as_secs())]
    drain_timeout: u64,
    /// Encrypt TCP connections within this host too
    #[arg(long)]
    encrypt: bool,
    /// Do not encrypt connections between hosts, on a network that nobody else can reach
    #[arg(long, conflicts_with = "encrypt")]
    no_encrypt: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { listen, advertise, memory, controller_memory, join, metrics, .. } = arguments;
    let defaults = Config::default();
    let (role, default_listen) = match join {
        Some(controller) => (Role::Unit { controller }, defaults.listen.as_str()),
        None => (if arguments.controller_only { Role::Controller } else { Role::AllInOne }, DEFAULT_ADDRESS),
    };
    let listen = listen.unwrap_or_else(|| default_listen.to_owned());
    let spill = SpillConfig { folders: arguments.spill_dir, budget: arguments.disk, eager_bytes: None };
    let (keep_warm, patience) = (Duration::from_secs(arguments.keep_warm), arguments.wait.map(Duration::from_secs));
    let data_dir = arguments.data_dir.or_else(default_data_dir);
    let encrypt = (arguments.encrypt || arguments.no_encrypt).then_some(arguments.encrypt);
    let config = Config {
        role,
        listen,
        advertise,
        memory,
        controller_memory,
        spill,
        data_dir,
        keep_warm,
        patience,
        encrypt,
        ..defaults
    };

    log_to_stderr(true);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let server = Server::start(config)?;
    let exporter = metrics.map(|at| Exporter::start(&server.address().to_string(), None, &at)).transpose()?;
    runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        _ = writeln!(io::stdout(), "listening on {}", server.address());
        exporter.iter().for_each(|exporter| _ = writeln!(io::stdout(), "metrics on {}", exporter.address()));
        tokio::select! {
            failure = server.failure() => return Err(failure),
            () = drain_on_request(&server) => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            _ = terminate.recv() => {}
        }
        tokio::select! {
            failure = server.failure() => return Err(failure),
            drained = drain(&server, Duration::from_secs(arguments.drain_timeout), Occasion::Signal) => return drained,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Err(error!(
            Unavailable,
            "a second signal has stopped the drain, with {} left in the unit",
            describe_cells(&server)
        ))
    })
}
