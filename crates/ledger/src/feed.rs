//! Tells observers what has changed in a partition.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use headrace_protocol::messages::{Changes, Follow, Reply, Version, Watch};
use headrace_protocol::{Result, RowId, Ticket, ensure, error};

use crate::Ledger;
use crate::open_requests::Claim;
use crate::partition::Partition;
use crate::rows::{Filter, Table, list_rows};
use crate::shared::Shared;

/// A cursor is too old once this many keys have been cleared since it was given out.
const CLEARED_KEYS_MAX: usize = 1 << 18;
/// Or keys of this size together.
const CLEARED_BYTES_MAX: usize = 32 << 20;

pub enum Observer {
    /// Has been told of the feed up to `position`.
    Follower {
        feed: String,
        position: u64,
        filter: Filter,
    },
    Watcher {
        seen: Option<u64>,
    },
}

/// Only each row's last write is kept, so the feed is no longer than the table, however often rows are rewritten.
#[derive(Default)]
pub struct Feed {
    /// Starts each cursor, so that one from another feed is noticed.
    name: String,
    position: u64,
    /// Clears up to here have been forgotten.
    floor: u64,
    written: BTreeMap<u64, RowId>,
    positions: HashMap<RowId, u64>,
    cleared: VecDeque<(u64, Arc<str>)>,
    cleared_bytes: usize,
}

impl Feed {
    pub fn note_written(&mut self, rows: &[RowId], table: &Table) {
        for &row in rows.iter().filter(|row| table.rows[row].key.is_some()) {
            self.position += 1;
            self.positions.insert(row, self.position).into_iter().for_each(|old| _ = self.written.remove(&old));
            self.written.insert(self.position, row);
        }
    }

    /// To be called while the rows are still in the table.
    pub fn note_cleared(&mut self, rows: &[RowId], table: &Table) {
        for (row, key) in rows.iter().filter_map(|row| Some((row, table.rows.get(row)?.key.clone()?))) {
            self.position += 1;
            self.positions.remove(row).into_iter().for_each(|old| _ = self.written.remove(&old));
            self.cleared_bytes += key.len();
            self.cleared.push_back((self.position, key));
            while (self.cleared.len() > CLEARED_KEYS_MAX || self.cleared_bytes > CLEARED_BYTES_MAX)
                && let Some((position, forgotten)) = self.cleared.pop_front()
            {
                (self.floor, self.cleared_bytes) = (position, self.cleared_bytes - forgotten.len());
            }
        }
    }

    fn report(&self, rows: impl Iterator<Item = RowId>, filter: &Filter, table: &Table, shared: &Shared) -> Changes {
        let rows: Vec<_> = rows.filter(|row| filter.passes(table.rows[row].tag())).collect();
        let (changed, cursor) = (list_rows(table, &rows, shared), format!("{}.{}", self.name, self.position));
        Changes { changed, cursor, ..Changes::default() }
    }
}

impl Ledger {
    pub(crate) fn follow(&mut self, ticket: Ticket, request: &Follow) -> Result<()> {
        let filter = Filter::parse(&request.filter)?;
        let Some(cursor) = &request.cursor else {
            let (Partition { feed, table, .. }, shared) = self.open(&request.partition)?;
            let serial = shared.serial();
            let name = format!("{:x}-{serial}", shared.history.issuer);
            let keyed = table.rows.iter().filter(|(_, row)| row.key.is_some()).map(|(&id, _)| id);
            let everything =
                feed.get_or_insert_with(|| Feed { name, ..Feed::default() }).report(keyed, &filter, table, shared);
            shared.open_requests.answer(ticket, everything);
            return Ok(());
        };
        let parsed = cursor.split_once('.').and_then(|(feed, position)| Some((feed.into(), position.parse().ok()?)));
        let (feed, position) = parsed.ok_or_else(|| error!(InvalidInput, "that is not a cursor"))?;
        self.observe(ticket, &request.partition, Observer::Follower { feed, position, filter }, request.timeout_ms)
    }

    pub(crate) fn watch(&mut self, ticket: Ticket, request: &Watch) -> Result<()> {
        self.observe(ticket, &request.partition, Observer::Watcher { seen: request.seen }, request.timeout_ms)
    }

    fn observe(&mut self, ticket: Ticket, name: &str, observer: Observer, timeout_ms: u64) -> Result<()> {
        let (partition, shared) = self.open(name)?;
        partition.observers.insert(ticket, observer);
        shared.open_requests.open(ticket, Claim::Observing { partition: name.into() }, Some(timeout_ms));
        self.settle(name);
        if timeout_ms == 0 {
            self.expire(ticket);
        }
        Ok(())
    }
}

impl Partition {
    pub fn notify_observers(&mut self, shared: &mut Shared) {
        let mut observers = std::mem::take(&mut self.observers);
        observers.retain(|&ticket, observer| {
            self.news(observer, shared).map(|news| shared.open_requests.answer(ticket, news)).is_none()
        });
        self.observers = observers;
    }

    /// For an observer whose time is up: that nothing has changed.
    pub fn last_word(&self, ticket: Ticket, shared: &Shared) -> Option<Reply> {
        Some(match self.observers.get(&ticket)? {
            Observer::Follower { feed, position, filter } => self.changes(feed, *position, filter, shared).into(),
            Observer::Watcher { .. } => Version { number: self.version }.into(),
        })
    }

    fn news(&self, observer: &mut Observer, shared: &Shared) -> Option<Reply> {
        match observer {
            Observer::Follower { feed, position, filter } => match self.changes(feed, *position, filter, shared) {
                Ok(changes) if changes.changed.ids.is_empty() && changes.cleared.is_empty() => {
                    *position = self.feed.as_ref()?.position;
                    None
                }
                news => Some(news.into()),
            },
            Observer::Watcher { seen } => {
                (*seen != Some(self.version)).then(|| Version { number: self.version }.into())
            }
        }
    }

    fn changes(&self, feed_name: &str, since: u64, filter: &Filter, shared: &Shared) -> Result<Changes> {
        let too_old = |why| error!(NotFound, "the cursor is too old: {why}; start again without one");
        let feed = self.feed.as_ref().filter(|feed| feed.name == feed_name);
        let feed = feed.ok_or_else(|| too_old(format!("partition {:?} is not the one it came from", self.name)))?;
        ensure!(since <= feed.position, InvalidInput, "that is not a cursor");
        if since < feed.floor {
            return Err(too_old(format!("more than {} keys have been cleared since", feed.cleared.len())));
        }
        let cleared = feed.cleared.range(feed.cleared.partition_point(|&(position, _)| position <= since)..);
        let written = feed.written.range(since + 1..).map(|(_, &row)| row);
        let cleared = cleared.map(|(_, key)| key.as_bytes()).collect();
        Ok(Changes { cleared, ..feed.report(written, filter, &self.table, shared) })
    }
}
