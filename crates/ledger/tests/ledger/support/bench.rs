//! A ledger with one unit, a fake clock and an inbox.

use std::collections::{BTreeMap, BTreeSet};

use headrace_ledger::{Allowance, Ledger};
use headrace_protocol::messages::*;
use headrace_protocol::{Error, Result, RowId, Ticket};

use super::{Entry, Name, TRAIN, Tag, Write, listed_rows};

/// Of requests whose sender does not matter.
pub const DRIVER: u64 = 0;

pub struct Bench {
    pub ledger: Ledger,
    pub unit: u32,
    pub now_ms: u64,
    pub inbox: BTreeMap<Ticket, Reply>,
    /// Of each take that was served.
    pub leases: BTreeMap<Ticket, LeaseId>,
    /// If not, all of the ledger's steps are taken after each request.
    pub is_stepped_by_hand: bool,
    last_number: u64,
}

#[derive(Clone)]
pub struct Saved {
    pub saved: SavedState,
    pub pages: Vec<Page>,
}

impl Bench {
    pub fn new() -> Self {
        Self::with_budget(u64::MAX)
    }

    /// For the controller's own memory.
    pub fn with_budget(bytes: u64) -> Self {
        let mut ledger = Ledger::new(u64::MAX, Allowance::Exactly(bytes));
        Self {
            unit: ledger.join_unit(),
            ledger,
            now_ms: 0,
            inbox: BTreeMap::new(),
            leases: BTreeMap::new(),
            is_stepped_by_hand: false,
            last_number: 0,
        }
    }

    /// Another bench, for a ledger that was recovered from this one's.
    pub fn with_ledger(&self, ledger: Ledger) -> Self {
        Self { ledger, inbox: BTreeMap::new(), leases: BTreeMap::new(), ..*self }
    }

    /// For a request, an allocation, a connection or an issuer.
    pub fn fresh_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn send(&mut self, connection: u64, request: impl Into<Request>) -> Ticket {
        let ticket = Ticket { connection, request: self.fresh_number() };
        let reply = self.ledger.handle(ticket, request.into().body.unwrap());
        self.inbox.extend(reply.map(|reply| (ticket, reply)));
        self.collect_replies();
        ticket
    }

    pub fn reply<T: TryFrom<Reply, Error = Error>>(&mut self, ticket: Ticket) -> Option<Result<T>> {
        self.inbox.remove(&ticket).map(Reply::into_result)
    }

    pub fn hold<Q: Query>(&mut self, connection: u64, query: Q) -> (Ticket, Result<Q::Answer>) {
        let ticket = self.send(connection, query);
        (ticket, self.reply(ticket).expect("it is answered at once"))
    }

    pub fn ask<Q: Query>(&mut self, query: Q) -> Result<Q::Answer> {
        self.hold(DRIVER, query).1
    }

    /// The key and the tag of each row, from all pages.
    pub fn list(&mut self, partition: &str) -> Vec<(String, Tag)> {
        let (ticket, page) = self.hold(DRIVER, List { partition: Some(partition.into()), filter: Vec::new() });
        let mut pages = vec![page.unwrap()];
        while pages[pages.len() - 1].has_more {
            pages.push(self.ask(ListMore { list: ticket.request, pages: pages.len() as u64 }).unwrap());
        }
        listed_rows(&pages).into_iter().map(|(_, key, tag)| (key, tag)).collect()
    }

    pub fn step(&mut self) {
        self.ledger.step();
        self.collect_replies();
    }

    pub fn put(&mut self, entries: &[Entry], fields: &[Name]) {
        self.write(&Write::put(TRAIN, entries.to_vec(), fields.to_vec())).unwrap();
    }

    pub fn write(&mut self, write: &Write) -> Result<()> {
        let publish = self.place(write.publish());
        self.ask(publish).map(drop)
    }

    pub fn place(&mut self, publish: Publish) -> Publish {
        Publish { stripes: self.stripe(&publish.columns), ..publish }
    }

    /// Every third row that has bytes starts a stripe.
    fn stripe(&mut self, columns: &[WrittenColumn]) -> Vec<Stripe> {
        let cells = columns.iter().flat_map(|column| (0..).zip(column.carried_lengths().into_owned()));
        let rows: BTreeSet<u64> = cells.filter(|&(_, length)| length > 0).map(|(row, _)| row).collect();
        let first_rows = rows.into_iter().enumerate().step_by(3).map(|(index, row)| if index == 0 { 0 } else { row });
        first_rows.map(|first_row| Stripe { first_row, unit: self.unit, allocation: self.fresh_number() }).collect()
    }

