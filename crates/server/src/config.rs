use std::path::PathBuf;
use std::time::Duration;

use headrace_journal::{Folder, failure_of};
use headrace_ledger::Allowance;
use headrace_memory::host;
use headrace_protocol::{Result, ensure, error, size};
use headrace_store::{DISK_BLOCK_BYTES, DiskSettings};

use crate::disk::{Tier, default_budget};
use crate::paths::settled;
use crate::platform::Platform;
use crate::spill_folders::Folders;

/// The default budget is one part in this many of the memory that the process may use.
const DEFAULT_MEMORY_SHARE: u64 = 2;
/// By default the controller takes no more than one part in this many.
const CONTROLLER_MEMORY_SHARE: u64 = 4;

/// From the environment. It is for the servers that users start, and not for those of tools.
pub fn default_data_dir() -> Option<PathBuf> {
    std::env::var_os("HEADRACE_DATA_DIR").filter(|path| !path.is_empty()).map(Into::into)
}

#[derive(Clone, Debug, Default)]
pub enum Role {
    /// A controller and one storage unit. More units may join.
    #[default]
    AllInOne,
    Controller,
    /// A storage unit that joins the controller at this address.
    Unit {
        controller: String,
    },
    /// A storage unit that waits for a client to introduce it to a controller.
    UnattachedUnit,
}

/// The disk tier, which is off unless it has a folder.
#[derive(Clone, Default)]
pub struct SpillConfig {
    pub folders: Vec<PathBuf>,
    /// For all folders together, or for the cells in the data folder.
    pub budget: Option<u64>,
    /// Cells of at least this size are spilled at once, whether or not memory is short.
    pub eager_bytes: Option<u64>,
}

#[derive(Clone)]
pub struct Config {
    pub role: Role,
    /// `host:port`; port 0 picks a free one.
    pub listen: String,
    /// The host, with or without a port, at which others reach this server, if that is not where it listens.
    pub advertise: Option<String>,
    /// The unit's byte budget.
    pub memory: Option<u64>,
    /// The controller's byte budget, for keys, tags and bookkeeping.
    pub controller_memory: Option<u64>,
    pub spill: SpillConfig,
    /// Where all that is confirmed is kept. Every server of a deployment has one, or none has.
    pub data_dir: Option<PathBuf>,
    /// How long space that is no longer needed stays faulted in.
    pub keep_warm: Duration,
    /// How long a unit keeps trying to reach its controller. If `None`, it tries once at first, and later for 5 minutes.
    pub patience: Option<Duration>,
    /// If `None`, the user's token, which is generated if there is none.
    pub token: Option<String>,
    /// Whether to encrypt all TCP connections or none. If `None`, as the environment says, or else those between hosts.
    pub encrypt: Option<bool>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            role: Role::default(),
            listen: "127.0.0.1:0".into(),
            advertise: None,
            memory: None,
            controller_memory: None,
            spill: SpillConfig::default(),
            data_dir: None,
            keep_warm: Duration::from_secs(15 * 60),
            patience: None,
            token: None,
            encrypt: None,
        }
    }
}

impl Config {
    pub(crate) fn has_controller(&self) -> bool {
        matches!(self.role, Role::AllInOne | Role::Controller)
    }

    /// All that can be found wrong without touching a folder.
    pub(crate) fn check(&self) -> Result<()> {
        let (SpillConfig { folders, budget, .. }, least) = (&self.spill, DISK_BLOCK_BYTES);
        match &self.data_dir {
            Some(path) => ensure!(
                folders.is_empty(),
                InvalidInput,
                "`spill_dir` cannot be given beside the data folder {path:?}, which is the disk tier too"
            ),
            None => ensure!(
                budget.is_none() || !folders.is_empty(),
                InvalidInput,
                "a disk budget needs a folder to spill to, or a data folder"
            ),
        }
        ensure!(budget.is_none_or(|it| it >= least), InvalidInput, "the disk budget must be at least {least} bytes");
        self.memory.map_or(Ok(0), |_| self.budget())?;
        self.controller_memory.map_or(Ok(()), |_| self.allowance().map(drop))
    }

    pub(crate) fn data_folder(&self, platform: &dyn Platform) -> Result<Option<Folder>> {
        let Some(path) = &self.data_dir else { return Ok(None) };
        let path = settled(path).map_err(|cause| error!(InvalidInput, "`data_dir` is {path:?}: {cause}"))?;
        Ok(Some(Folder { files: platform.files(), path }))
    }

    /// A unit's, if it has one.
    pub(crate) fn claim_disk(
        &self,
        platform: &dyn Platform,
        data_folder: Option<&Folder>,
    ) -> Result<Option<(Tier, DiskSettings)>> {
        let SpillConfig { ref folders, budget, eager_bytes } = self.spill;
        if folders.is_empty() && data_folder.is_none() {
            return Ok(None);
        }
        let (tier, free) = match data_folder {
            Some(folder) => {
                folder.identify()?;
                folder.create(&folder.units())?;
                let free = folder.files.free_bytes(&folder.path).map_err(failure_of("measure", &folder.path));
                (Tier::data(folder.clone(), budget.is_none()), free)
            }
            None => Folders::claim(folders)
                .map(|it| (it.free_bytes().map_err(Into::into), it))
                .map(|(free, it)| (Tier::Spill(it), free))?,
        };
        let budget = budget.map_or_else(|| free.map(default_budget), Ok)?;
        let waste_bytes_min = data_folder.map(|_| platform.scale().waste_bytes_min);
        Ok(Some((tier, DiskSettings { folders: folders.len().max(1), budget, eager_bytes, waste_bytes_min })))
    }

    pub(crate) fn patience_once_joined(&self) -> Duration {
        self.patience.unwrap_or(Duration::from_secs(5 * 60))
    }

    pub(crate) fn budget(&self) -> Result<u64> {
        check_memory("memory", self.memory.unwrap_or_else(|| host::memory_limit() / DEFAULT_MEMORY_SHARE))
    }

    pub(crate) fn allowance(&self) -> Result<Allowance> {
        match self.controller_memory {
            Some(bytes) => check_memory("controller_memory", bytes).map(Allowance::Exactly),
            None => Ok(Allowance::LikeUnits { most: host::memory_limit() / CONTROLLER_MEMORY_SHARE }),
        }
    }
}

fn check_memory(name: &str, bytes: u64) -> Result<u64> {
    let limit = host::memory_limit();
    ensure!(bytes > 0, InvalidInput, "`{name}` must be more than 0");
    let [given, usable] = [bytes, limit].map(size::display);
    ensure!(bytes <= limit, InvalidInput, "`{name}` is {given}, but this process may use only {usable}");
    Ok(bytes)
}
