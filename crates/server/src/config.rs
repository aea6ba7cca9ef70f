use std::time::Duration;

use headrace_memory::host;
use headrace_protocol::{Result, ensure, size};

/// The default budget is one part in this many of the memory that the process may use.
const DEFAULT_MEMORY_SHARE: u64 = 2;

#[derive(Clone, Debug, Default)]
pub enum Role {
    /// A controller and one storage unit. More units may join.
    #[default]
    AllInOne,
    Controller,
    /// A storage unit that joins the controller at this address, and stops when it loses it.
    Unit {
        controller: String,
    },
    /// A storage unit that waits for a client to introduce it to a controller.
    UnattachedUnit,
}

#[derive(Clone)]
pub struct Config {
    pub role: Role,
    /// `host:port`; port 0 picks a free one.
    pub listen: String,
    /// The unit's byte budget.
    pub memory: Option<u64>,
    /// How long space that is no longer needed stays faulted in.
    pub keep_warm: Duration,
    /// If `None`, the user's token, which is generated if there is none.
    pub token: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            role: Role::default(),
            listen: "127.0.0.1:0".into(),
            memory: None,
            keep_warm: Duration::from_secs(15 * 60),
            token: None,
        }
    }
}

impl Config {
    pub(crate) fn budget(&self) -> Result<u64> {
        let limit = host::memory_limit();
        let budget = self.memory.unwrap_or(limit / DEFAULT_MEMORY_SHARE);
        ensure!(budget > 0, InvalidInput, "`memory` must be more than 0");
        ensure!(
            budget <= limit,
            InvalidInput,
            "`memory` is {}, but this process may use only {}",
            size::display(budget),
            size::display(limit)
        );
        Ok(budget)
    }
}
