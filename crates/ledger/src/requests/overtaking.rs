//! What keeps a request from noticing that earlier work is not finished yet.

use headrace_protocol::Ticket;
use headrace_protocol::messages::{Describe, List, RequestBody, Rows};

use crate::Ledger;
use crate::open_requests::Sifted;

/// The rows that a request could find expired or doomed.
enum Reach<'a> {
    Rows(&'a str, &'a Rows),
    Partition(&'a str),
    Everything,
}

/// A take waits in its queue instead.
fn reach_of(request: &RequestBody) -> Option<Reach<'_>> {
    Some(match request {
        RequestBody::Publish(it) => Reach::Rows(&it.partition, &it.rows),
        RequestBody::Admit(it) => Reach::Rows(&it.partition, &it.rows),
        RequestBody::Retag(it) => Reach::Rows(&it.partition, &it.rows),
        RequestBody::Resolve(it) => Reach::Rows(&it.partition, &it.rows),
        RequestBody::ListFields(it) => Reach::Rows(&it.partition, &it.rows),
        RequestBody::Describe(Describe { partition, rows: Some(rows), .. }) => Reach::Rows(partition, rows),
        RequestBody::Describe(Describe { partition, .. })
        | RequestBody::List(List { partition: Some(partition), .. }) => Reach::Partition(partition),
        RequestBody::Count(it) => Reach::Partition(&it.partition),
        RequestBody::Scan(it) => Reach::Partition(&it.partition),
        RequestBody::ListGroups(it) => Reach::Partition(&it.partition),
        RequestBody::ListSetAside(it) => Reach::Partition(&it.partition),
        RequestBody::ListLost(it) => Reach::Partition(&it.partition),
        RequestBody::Follow(it) if it.cursor.is_none() => Reach::Partition(&it.partition),
        RequestBody::Survey(it) => Reach::Partition(&it.partition),
        RequestBody::Fetch(it) => Reach::Partition(&it.partition),
        RequestBody::List(_) | RequestBody::Cut(_) => Reach::Everything,
        _ => return None,
    })
}

impl Ledger {
    /// Does the part of the work that has to come before the request. Returns the partition that it has to wait for.
    pub(super) fn clear_the_way(&mut self, ticket: Ticket, request: &RequestBody) -> Option<String> {
        // A clear that its caller has given up on must not get the rows that the caller writes next.
        if let Some(Reach::Rows(name, _)) = reach_of(request).filter(|_| request.is_change()) {
            self.finish_sifting(|earlier, sifted| {
                earlier.connection == ticket.connection && matches!(sifted, Sifted::Clear(it) if it.partition == name)
            });
        }
        match request {
            RequestBody::Rewind(_) => _ = self.finish_expiries(),
            RequestBody::AwaitCleared(it) => {
                return self.partitions.get(&it.partition).filter(|it| !it.doomed.is_empty()).map(|it| it.name.clone());
            }
            RequestBody::Publish(it) => {
                if self.shared.settings.check_room(self.shared.row_count, it.row_count).is_err() {
                    self.finish_expiries();
                }
                if let Some(link) = &it.link {
                    self.clear_expired_among(&link.partition, &Rows::by_key(link.keys.clone()));
                }
            }
            _ => {}
        }
        let is_expiring = |name: &&str| self.partitions.get(*name).is_some_and(|partition| partition.is_expiring);
        let awaited = match reach_of(request)? {
            Reach::Rows(name, rows) => {
                self.clear_expired_among(name, rows);
                return None;
            }
            Reach::Partition(name) => Some(name).filter(is_expiring).map(Into::into),
            Reach::Everything => {
                self.shared.agenda.held_up_partitions().map(String::as_str).find(is_expiring).map(Into::into)
            }
        };
        // A wait ends with its connection, and such a request would not be made afresh on the next.
        if awaited.is_some() && request.is_answered_once() {
            self.finish_expiries();
            return None;
        }
        awaited
    }

    /// For what cannot wait for steps, and would count expired rows or be refused their room. Returns whether there were any.
    pub(crate) fn finish_expiries(&mut self) -> bool {
        let mut were_any = false;
        for name in Vec::from_iter(self.shared.agenda.held_up_partitions().cloned()) {
            if let Some(partition) = self.partitions.get_mut(&name).filter(|partition| partition.is_expiring) {
                partition.finish_expiring(&mut self.shared);
                self.settle(&name);
                were_any = true;
            }
        }
        were_any
    }

    fn clear_expired_among(&mut self, name: &str, rows: &Rows) {
        if self.partitions.get(name).is_some_and(|partition| partition.is_expiring) {
            let found = self.table(name).look_up(rows, &self.shared.history).unwrap_or_default();
            self.partitions[name].clear_expired_among(found.into_iter().flatten().collect(), &mut self.shared);
            self.settle(name);
        }
    }
}
