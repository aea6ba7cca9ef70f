//! Lets puts that add rows into a partition that has a limit, in turn.

use std::collections::BTreeMap;

use headrace_protocol::messages::{Admitted, Limit, Rows};
use headrace_protocol::{Error, Result, Ticket, ensure, error, size};

use crate::history::History;
use crate::open_requests::Claim;
use crate::rows::{Scarce, Shortage, Table};
use crate::shared::Shared;

/// Room is held for this long, so that a producer which has stalled does not hold up the others for ever.
const HOLD_MS: u64 = 60_000;
/// To one put, so that the sum cannot overflow.
const PROMISED_BYTES_MAX: u64 = 1 << 40;

/// What a put would add.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub rows: u64,
    pub bytes: u64,
}

pub struct Applicant {
    pub ticket: Ticket,
    pub rows: Rows,
    pub row_count: u64,
    pub bytes: u64,
    pub timeout_ms: u64,
}

#[derive(Default)]
pub struct Door {
    /// By serial number, so oldest first.
    waiting: BTreeMap<u64, Applicant>,
    /// Those that are on their way to publish, likewise, and the sum of their demands.
    admitted: BTreeMap<u64, Demand>,
    promised: Demand,
    /// As they were when all who wait were last looked at.
    reviewed: Circumstances,
}

/// It differs once rows have come or gone, or the limit has changed.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Circumstances {
    pub birth: u64,
    pub created_rows: u64,
    pub removed_rows: u64,
    pub limit: Limit,
}

impl Applicant {
    /// Its keys may have come or gone since it began to wait.
    fn demand(&self, table: &Table, history: &History) -> Demand {
        Demand { rows: table.count_new(&self.rows, self.row_count, history), bytes: self.bytes }
    }

    /// Answers it if it adds no rows, or can never pass. Otherwise returns what it has to wait for.
    pub fn answer_out_of_turn(&self, name: &str, table: &Table, shared: &mut Shared) -> Option<Demand> {
        let demand = self.demand(table, &shared.history);
        match table.check_open_to(demand.rows).and_then(|()| demand.check_can_fit(table.limit)) {
            Ok(()) if demand.rows > 0 => return Some(demand),
            Ok(()) => shared.open_requests.answer(self.ticket, admitted(table)),
            Err(refusal) => {
                shared.open_requests.answer(self.ticket, refusal.context(format_args!("partition {name:?}")))
            }
        }
        None
    }
}

impl Demand {
    pub fn check_can_fit(self, Limit { rows, bytes }: Limit) -> Result<()> {
        let (rows, bytes) = (rows.unwrap_or(u64::MAX), bytes.filter(|_| self.rows > 0).unwrap_or(u64::MAX));
        ensure!(self.rows <= rows, StoreFull, "a put of {} new rows can never fit its limit of {rows}", self.rows);
        ensure!(
            self.bytes <= bytes,
            StoreFull,
            "a put of {} can never fit its limit of {}",
            size::display(self.bytes),
            size::display(bytes)
        );
        Ok(())
    }
}

impl Door {
    pub fn is_unused(&self) -> bool {
        self.waiting.is_empty() && self.admitted.is_empty()
    }

    pub fn waiting_puts(&self) -> u64 {
        self.waiting.len() as u64
    }

    pub fn is_waiting(&self, serial: u64) -> bool {
        self.waiting.contains_key(&serial)
    }

    pub fn add(&mut self, serial: u64, applicant: Applicant) {
        self.waiting.insert(serial, applicant);
    }

    /// Ends a wait, or the hold on room that has come of it. Returns the applicant if it was waiting.
    pub fn remove(&mut self, serial: u64) -> Option<Applicant> {
        if let Some(Demand { rows, bytes }) = self.admitted.remove(&serial) {
            self.promised = Demand { rows: self.promised.rows - rows, bytes: self.promised.bytes - bytes };
        }
        self.waiting.remove(&serial)
    }

    /// For a put that is about to be applied. One that `had_its_turn` holds no room by now.
    pub fn check(&self, demand: Demand, had_its_turn: bool, table: &Table) -> Result<()> {
        let may_pass =
            demand.rows == 0 || (self.has_room_for(demand, table) && (had_its_turn || self.waiting.is_empty()));
        if may_pass { Ok(()) } else { Err(Error::over_limit()) }
    }

    /// Answers those whose turn has come or who need none, and tells the table of the first that has to wait.
    pub fn admit(&mut self, name: &str, now: Circumstances, table: &mut Table, shared: &mut Shared) {
        if std::mem::replace(&mut self.reviewed, now) != now {
            // One whose keys have come since may bring the very column without which no row is cleared.
            self.waiting.retain(|_, applicant| applicant.answer_out_of_turn(name, table, shared).is_some());
        }
        table.shortage.take_if(|shortage| shortage.scarce == Scarce::Limit);
        while let Some((&serial, applicant)) = self.waiting.first_key_value() {
            if let Some(demand) = applicant.answer_out_of_turn(name, table, shared) {
                if !self.has_room_for(demand, table) {
                    let (capacity, put_rows) = (table.limit.bytes.unwrap_or(u64::MAX), demand.rows);
                    table.shortage.get_or_insert(Shortage {
                        scarce: Scarce::Limit,
                        capacity,
                        put_rows,
                        put_bytes: demand.bytes,
                    });
                    return;
                }
                let ticket = applicant.ticket;
                shared.open_requests.answer(ticket, admitted(table));
                if table.limit != Limit::default() {
                    self.promise(serial, demand);
                    shared.open_requests.open(ticket, Claim::AtDoor { partition: name.into(), serial }, Some(HOLD_MS));
                }
            }
            self.waiting.remove(&serial);
        }
    }

    /// The answer to one whose time is up.
    pub fn last_word(&self, applicant: &Applicant, name: &str, table: &Table, history: &History) -> Error {
        let (demand, seconds) = (applicant.demand(table, history), applicant.timeout_ms as f64 / 1000.0);
        let rows = table.limit.rows.map(|limit| format!("{} of {limit} rows", table.rows.len()));
        let bytes =
            table.limit.bytes.map(|it| format!("{} of {}", size::display(table.holdings.bytes), size::display(it)));
        let (used, others) =
            (Vec::from_iter(rows.into_iter().chain(bytes)).join(" and "), self.waiting.len() + self.admitted.len());
        let others =
            if others > 0 { format!(", and {others} other puts are waiting or under way") } else { String::new() };
        error!(
            StoreFull,
            "a put of {} new rows and {} waited {seconds} s for the limit of partition {name:?}, which has {used}{others}; \
             clear rows, give them a lifetime, or raise the limit",
            demand.rows,
            size::display(demand.bytes)
        )
    }

    fn promise(&mut self, serial: u64, demand: Demand) {
        let demand = Demand { bytes: demand.bytes.min(PROMISED_BYTES_MAX), ..demand };
        self.admitted.insert(serial, demand);
        self.promised = Demand { rows: self.promised.rows + demand.rows, bytes: self.promised.bytes + demand.bytes };
    }

    fn has_room_for(&self, demand: Demand, table: &Table) -> bool {
        let rows = table.rows.len() as u64 + self.promised.rows + demand.rows;
        let bytes = (table.holdings.bytes + self.promised.bytes).saturating_add(demand.bytes);
        table.limit.rows.is_none_or(|limit| rows <= limit) && table.limit.bytes.is_none_or(|limit| bytes <= limit)
    }
}

fn admitted(table: &Table) -> Admitted {
    Admitted { is_limited: table.limit != Limit::default() }
}
