//! Counts or clears all rows that pass a filter. Either happens at one moment, when the last row has been examined.

use headrace_protocol::messages::{Clear, Counted, Done, PUBLIC_PARTITION, Reply};
use headrace_protocol::{Result, Ticket, ensure};
use roaring::RoaringTreemap;

use super::routing::reply;
use crate::Ledger;
use crate::agenda::Job;
use crate::open_requests::{Claim, Sifted};
use crate::rows::Filter;
use crate::sieve::Sieve;

impl Ledger {
    pub(super) fn sift(&mut self, ticket: Ticket, request: Sifted) -> Option<Reply> {
        match self.sieve_for(&request) {
            Ok(sieve) => self.sift_on(ticket, request, sieve, self.shared.agenda.step_reads),
            Err(refusal) => reply(refusal),
        }
    }

    pub(crate) fn go_on_sifting(&mut self, ticket: Ticket, reads: usize) {
        let Some(sieve) = self.shared.sieves.remove(&ticket) else { return };
        let Some(Claim::Sifting(request)) = self.shared.open_requests.close(ticket) else {
            unreachable!("a sieve ends with its request")
        };
        let reply = self.sift_on(ticket, *request, sieve, reads);
        self.shared.open_requests.replies.extend(reply.map(|reply| (ticket, reply)));
    }

    /// Of those requests that are `chosen`.
    pub(super) fn finish_sifting(&mut self, chosen: impl Fn(Ticket, &Sifted) -> bool) {
        for ticket in Vec::from_iter(self.shared.sieves.keys().copied()) {
            if matches!(self.shared.open_requests.get(ticket), Some(Claim::Sifting(request)) if chosen(ticket, request))
            {
                self.go_on_sifting(ticket, usize::MAX);
            }
        }
    }

    fn sieve_for(&self, request: &Sifted) -> Result<Sieve> {
        let (partition, filter, fields) = match request {
            Sifted::Count(count) => (&count.partition, Filter::parse(&count.filter)?, &count.fields[..]),
            Sifted::Clear(clear) => (&clear.partition, Filter::parse(&clear.filter)?, &[][..]),
        };
        let has_condition = !filter.is_empty() || matches!(request, Sifted::Count(_));
        ensure!(has_condition, InvalidInput, "a clear needs keys, groups or a `where` with a condition");
        Ok(Sieve::new(partition, filter, self.table(partition).ready_in(fields)))
    }

    fn sift_on(&mut self, ticket: Ticket, request: Sifted, mut sieve: Sieve, reads: usize) -> Option<Reply> {
        let is_expiring = self.partitions.get(&sieve.partition).is_some_and(|partition| partition.is_expiring);
        let mut awaits_expiry = is_expiring && matches!(request, Sifted::Count(_));
        if awaits_expiry && reads == usize::MAX {
            self.finish_expiries();
            awaits_expiry = false;
        }
        let table = self.table(&sieve.partition);
        if !sieve.sift(reads, table) || awaits_expiry {
            self.shared.sieves.insert(ticket, sieve);
            self.shared.open_requests.open(ticket, Claim::Sifting(request.into()), None);
            self.shared.agenda.add(Job::Sift(ticket));
            return None;
        }
        match request {
            Sifted::Count(count) => {
                reply(Counted { rows: sieve.passing.intersection_len(&table.ready_in(&count.fields)) })
            }
            Sifted::Clear(clear) => {
                let ids = sieve.passing & &table.ids;
                let checked = clear.lease.map_or(Ok(()), |lease| self.shared.leases.check_change(lease, &[]));
                reply(checked.and_then(|()| self.clear_sifted(&clear, ids)).map(|()| Done {}))
            }
        }
    }

    fn clear_sifted(&mut self, clear: &Clear, ids: RoaringTreemap) -> Result<()> {
        // Public rows have to be checked for links, one by one.
        let may_take_steps = clear.fields.is_none() && clear.partition != PUBLIC_PARTITION;
        if !may_take_steps || ids.len() <= self.shared.agenda.step_rows() as u64 {
            return self.clear_rows(clear, &Vec::from_iter(ids));
        }
        self.partitions[&clear.partition].doom(ids, &mut self.shared);
        self.settle(&clear.partition);
        Ok(())
    }
}
