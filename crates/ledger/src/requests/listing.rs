//! Lists keyed rows as they were at one moment, in pages: for a list, and for a follower that has no cursor yet.

use headrace_protocol::messages::{Changes, Follow, List, ListedPartition, Listing};
use headrace_protocol::{Blobs, Error, Result, RowId, Ticket};

use crate::history::History;
use crate::ledger::{Ledger, snapshot_of};
use crate::open_requests::Claim;
use crate::rows::{Feed, Filter, Row, describe_rows};
use crate::snapshots::Snapshot;

/// Of partitions that do not exist. Past this many, those go that nobody has read since their last review.
const UNBORN_FEEDS_MAX: usize = 1024;
const FEEDS_REVIEWED_AT_ONCE: usize = 4;
/// The first page is a whole step halved this often, so that the client has something to work on soon.
const SHORT_PAGES: u64 = 2;

/// What is left of a list.
struct Rest {
    snapshot: Snapshot,
    filter: Filter,
    earlier_pages: u64,
}

impl Ledger {
    pub(super) fn list(&mut self, ticket: Ticket, request: &List) -> Result<Listing> {
        let filter = Filter::parse(&request.filter)?;
        let partitions = match &request.partition {
            Some(name) => Vec::from_iter(self.existing(name)),
            None => self.all_existing(),
        };
        Ok(self.page_of_list(ticket, Rest { snapshot: snapshot_of(&partitions, false), filter, earlier_pages: 0 }))
    }

    pub(super) fn list_more(&mut self, ticket: Ticket, received: u64) -> Result<Listing> {
        self.take_rest(ticket, received).map(|rest| self.page_of_list(ticket, rest))
    }

    /// All keys count as just written.
    pub(super) fn begin_following(&mut self, ticket: Ticket, request: &Follow) -> Result<Changes> {
        let filter = Filter::parse(&request.filter)?;
        self.drop_unread_feeds();
        let (partition, shared) = self.open(&request.partition)?;
        let (serial, is_unborn) = (shared.serial(), !partition.is_worth_keeping());
        let cursor =
            partition.feed.get_or_insert_with(|| Feed::new(format!("{:x}-{serial}", shared.history.issuer))).cursor();
        shared.touch(&request.partition);
        let rest = Rest { snapshot: snapshot_of(&[partition], false), filter, earlier_pages: 0 };
        self.unborn.extend(is_unborn.then(|| request.partition.clone()));
        Ok(Changes { cursor, ..self.page_of_changes(ticket, rest) })
    }

    /// Nothing else would end the feed of a partition that never comes, or that was followed after its removal.
    fn drop_unread_feeds(&mut self) {
        for _ in 0..self.unborn.len().saturating_sub(UNBORN_FEEDS_MAX).min(FEEDS_REVIEWED_AT_ONCE) {
            let name = self.unborn.pop_front().expect("there are that many");
            let Some(partition) = self.partitions.get_mut(&name).filter(|it| !it.exists) else { continue };
            let Some(feed) = &mut partition.feed else { continue };
            if std::mem::take(&mut feed.was_read) || !partition.observers.is_empty() {
                self.unborn.push_back(name);
            } else {
                partition.wipe(&mut self.shared);
                self.settle(&name);
            }
        }
    }

    pub(super) fn follow_more(&mut self, ticket: Ticket, received: u64) -> Result<Changes> {
        self.take_rest(ticket, received).map(|rest| self.page_of_changes(ticket, rest))
    }

    /// The list starts over if it has ended with a restart, or if one of its pages was lost.
    fn take_rest(&mut self, ticket: Ticket, received: u64) -> Result<Rest> {
        let filter = match self.shared.open_requests.get_mut(ticket) {
            Some(Claim::Listing { filter, pages }) if *pages == received => std::mem::take(filter),
            _ => return Err(Error::ask_again()),
        };
        self.shared.open_requests.close(ticket);
        let snapshot = self.shared.snapshots.0.remove(&ticket).expect("a list has a snapshot until its last page");
        Ok(Rest { snapshot, filter, earlier_pages: received })
    }

    fn page_of_list(&mut self, ticket: Ticket, rest: Rest) -> Listing {
        let mut partitions = Vec::new();
        let has_more = self.read_page(ticket, rest, |name, _, rows, _| {
            let (keys, tags): (Vec<_>, Vec<_>) =
                rows.iter().map(|row| (row.key_bytes().unwrap_or_default(), row.tag())).unzip();
            partitions.push(ListedPartition {
                name: name.into(),
                keys: Blobs::joining(&keys),
                tags: Blobs::joining(&tags),
            });
        });
        Listing { partitions, has_more }
    }

    fn page_of_changes(&mut self, ticket: Ticket, rest: Rest) -> Changes {
        let mut page = Changes::default();
        page.has_more =
            self.read_page(ticket, rest, |_, ids, rows, history| page.changed = describe_rows(ids, rows, history));
        page
    }

    /// `add` gets each partition's name, and its ids and rows on this page. Returns whether there are more pages.
    fn read_page(
        &mut self,
        ticket: Ticket,
        rest: Rest,
        mut add: impl FnMut(&str, &[RowId], &[&Row], &History),
    ) -> bool {
        let Rest { mut snapshot, filter, earlier_pages } = rest;
        let mut reads = self.shared.agenda.step_reads.div_ceil(1 << SHORT_PAGES.saturating_sub(earlier_pages));
        while let Some(view) = snapshot.views.front().filter(|_| reads > 0) {
            let (mut rows, next) = snapshot.peek(self.table_of(view), &mut reads);
            rows.retain(|(_, row)| row.key_bytes().is_some() && (filter.is_empty() || filter.passes(row.tag())));
            let (ids, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
            add(&view.name, &ids, &rows, &self.shared.history);
            snapshot.pass_on_to(next);
        }
        let has_more = !snapshot.views.is_empty();
        if has_more {
            self.shared.snapshots.0.insert(ticket, snapshot);
            self.shared.open_requests.open(ticket, Claim::Listing { filter, pages: earlier_pages + 1 }, None);
        }
        has_more
    }
}
