//! What all partitions have in common.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use headrace_protocol::messages::LeaseId;
use headrace_protocol::{RowId, Ticket, UnitId};

use crate::absences::Absences;
use crate::agenda::Agenda;
use crate::budget::Budget;
use crate::consume::{Lease, Leases};
use crate::history::History;
use crate::journal_room::JournalRoom;
use crate::open_requests::{Claim, OpenRequests};
use crate::rows::Table;
use crate::sampler_host::Host;
use crate::settings::Settings;
use crate::shortlists::Shortlists;
use crate::sieve::Sieve;
use crate::snapshots::Snapshots;
use crate::units::Units;

/// How many of a writer's newest claims are searched for the lease that a put by key belongs to.
const CLAIMS_SEARCHED_MAX: usize = 16;

/// What is left of a partition that was removed.
pub struct Ruin {
    pub birth: u64,
    pub table: Table,
    /// Units ask for these before they refuse a put, and so get them after the frees.
    pub barriers: Vec<(UnitId, u64)>,
}

#[derive(Default)]
pub struct Shared {
    pub open_requests: OpenRequests,
    pub leases: Leases,
    pub units: Units,
    pub budget: Budget,
    pub journal_room: JournalRoom,
    pub history: History,
    pub settings: Settings,
    pub host: Host,
    pub shortlists: Shortlists,
    pub agenda: Agenda,
    pub snapshots: Snapshots,
    pub sieves: BTreeMap<Ticket, Sieve>,
    /// Oldest first.
    pub ruins: VecDeque<Ruin>,
    pub row_count: u64,
    /// The sessions that have no connection, and may never have one again.
    pub suspended: BTreeSet<u64>,
    pub absences: Absences,
    pub last_serial: u64,
    /// The partitions that may have changed since the journal's last entry. `None` if there is no journal.
    pub touched: Option<BTreeSet<String>>,
}

impl Shared {
    /// A number that is greater than all before it.
    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn is_away(&self, session: Option<u64>) -> bool {
        session.is_some_and(|session| self.suspended.contains(&session))
    }

    pub fn touch(&mut self, partition: &str) {
        if let Some(touched) = self.touched.as_mut().filter(|touched| !touched.contains(partition)) {
            touched.insert(partition.into());
        }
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
