//! What a client has to say again to a controller with a data folder, once it has a new connection. No I/O.

use std::collections::{BTreeMap, VecDeque};

use headrace_protocol::Error;
use headrace_protocol::messages::{Attach, Heard, Release, Request, RequestBody};
use tokio::time::Instant;

struct Unanswered {
    request: Request,
    since: Instant,
    was_sent: bool,
}

impl Unanswered {
    fn is_answered_once(&self) -> bool {
        self.request.body.as_ref().is_some_and(RequestBody::is_answered_once)
    }

    /// With what is left of its time to wait.
    fn again(&self) -> Request {
        let mut request = self.request.clone();
        let timeout_ms = match &mut request.body {
            Some(RequestBody::Take(take)) => Some(&mut take.timeout_ms),
            Some(RequestBody::Fetch(fetch)) => fetch.timeout_ms.as_mut(),
            Some(RequestBody::Follow(follow)) => Some(&mut follow.timeout_ms),
            Some(RequestBody::Watch(watch)) => Some(&mut watch.timeout_ms),
            Some(RequestBody::OpenVersion(open)) => Some(&mut open.timeout_ms),
            Some(RequestBody::AwaitRoom(wait)) => Some(&mut wait.timeout_ms),
            Some(RequestBody::Admit(wait)) => Some(&mut wait.timeout_ms),
            _ => None,
        };
        timeout_ms.into_iter().for_each(|left| *left = left.saturating_sub(self.since.elapsed().as_millis() as u64));
        request
    }
}

pub struct Backlog {
    session: u64,
    attempts: u64,
    unanswered: BTreeMap<u64, Unanswered>,
    /// Each with the last id that was given out before it. The answer to any later one shows that it has arrived.
    releases: VecDeque<(u64, Release)>,
    heard: Vec<u64>,
    /// Since when there is no connection, and the latest cause.
    pub outage: Option<(Instant, Error)>,
    pub outages: u64,
}

impl Backlog {
    pub fn new(session: u64) -> Self {
        let (unanswered, releases, heard) = Default::default();
        Self { session, attempts: 0, unanswered, releases, heard, outage: None, outages: 0 }
    }

    /// It has been sent, unless there is an outage.
    pub fn add(&mut self, id: u64, request: &Request) {
        let was_sent = self.outage.is_none();
        self.unanswered.insert(id, Unanswered { request: request.clone(), since: Instant::now(), was_sent });
    }

    pub fn add_release(&mut self, last_id: u64, release: Release) {
        self.releases.push_back((last_id, release));
    }

    /// For a request that is answered, or given up.
    pub fn remove(&mut self, id: u64) {
        self.heard.extend(self.unanswered.remove(&id).filter(Unanswered::is_answered_once).map(|_| id));
    }

    pub fn note_reply(&mut self, id: u64) {
        self.remove(id);
        self.releases.drain(..self.releases.partition_point(|&(last_id, _)| last_id < id));
    }

    pub fn take_heard(&mut self) -> Option<Heard> {
        (!self.heard.is_empty()).then(|| Heard { requests: std::mem::take(&mut self.heard) })
    }

    pub fn note_outage(&mut self, cause: Error) {
        self.outages += u64::from(self.outage.is_none());
        self.outage = Some((self.outage.take().map_or_else(Instant::now, |(since, _)| since), cause));
    }

    /// The changes that may have arrived.
    pub fn doubtful(&self) -> impl Iterator<Item = u64> {
        self.unanswered.iter().filter(|(_, it)| it.was_sent && it.is_answered_once()).map(|(&id, _)| id)
    }

    /// The first request on a new connection.
    pub fn attach(&mut self) -> Attach {
        self.attempts += 1;
        let afresh = self.unanswered.iter().filter(|(_, it)| it.was_sent && !it.is_answered_once());
        let afresh = afresh.map(|(&request, _)| Release { request, ..Release::default() });
        let releases = self.releases.iter().map(|(_, release)| release.clone()).chain(afresh).collect();
        Attach { session: self.session, attempt: self.attempts, releases, awaited: self.doubtful().collect() }
    }

    /// Ends the outage. Returns what to send, in order, each with its id if it has one.
    pub fn resume(&mut self) -> Vec<(Option<u64>, Request)> {
        self.outage = None;
        self.unanswered.values_mut().for_each(|unanswered| unanswered.was_sent = true);
        let releases = self.releases.iter().map(|(_, release)| (None, release.clone().into()));
        releases.chain(self.unanswered.iter().map(|(&id, it)| (Some(id), it.again()))).collect()
    }
}
