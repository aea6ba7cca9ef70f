//! The clients of a controller with a data folder, and the replies that they may not have had. No I/O, no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use headrace_protocol::frame::Framed;
use headrace_protocol::messages::journal::SessionEntry;
use headrace_protocol::messages::{Attach, Reply};
use headrace_protocol::{ErrorKind, Result, Ticket, ensure};

/// How long a client has to come back after a restart, or after its host has fallen silent.
pub const GRACE: Duration = Duration::from_secs(20);
/// After its own end has closed the connection, which mostly means that it has died.
pub const SHORT_GRACE: Duration = Duration::from_secs(2);
/// For this long after that, it can still learn what became of its changes.
const MEMORY_MS: u64 = 60 * 60 * 1000;

#[derive(Default)]
struct Session {
    connection: Option<u64>,
    attempt: u64,
    /// Encoded. `None` while a change waits.
    replies: BTreeMap<u64, Option<Vec<u8>>>,
}

#[derive(Clone, Copy)]
enum Absence {
    /// What it holds is kept for so much longer.
    Awaited(Duration),
    /// Until then, by the ledger's clock.
    Remembered(u64),
}

pub enum Admission {
    CarryOut,
    Answered(Box<Reply>),
    IsWaiting,
}

#[derive(Default)]
pub struct Sessions {
    by_name: BTreeMap<u64, Session>,
    names: BTreeMap<u64, u64>,
    absences: BTreeMap<u64, Absence>,
    /// For the next entry.
    changes: BTreeMap<u64, SessionEntry>,
    /// Some of them have to be on disk before anything more is answered.
    has_news: bool,
}

impl Sessions {
    pub fn name_of(&self, connection: u64) -> Option<u64> {
        self.names.get(&connection).copied()
    }

    pub fn connections(&self) -> impl Iterator<Item = u64> {
        self.names.keys().copied()
    }

    /// Returns whether the session was known, and the connection that it had.
    pub fn attach(&mut self, connection: u64, request: &Attach) -> Result<(bool, Option<u64>)> {
        let (name, is_known) = (request.session, self.by_name.contains_key(&request.session));
        ensure!(!self.names.contains_key(&connection), InvalidInput, "the connection has a session already");
        let session = self.by_name.entry(name).or_default();
        ensure!(request.attempt >= session.attempt, Unavailable, "a later connection has taken its place");
        let earlier = session.connection.replace(connection);
        session.attempt = request.attempt;
        let awaited = BTreeSet::from_iter(&request.awaited);
        let heard = Vec::from_iter(session.replies.keys().copied().filter(|id| !awaited.contains(id)));
        earlier.iter().for_each(|earlier| _ = self.names.remove(earlier));
        self.names.insert(connection, name);
        self.absences.remove(&name);
        self.forget_replies(name, &heard);
        // Even if nothing has changed: the client may come from a successor, and only a write shows that there is none.
        let entry = self.note(name);
        (entry.has_ended, entry.forgotten_at_ms) = (false, None);
        self.has_news = true;
        Ok((is_known, earlier))
    }

    /// Returns the session that it had.
    pub fn detach(&mut self, connection: u64, grace: Duration) -> Option<u64> {
        let name = self.names.remove(&connection)?;
        self.by_name.get_mut(&name)?.connection = None;
        self.absences.insert(name, Absence::Awaited(grace));
        Some(name)
    }

    pub fn end(&mut self, name: u64) {
        if let Some(connection) = self.by_name.remove(&name).and_then(|session| session.connection) {
            self.names.remove(&connection);
        }
        self.absences.remove(&name);
        *self.note(name) = SessionEntry { name, has_ended: true, ..SessionEntry::default() };
    }

    /// Returns the sessions whose grace has run out, and those that have ended.
    pub fn pass_time(&mut self, time: Duration, now_ms: u64) -> [Vec<u64>; 2] {
        let (mut lapsed, mut forgotten) = (Vec::new(), Vec::new());
        for (&name, absence) in &mut self.absences {
            match absence {
                Absence::Awaited(left) if *left >= time => *left -= time,
                Absence::Awaited(_) => lapsed.push(name),
                Absence::Remembered(until_ms) => forgotten.extend((*until_ms <= now_ms).then_some(name)),
            }
        }
        for &name in &lapsed {
            self.absences.insert(name, Absence::Remembered(now_ms + MEMORY_MS));
            // A change that was still waiting is given up.
            self.by_name.entry(name).and_modify(|session| session.replies.retain(|_, reply| reply.is_some()));
            self.note(name).forgotten_at_ms = Some(now_ms + MEMORY_MS);
            self.has_news = true;
        }
        forgotten.iter().for_each(|&name| self.end(name));
        [lapsed, forgotten]
    }