    /// Takes rows and acknowledges them.
    pub fn consume(&mut self, take: Take) -> Result<Vec<RowId>> {
        let (ticket, taken) = self.hold(DRIVER, take);
        let ids = taken?.rows.ids;
        self.acknowledge(ticket).map(|()| ids)
    }

    pub fn acknowledge(&mut self, ticket: Ticket) -> Result<()> {
        self.hold(ticket.connection, Acknowledge { lease: self.leases[&ticket], rows: None }).1.map(drop)
    }

    pub fn acknowledge_rows(&mut self, ticket: Ticket, ids: &[RowId]) -> Result<()> {
        let rows = Some(Rows::by_id(ids.to_vec(), 0));
        self.hold(ticket.connection, Acknowledge { lease: self.leases[&ticket], rows }).1.map(drop)
    }

    pub fn release(&mut self, ticket: Ticket, has_failed: bool) {
        self.release_rows(ticket, &[], has_failed);
    }

    pub fn release_rows(&mut self, Ticket { connection, request }: Ticket, ids: &[RowId], has_failed: bool) {
        self.send(connection, Release { request, has_failed, rows: ids.to_vec(), is_done: false });
    }

    pub fn disconnect(&mut self, connection: u64) {
        self.ledger.disconnect(connection);
        self.collect_replies();
    }

    /// The unit reports that a writer has let go of its space.
    pub fn abandon(&mut self, stripes: &[Stripe]) {
        let abandoned = stripes.iter().map(|stripe| stripe.allocation).collect();
        self.ledger.hear_unit(self.unit, &Report { abandoned, ..Report::default() });
    }

    pub fn replace_unit(&mut self) {
        self.ledger.lose_unit(self.unit);
        self.ledger.forget_unit(self.unit);
        self.unit = self.ledger.join_unit();
        self.collect_replies();
    }

    /// As a server does, it tells the ledger the time only at a deadline or before a request.
    pub fn pass_time(&mut self, time_ms: u64) {
        self.now_ms += time_ms;
        let is_due = self.ledger.next_deadline().is_some_and(|deadline| deadline <= self.now_ms);
        self.ledger.advance(self.now_ms);
        assert!(self.collect_replies() == 0 || is_due, "a reply came due before the next deadline");
        assert!(self.ledger.next_deadline().is_none_or(|deadline| deadline > self.now_ms));
    }

    pub fn list_set_aside(&mut self, partition: &str, task: &str, retry: bool) -> Vec<RowId> {
        self.ask(ListSetAside { partition: partition.into(), task: task.into(), retry }).unwrap().ids
    }

    /// The cut stays open until its ticket is released. The batches of the `finished` takes count as acknowledged.
    pub fn save(&mut self, finished: &[Ticket]) -> Result<(Ticket, Saved)> {
        self.cut(finished, true)
    }

    pub fn cut(&mut self, finished: &[Ticket], with_cells: bool) -> Result<(Ticket, Saved)> {
        let finished = finished.iter().map(|ticket| self.leases[ticket]).collect();
        let (ticket, made) = self.hold(DRIVER, Cut { with_cells, finished });
        Ok((ticket, self.turn_pages(ticket, made?)))
    }

    pub fn turn_pages(&mut self, cut: Ticket, made: CutMade) -> Saved {
        let pages = (0..made.page_count).map(|_| self.hold(cut.connection, TurnPage { cut: cut.request }).1.unwrap());
        Saved { pages: pages.collect(), saved: made.into_saved().unwrap() }
    }

    pub fn load(&mut self, saved: Saved) {
        let (stages, commit) = self.begin_load(saved);
        stages.into_iter().for_each(|stage| _ = self.ask(stage).unwrap());
        self.ask(commit).unwrap();
    }

    /// Begins a load, and returns the requests that make it up.
    pub fn begin_load(&mut self, Saved { saved, pages }: Saved) -> (Vec<Stage>, Commit) {
        let load = self.hold(DRIVER, BeginLoad {}).0.request;
        let stages =
            pages.into_iter().map(|Page { chunk, .. }| Stage { load, stripes: self.stripe(&chunk.columns), chunk });
        (stages.collect(), Commit { load, saved, issuer: self.fresh_number(), keep_cells: false })
    }

    fn collect_replies(&mut self) -> usize {
        while self.ledger.has_work() && !self.is_stepped_by_hand {
            self.ledger.step();
        }
        let replies = self.ledger.drain_replies();
        for (ticket, reply) in &replies {
            self.leases.extend(Taken::try_from(reply.clone()).ok().map(|taken| (*ticket, taken.lease)));
        }
        replies
            .into_iter()
            .map(|(ticket, reply)| assert!(self.inbox.insert(ticket, reply).is_none(), "answered twice"))
            .count()
    }
}
