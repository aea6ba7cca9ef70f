//! How a controller with a data folder takes requests, and what it hands the journal.

use std::time::Duration;

use headrace_journal::Folder;
use headrace_ledger::Ledger;
use headrace_protocol::messages::journal::Entry;
use headrace_protocol::messages::{Attach, Attached, Reply, RequestBody};
use headrace_protocol::{Error, Result, Ticket, error};

use super::clients::Clients;
use super::gate::{Gate, Outputs};
use super::members::Members;
use super::room::Room;
use super::sessions::{Admission, GRACE, SHORT_GRACE, Sessions};

pub const TICK: Duration = Duration::from_millis(250);
/// A journal that takes no entry for this long counts as stalled. Clients are then turned away with the cause, so that
/// they wait as for a restart, and no longer.
const STALL_TIME: Duration = Duration::from_secs(10);
const STALL_TIME_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Durable {
    pub deployment: u64,
    folder: Folder,
    sessions: Sessions,
    gate: Gate,
    commit_time: Duration,
    /// Of the entry that is being written, or of the look that replies wait for.
    pub failure: Option<Error>,
    pub room: Room,
}

impl Durable {
    pub fn new(deployment: u64, folder: Folder, sessions: Sessions) -> Self {
        let (gate, commit_time, failure, room) = Default::default();
        Self { deployment, folder, sessions, gate, commit_time, failure, room }
    }

    /// The ticket is a connection's. Only a refusal that tells nothing of the ledger is returned at once.
    pub fn handle(
        &mut self,
        ledger: &mut Ledger,
        clients: &Clients,
        ticket: Ticket,
        request: RequestBody,
    ) -> Option<Reply> {
        if let RequestBody::Attach(request) = request {
            return self.attach(ledger, clients, ticket, request).err().map(Reply::from);
        }
        // Its session has gone on with another connection, so this is out of date.
        let name = self.sessions.name_of(ticket.connection)?;
        let own = Ticket { connection: name, ..ticket };
        match request {
            RequestBody::Heard(heard) => self.sessions.forget_replies(name, &heard.requests),
            RequestBody::Leave(_) => {
                self.sessions.end(name);
                ledger.disconnect(name);
            }
            request => match request.is_answered_once().then(|| self.sessions.admit(own)) {
                Some(Admission::Answered(reply)) => return self.hold_back(ticket, *reply),
                Some(Admission::IsWaiting) => {}
                Some(Admission::CarryOut) | None => {
                    let reply = match self.room.claim(&request, ledger, &self.folder) {
                        Ok(()) => ledger.handle(own, request)?,
                        Err(refusal) => refusal.into(),
                    };
                    self.answer(own, reply);
                }
            },
        }
        None
    }

    pub fn hold_back(&mut self, ticket: Ticket, reply: Reply) -> Option<Reply> {
        self.gate.held.replies.push((ticket, reply));
        None
    }

    pub fn detach(&mut self, ledger: &mut Ledger, connection: u64, cause: &Error) {
        let grace = if cause.is_silence() || self.stall().is_some() { GRACE } else { SHORT_GRACE };
        self.sessions.detach(connection, grace).into_iter().for_each(|name| ledger.suspend(name));
    }

    /// Takes in what has come due in the ledger.
    pub fn collect(&mut self, ledger: &mut Ledger) {
        self.gate.held.orders.extend(ledger.drain_orders());
        ledger.drain_replies().into_iter().for_each(|(ticket, reply)| self.answer(ticket, reply));
    }

    /// Sends what need not wait. Returns whether there is something for the journal.
    pub fn pass_on(&mut self, ledger: &Ledger, clients: &Clients, members: &Members) -> bool {
        let has_news = self.sessions.has_news() || ledger.may_have_changed();
        if !has_news {
            send(self.gate.note_no_news(), clients, members);
        }
        (has_news || self.gate.needs_look()) && !self.gate.is_committing()
    }

    pub fn restate(&mut self, ledger: &mut Ledger) {
        self.sessions.restate();
        ledger.restate();
    }

    /// All that is held back from now on waits for [`end_commit`](Self::end_commit), unless there is no entry.
    pub fn begin_commit(&mut self, ledger: &mut Ledger, restated_bytes: usize) -> Option<Entry> {
        let (entry, has_news) = ledger.take_entry(restated_bytes);
        (has_news || self.sessions.has_news()).then(|| {
            self.gate.begin_commit();
            Entry { sessions: self.sessions.take_changes(), ..entry }
        })
    }

    /// If it returns true, replies wait for [`end_commit`](Self::end_commit) too.
    pub fn begin_look(&mut self) -> bool {
        self.gate.begin_look()
    }

    pub fn end_commit(&mut self, clients: &Clients, members: &Members) {
        (self.commit_time, self.failure) = (Duration::ZERO, None);
        send(self.gate.end_commit(), clients, members);
    }

    /// Returns whether the time counts against those who are away.
    pub fn tick(&mut self, ledger: &mut Ledger, clients: &Clients) -> bool {
        self.commit_time = if self.gate.is_holding_up() { self.commit_time + TICK } else { Duration::ZERO };
        if self.stall().is_some() {
            self.sessions.connections().for_each(|connection| clients.hang_up(connection));
            return false;
        }
        let [lapsed, forgotten] = self.sessions.pass_time(TICK, ledger.now_ms());
        lapsed.into_iter().for_each(|name| ledger.lapse(name));
        forgotten.into_iter().for_each(|name| ledger.disconnect(name));
        true
    }

    fn stall(&self) -> Option<Error> {
        match &self.failure {
            Some(failure) => (self.commit_time > STALL_TIME_AFTER_FAILURE).then(|| failure.clone()),
            None => (self.commit_time > STALL_TIME)
                .then(|| error!(Unavailable, "a write to {:?} is stuck", self.folder.path)),
        }
    }

    fn attach(&mut self, ledger: &mut Ledger, clients: &Clients, ticket: Ticket, request: Attach) -> Result<()> {
        self.stall().map_or(Ok(()), Err)?;
        let (name, (is_known, earlier)) = (request.session, self.sessions.attach(ticket.connection, &request)?);
        earlier.into_iter().for_each(|earlier| clients.hang_up(earlier));
        // Its waits end first, or the rows of one release could go to another request that is about to be released.
        ledger.suspend(name);
        ledger.resume(name);
        for release in request.releases {
            ledger.handle(Ticket { connection: name, request: 0 }, RequestBody::Release(release));
        }
        self.hold_back(ticket, Attached { is_known }.into());
        Ok(())
    }

    /// The ticket is a session's.
    fn answer(&mut self, ticket: Ticket, reply: Reply) {
        self.gate.held.replies.extend(self.sessions.note_reply(ticket, &reply).zip(Some(reply)));
    }
}

fn send(Outputs { replies, orders }: Outputs, clients: &Clients, members: &Members) {
    orders.into_iter().for_each(|(unit, orders)| members.order(unit, orders));
    replies.into_iter().for_each(|(ticket, reply)| clients.answer(ticket, reply));
}
