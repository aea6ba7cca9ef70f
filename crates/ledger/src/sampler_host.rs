//! A user's sampler runs in a client, its *host*. The ledger puts one question to it at a time, and waits for nothing.

use std::collections::VecDeque;

use headrace_protocol::messages::Topic;
use headrace_protocol::{Error, Ticket, error};

use crate::consume::{Queue, Want};

#[derive(Clone)]
pub enum Item {
    Sample(Ticket),
    Forget(String),
    SaveState(Ticket),
    /// With the load that waits for it, unless that was before the sampler came.
    LoadState(Option<Ticket>, Vec<u8>),
}

#[derive(Default)]
pub struct Host {
    pub connection: Option<u64>,
    /// Its request for the next question.
    pub consulting: Option<Ticket>,
    pub agenda: VecDeque<Item>,
    pub asked: Option<Asked>,
    /// From a checkpoint that was loaded while no sampler was hosted. The next one gets it.
    pub unclaimed_state: Option<Vec<u8>>,
    /// Why the sampler could not take that state. It would choose wrong rows without it.
    pub state_failure: Option<Error>,
}

pub struct Asked {
    pub number: u64,
    pub topic: Topic,
    /// Of whoever waits for the answer.
    pub ticket: Option<Ticket>,
    /// The partition and the task, if the sampler may cache its choice for a rank.
    pub cached_in: Option<(String, String)>,
    pub deadline_ms: u64,
    /// The host's request that it went out with, and what to ask again if that is released.
    pub sent: (Ticket, Item),
}

pub fn no_host() -> Error {
    error!(Unavailable, "the process that ran the sampler is gone")
}

impl Host {
    pub fn schedule(&mut self, item: Item) {
        if self.connection.is_some() {
            self.agenda.push_back(item);
        }
    }

    pub fn attach(&mut self, connection: u64) {
        self.connection = Some(connection);
        self.unclaimed_state.take().into_iter().for_each(|state| self.schedule(Item::LoadState(None, state)));
    }

    /// Another takes the place of one that is away, and gets its questions.
    pub fn succeed(&mut self, connection: u64) {
        (self.connection, self.consulting) = (Some(connection), None);
        self.asked.take().into_iter().for_each(|asked| self.agenda.push_front(asked.sent.1));
    }

    /// A sampler that is hosted has had the state already.
    pub fn note_load(&mut self, state: Option<Vec<u8>>) {
        (self.unclaimed_state, self.state_failure) = (state.filter(|_| self.connection.is_none()), None);
    }

    /// To be called with each request that is released, since the host may not have got its question.
    pub fn note_release(&mut self, ticket: Ticket) {
        self.asked.take_if(|asked| asked.sent.0 == ticket).into_iter().for_each(|it| self.agenda.push_front(it.sent.1));
    }

    pub fn deadline(&self) -> Option<u64> {
        self.asked.as_ref().map(|asked| asked.deadline_ms)
    }

    /// A fetch is put to the host once at first, in case it has a batch cached, and again as rows come.
    pub fn consider(&mut self, ticket: Ticket, want: &mut Want, queue: &Queue) {
        let Want::Fetch { fetch, asked_at, is_scheduled: is_scheduled @ false } = want else { return };
        if asked_at.is_none_or(|changes| changes != queue.changes && queue.ready.len() >= fetch.row_count) {
            *is_scheduled = true;
            self.schedule(Item::Sample(ticket));
        }
    }
}
