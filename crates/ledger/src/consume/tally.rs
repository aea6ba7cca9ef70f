//! What one task has done, and how long it has waited.

/// A consumer that polls in vain counts as waiting, if it asks again within this time.
const POLL_GAP_MS_MAX: u64 = 2000;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub consumed_rows: u64,
    pub redelivered_rows: u64,
    pub wanted_rows: u64,
    pub total_wait_ms: u64,
    pub starved_ms: u64,
    pub silent_ms: u64,
    has_waiters: bool,
    /// Its last request has not been served.
    is_hungry: bool,
    was_served: bool,
    as_of_ms: Option<u64>,
}

impl Tally {
    pub fn note_request(&mut self, wanted_rows: u64, now_ms: u64) {
        self.advance(now_ms);
        (self.wanted_rows, self.is_hungry, self.silent_ms) = (wanted_rows, true, 0);
    }

    /// It takes effect with the next [`note_waiters`](Self::note_waiters).
    pub fn note_served(&mut self) {
        self.was_served = true;
    }

    pub fn note_fetched(&mut self, new_rows: u64) {
        self.consumed_rows += new_rows;
        self.note_served();
    }

    pub fn note_acknowledged(&mut self, now_ms: u64) {
        self.advance(now_ms);
        self.silent_ms = 0;
    }

    /// To be called whenever the task may have gained its first waiter or lost its last.
    pub fn note_waiters(&mut self, has_waiters: bool, now_ms: u64) {
        self.advance(now_ms);
        self.has_waiters = has_waiters;
        if std::mem::take(&mut self.was_served) {
            (self.is_hungry, self.starved_ms, self.silent_ms) = (false, 0, 0);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.has_waiters || (self.is_hungry && self.silent_ms < POLL_GAP_MS_MAX)
    }

    pub fn advance(&mut self, now_ms: u64) {
        let elapsed = now_ms.saturating_sub(self.as_of_ms.replace(now_ms).unwrap_or(now_ms));
        let waited = match (self.has_waiters, self.is_hungry) {
            (true, _) => elapsed,
            (false, true) => elapsed.min(POLL_GAP_MS_MAX.saturating_sub(self.silent_ms)),
            (false, false) => 0,
        };
        self.total_wait_ms += waited;
        self.silent_ms += elapsed;
        self.starved_ms = if self.is_waiting() { self.starved_ms + waited } else { 0 };
    }
}
