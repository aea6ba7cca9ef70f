//! Holds back all that leaves the controller, until what it rests on is on disk. No I/O, no clock.
//!
//! So nobody is shown a change that could still be lost, and no space is freed for one.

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
    /// They wait for the entry that is being written.
    committing: Option<Outputs>,
}

impl Gate {
    pub fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    /// To be called when all changes so far are in entries. Returns what can leave at once.
    pub fn note_no_news(&mut self) -> Outputs {
        let Some(committing) = &mut self.committing else { return std::mem::take(&mut self.held) };
        committing.replies.append(&mut self.held.replies);
        committing.orders.append(&mut self.held.orders);
        Outputs::default()
    }

    /// To be called when an entry is taken.
    pub fn begin_commit(&mut self) {
        self.committing = Some(std::mem::take(&mut self.held));
    }

    /// To be called when it is on disk.
    pub fn end_commit(&mut self) -> Outputs {
        self.committing.take().unwrap_or_default()
    }
}
