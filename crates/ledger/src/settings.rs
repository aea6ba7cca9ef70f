//! What TransferQueue's configuration sets.

use headrace_protocol::messages::Sampler;
use headrace_protocol::{Result, ensure};

pub struct Settings {
    /// The connection that has claimed them.
    pub owner: Option<u64>,
    pub sampler: Sampler,
    pub is_sampler_configured: bool,
    pub is_polling: bool,
    pub fetch_timeout_ms: u64,
    pub reserved_rows: u64,
    pub rows_max: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            owner: None,
            sampler: Sampler::default(),
            is_sampler_configured: false,
            is_polling: false,
            fetch_timeout_ms: 600_000,
            reserved_rows: 0,
            rows_max: u64::MAX,
        }
    }
}

impl Settings {
    pub fn check_room(&self, stored: u64, added: u64) -> Result<()> {
        let limit = self.rows_max;
        ensure!(
            added == 0 || stored + added <= limit,
            StoreFull,
            "Storage capacity exceeded: {stored} rows are stored, {added} more were put, and the limit is {limit}"
        );
        Ok(())
    }
}
