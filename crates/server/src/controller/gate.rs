//! Holds back all that leaves the controller, until what it rests on is on disk. No I/O, no clock.
//!
//! So nobody is shown a change that could still be lost, and no space is freed for one. A reply that needs no entry still
//! waits for a look at the folder, or a controller that has a successor would tell of rows as they no longer are.

use headrace_protocol::messages::{Orders, Reply};
use headrace_protocol::{Ticket, UnitId};

#[derive(Default)]
pub struct Outputs {
    /// The tickets are those of connections, so that a reply never reaches a later connection of its session.
    pub replies: Vec<(Ticket, Reply)>,
    pub orders: Vec<(UnitId, Orders)>,
}

#[derive(Default)]
pub struct Gate {
    /// They wait for the next entry.
    pub held: Outputs,
    /// They rest on no later entry than the one that is being written, and wait for a look that begins after them.
    unchecked: Vec<(Ticket, Reply)>,
    /// They wait for the entry that is being written, or for the look that is under way.
    committing: Option<Outputs>,
}

impl Gate {
    pub fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    pub fn needs_look(&self) -> bool {
        !self.unchecked.is_empty()
    }

    pub fn is_holding_up(&self) -> bool {
        self.is_committing() || self.needs_look() || !self.held.replies.is_empty()
    }

    /// To be called when all changes so far are in entries. Returns what can leave at once.
    pub fn note_no_news(&mut self) -> Outputs {
        self.unchecked.append(&mut self.held.replies);
        let Some(committing) = &mut self.committing else { return std::mem::take(&mut self.held) };
        committing.orders.append(&mut self.held.orders);
        Outputs::default()
    }

    /// To be called when an entry is taken.
    pub fn begin_commit(&mut self) {
        // Each entry ends with a look.
        self.held.replies.splice(..0, self.unchecked.drain(..));
        self.committing = Some(std::mem::take(&mut self.held));
    }

    /// To be called between entries. Returns whether any reply waits for it.
    pub fn begin_look(&mut self) -> bool {
        let replies = self.needs_look().then(|| std::mem::take(&mut self.unchecked));
        self.committing = replies.map(|replies| Outputs { replies, orders: Vec::new() });
        self.is_committing()
    }

    /// To be called when the entry is on disk, or the look has found no successor.
    pub fn end_commit(&mut self) -> Outputs {
        self.committing.take().unwrap_or_default()
    }
}
