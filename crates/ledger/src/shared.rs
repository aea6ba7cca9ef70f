//! What all partitions have in common.

use std::collections::BTreeMap;

use headrace_protocol::messages::{LeaseId, Sampler};
use headrace_protocol::{Result, RowId, ensure};

use crate::budget::Budget;
use crate::consume::{Lease, Leases};
use crate::open_requests::{Claim, OpenRequests};
use crate::sampling::Host;
use crate::units::Units;

/// How many of a writer's newest claims are searched for the lease that a put by key belongs to.
const CLAIMS_SEARCHED_MAX: usize = 16;

#[derive(Default)]
pub struct Shared {
    pub open_requests: OpenRequests,
    pub leases: Leases,
    pub units: Units,
    pub budget: Budget,
    pub history: History,
    pub settings: Settings,
    pub host: Host,
    pub row_count: u64,
    last_serial: u64,
}

impl Shared {
    /// A number that is greater than all before it.
    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// The open lease that a put names, or else one by which its connection holds the put's first row.
    pub fn lease_behind(&self, connection: u64, named: Option<LeaseId>, first_row: RowId) -> Option<&Lease> {
        if let Some(id) = named {
            return self.leases.get(id.number);
        }
        self.open_requests.claims_of(connection).rev().take(CLAIMS_SEARCHED_MAX).find_map(|claim| match claim {
            Claim::Lease(number) => self.leases.get(*number).filter(|lease| lease.rows.contains(&first_row)),
            _ => None,
        })
    }
}

pub struct Settings {
    /// The connection that has claimed them.
    pub governor: Option<u64>,
    pub sampler: Sampler,
    pub is_polling: bool,
    pub fetch_timeout_ms: u64,
    pub reserved_rows: u64,
    pub rows_max: u64,
}

impl Default for Settings {
    fn default() -> Self {
        let sampler = Sampler::default();
        Self {
            governor: None,
            sampler,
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

/// Where row ids come from. Another controller counts from 0 too, so an id names a row only together with its issuer.
#[derive(Default)]
pub struct History {
    pub next_row: RowId,
    pub issuer: u64,
    /// The issuers whose rows were loaded from a checkpoint, each with its `next_row` when that was made.
    pub ancestors: BTreeMap<u64, RowId>,
    pub has_loaded_checkpoint: bool,
}

impl History {
    pub fn accepts(&self, issuer: u64, id: RowId) -> bool {
        issuer == self.issuer || issuer == 0 || self.ancestors.get(&issuer).is_some_and(|&end| id < end)
    }
}