    /// Those that have no connection, and whose grace has not run out.
    pub fn awaited(&self) -> impl Iterator<Item = u64> {
        self.absences.iter().filter(|(_, absence)| matches!(absence, Absence::Awaited(_))).map(|(&name, _)| name)
    }

    /// For a request that is answered only once. The ticket is its session's.
    pub fn admit(&mut self, ticket: Ticket) -> Admission {
        let replies = &mut self.by_name.entry(ticket.connection).or_default().replies;
        match replies.get(&ticket.request) {
            Some(Some(reply)) => Admission::Answered(Box::new(Reply::parse(reply).unwrap_or_default())),
            Some(None) => Admission::IsWaiting,
            None => {
                replies.insert(ticket.request, None);
                Admission::CarryOut
            }
        }
    }

    /// Keeps the reply if it has to, and returns the ticket under which it goes out.
    pub fn note_reply(&mut self, Ticket { connection: name, request }: Ticket, reply: &Reply) -> Option<Ticket> {
        let session = self.by_name.get_mut(&name)?;
        let connection = session.connection;
        match session.replies.get_mut(&request) {
            // It has changed nothing, so it can as well be tried again. Word of damage does go through the journal,
            // which shows that no successor has given the unit's files away.
            Some(_) if reply.failure().is_some_and(|failure| failure.kind() != ErrorKind::CorruptData) => {
                _ = session.replies.remove(&request)
            }
            Some(kept) => {
                let encoded = kept.insert(reply.to_bytes()).clone();
                self.note(name).replies.insert(request, encoded);
                self.has_news = true;
            }
            None => {}
        }
        connection.map(|connection| Ticket { connection, request })
    }

    pub fn forget_replies(&mut self, name: u64, requests: &[u64]) {
        let Some(session) = self.by_name.get_mut(&name) else { return };
        let kept = Vec::from_iter(requests.iter().copied().filter(|id| session.replies.remove(id).flatten().is_some()));
        if !kept.is_empty() {
            self.note(name).heard.extend(kept);
        }
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn take_changes(&mut self) -> Vec<SessionEntry> {
        self.has_news = false;
        std::mem::take(&mut self.changes).into_values().collect()
    }

    pub fn restate(&mut self) {
        for (&name, session) in &self.by_name {
            let replies = session.replies.iter().filter_map(|(&id, reply)| Some((id, reply.clone()?))).collect();
            let entry = self.changes.entry(name).or_default();
            (entry.name, entry.replies) = (name, replies);
            if let Some(&Absence::Remembered(until_ms)) = self.absences.get(&name) {
                entry.forgotten_at_ms = Some(until_ms);
            }
        }
    }

    pub fn replay(&mut self, SessionEntry { name, has_ended, replies, heard, forgotten_at_ms }: SessionEntry) {
        if has_ended {
            self.by_name.remove(&name);
            self.absences.remove(&name);
        } else {
            let session = self.by_name.entry(name).or_default();
            session.replies.extend(replies.into_iter().map(|(id, reply)| (id, Some(reply))));
            heard.iter().for_each(|id| _ = session.replies.remove(id));
            self.absences.insert(name, forgotten_at_ms.map_or(Absence::Awaited(GRACE), Absence::Remembered));
        }
    }

    fn note(&mut self, name: u64) -> &mut SessionEntry {
        self.changes.entry(name).or_insert_with(|| SessionEntry { name, ..SessionEntry::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_comes_back_waits_for_an_entry() {
        let mut sessions = Sessions::default();
        for attempt in [1, 2] {
            let (is_known, _) = sessions.attach(attempt, &Attach { session: 7, attempt, ..Attach::default() }).unwrap();
            assert_eq!((is_known, sessions.has_news()), (attempt == 2, true));
            sessions.take_changes();
            assert!(!sessions.has_news());
        }
    }
}
