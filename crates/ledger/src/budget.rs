//! The controller's own memory: keys, tags and whatever else it knows of rows.

use std::collections::BTreeMap;

use headrace_protocol::{Result, Ticket, error, size};

const DERIVED_BYTES_MIN: u64 = 64 << 20;
/// Of the units' disk budgets, one part in this many counts.
const DISK_SHARE: u64 = 100;
/// New rows leave one part in this many, so that later stages can add their columns and get rows cleared.
const SPARED_SHARE: u64 = 8;

#[derive(Clone, Copy)]
pub enum Allowance {
    Exactly(u64),
    /// As much as the units have, up to this.
    LikeUnits {
        most: u64,
    },
}

pub struct Budget {
    allowance: Allowance,
    pub capacity: u64,
    /// The least that follows from the units' budgets.
    derived_min: u64,
    pub used: u64,
    /// With the bytes that each waits for.
    pub waiters: BTreeMap<Ticket, u64>,
    /// No waiter is content with this much.
    free_when_checked: u64,
    /// Why the journal has room only for what frees space.
    pub disk_shortage: Option<String>,
}

impl Default for Budget {
    fn default() -> Self {
        let (allowance, waiters) = (Allowance::Exactly(u64::MAX), BTreeMap::new());
        let (capacity, derived_min) = (u64::MAX, DERIVED_BYTES_MIN);
        Self { allowance, capacity, derived_min, used: 0, waiters, free_when_checked: 0, disk_shortage: None }
    }
}

impl Budget {
    pub fn new(allowance: Allowance) -> Self {
        let mut budget = Self { allowance, ..Self::default() };
        budget.follow_units(None);
        budget
    }

    /// `budgets` are those of all units together, for memory and for disk.
    pub fn follow_units(&mut self, budgets: Option<[u64; 2]>) {
        self.capacity = match (self.allowance, budgets) {
            (Allowance::Exactly(_), _) | (_, None) => self.capacity_max(),
            (Allowance::LikeUnits { most }, Some([memory, disk])) => {
                memory.saturating_add(disk / DISK_SHARE).max(self.derived_min).min(most)
            }
        };
    }

    pub fn capacity_max(&self) -> u64 {
        let (Allowance::Exactly(bytes) | Allowance::LikeUnits { most: bytes }) = self.allowance;
        bytes
    }

    /// A budget that nobody has set grows to hold any one put or checkpoint, and half as much again.
    pub fn make_room_for(&mut self, bytes: u64) {
        self.derived_min = self.derived_min.max(bytes.saturating_add(bytes / 2));
        self.capacity = self.capacity.max(self.derived_min).min(self.capacity_max());
    }

    pub fn capacity_for_new_rows(&self) -> u64 {
        self.capacity - self.capacity / SPARED_SHARE
    }

    pub fn check_disk(&self) -> Result<()> {
        self.disk_shortage.as_ref().map_or(Ok(()), |cause| Err(error!(StoreFull, "{cause}").with_amount(1)))
    }

    pub fn check_growth(&self, growth: u64, adds_rows: bool) -> Result<()> {
        self.check_disk()?;
        let needed = growth.saturating_add(if adds_rows { self.capacity / SPARED_SHARE } else { 0 });
        if growth == 0 || needed <= self.free() {
            return Ok(());
        }
        let [growth, used, capacity] = [growth, self.used, self.capacity].map(size::display);
        let refusal = error!(
            StoreFull,
            "no room in the controller for {growth} of keys, tags and bookkeeping: {used} of its {capacity} are in use; \
             clear rows, put large values in fields and not in tags, or raise `controller_memory`"
        );
        Err(refusal.with_amount(if needed <= self.capacity { needed } else { 0 }))
    }

    pub fn add_waiter(&mut self, ticket: Ticket, bytes: u64) {
        self.waiters.insert(ticket, bytes);
        self.free_when_checked = 0;
    }

    /// Removes the waiters for whom there is room now, and hands each to `admit`.
    pub fn admit_waiters(&mut self, mut admit: impl FnMut(Ticket)) {
        let free = self.free();
        if free > std::mem::replace(&mut self.free_when_checked, free) {
            self.waiters.retain(|&ticket, bytes| (*bytes <= free).then(|| admit(ticket)).is_none());
        }
    }

    fn free(&self) -> u64 {
        if self.disk_shortage.is_some() { 0 } else { self.capacity.saturating_sub(self.used) }
    }
}
