//! Taking rows, and following what happens to rows.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::limits::check_name;
use headrace_protocol::messages::{
    Follow, Lifetime, ListLost, ListSetAside, PUBLIC_PARTITION, RequestBody, RowList, SetLifetime, Take, Watch,
};
use headrace_protocol::{Result, Ticket, ensure, error};

use super::routing::{Routed, done, later, reply};
use crate::Ledger;
use crate::consume::{Rule, Waiter, Want};
use crate::open_requests::Claim;
use crate::partition::{Observer, Partition};
use crate::rows::{Filter, list_rows};

impl Ledger {
    pub(super) fn route_streaming(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            Take(take) => later(self.take(ticket, take)),
            ListSetAside(request) => reply(self.list_set_aside(&request)),
            Seal(seal) => done(self.seal(&seal.partition)),
            ListGroups(request) => later(self.list_groups(ticket, &request)),
            SetLifetime(request) => done(self.set_lifetime(request)),
            ListLost(request) => reply(self.list_lost(&request)),
            Follow(follow) => match &follow.cursor {
                Some(cursor) => later(self.follow(ticket, &follow, cursor)),
                None => reply(self.begin_following(ticket, &follow)),
            },
            FollowMore(more) => reply(self.follow_more(Ticket { request: more.follow, ..ticket }, more.pages)),
            Mark(mark) => done(self.mark(ticket.connection, mark)),
            Rewind(rewind) => reply(self.rewind(&rewind)),
            ListMarks(request) => reply(self.list_marks(&request)),
            other => return Continue(other),
        })
    }

    fn take(&mut self, ticket: Ticket, take: Take) -> Result<()> {
        take.check()?;
        let (rule, wanted, limit) = (Rule::of_take(&take)?, take.rows_min(), self.shared.settings.rows_max);
        ensure!(wanted <= limit, InvalidInput, "a take of {wanted} rows from a store that holds at most {limit}");
        let (name, task, timeout_ms) = (take.partition.clone(), take.task.clone(), take.timeout_ms);
        if !take.cancelled_prefetches.is_empty() {
            self.end_prefetches(ticket.connection, &take);
        }
        if let Some(seat) = take.seat {
            let (Partition { tasks, table, .. }, shared) = self.open(&name)?;
            let (task, size) =
                (tasks.entry(task.clone()).or_default(), [take.row_count, take.tokens_max, take.group_size]);
            // The shares are cut anew only if this take finds them abandoned.
            if let Some(split) = task.split.as_ref().filter(|split| split.size != size && take.prefetch.is_none()) {
                let is_undecided = split.awaits_earlier_job(ticket.connection, &shared.suspended);
                ensure!(
                    !is_undecided,
                    Unavailable,
                    "batches of another size are kept for ranks that may yet come back"
                );
            }
            if let Err(refusal) = task.admit(seat, size, &rule.fields, table) {
                self.settle(&name);
                let mut holders = self.shared.leases.of_task([&name, &take.task]).map(|(_, it)| it.holder.0).peekable();
                if holders.peek().is_some() && holders.all(|holder| self.shared.suspended.contains(&holder)) {
                    return Err(error!(Unavailable, "{refusal}, whose processes may yet come back"));
                }
                return Err(refusal);
            }
            task.split.iter_mut().for_each(|split| split.note_asker(seat, (ticket.connection, take.stream)));
        }
        self.enqueue(&name, task, rule, Waiter { ticket, timeout_ms, want: Want::Take(take) })?;
        if timeout_ms == 0 && self.is_waiting(ticket) {
            self.expire(ticket);
        }
        Ok(())
    }

    /// A loop that asks for itself has cancelled the takes that ran ahead. Word of that may come later, and its batches
    /// would then be out of order, or its stream would end without them.
    fn end_prefetches(&mut self, connection: u64, Take { partition, task, cancelled_prefetches, .. }: &Take) {
        let cancelled = BTreeSet::from_iter(cancelled_prefetches);
        let queues = self.partitions.get(partition).and_then(|it| it.tasks.get(task)).map_or(&[][..], |it| &it.queues);
        let waiters = queues.iter().flat_map(|queue| queue.waiters.values()).filter(|waiter| {
            waiter.ticket.connection == connection
                && matches!(&waiter.want, Want::Take(Take { prefetch: Some(number), .. }) if cancelled.contains(number))
        });
        for ticket in Vec::from_iter(waiters.map(|waiter| waiter.ticket)) {
            self.end_claim(ticket, None);
            self.shared.open_requests.answer(ticket, error!(Drained, "the loop has gone on without this take"));
        }
        let leases = self.shared.open_requests.claims_of(connection).filter_map(|claim| match claim {
            Claim::Lease(number) => self.shared.leases.get(*number),
            _ => None,
        });
        let own = leases.filter(|it| it.prefetched_by.is_some_and(|it| cancelled.contains(&it)));
        let own = own.filter(|it| it.partition == *partition && it.task == *task);
        for ticket in Vec::from_iter(own.map(|lease| lease.ticket)) {
            self.end_claim(ticket, None);
        }
    }

    pub(super) fn enqueue(&mut self, name: &str, task: String, rule: Rule, waiter: Waiter) -> Result<()> {
        self.roles.note(waiter.ticket.connection, name, &task);
        let (partition, shared) = self.open(name)?;
        let serial = shared.serial();
        let claim = Claim::Waiting { partition: name.into(), task: task.clone(), serial };
        shared.open_requests.open(waiter.ticket, claim, Some(waiter.timeout_ms));
        let task = partition.tasks.entry(task).or_default();
        task.tally.note_request(waiter.want.rows_min(), shared.open_requests.now_ms);
        if task.enqueue(rule, serial, waiter, &partition.table) {
            partition.drop_idle_queues(shared);
        }
        self.settle(name);
        Ok(())
    }

    fn list_set_aside(&mut self, request: &ListSetAside) -> Result<RowList> {
        check_name("task", &request.task)?;
        let (Partition { tasks, table, version, .. }, shared) = self.open(&request.partition)?;
        let mut rows = Vec::new();
        if let Some(task) = tasks.get_mut(&request.task) {
            rows.extend(&task.marks.set_aside);
            if request.retry {
                task.marks.retry_set_aside();
                task.reconsider(&rows, false, table);
                *version = shared.serial();
            }
        }
        let listed = list_rows(table, &rows, &shared.history);
        self.settle(&request.partition);
        Ok(listed)
    }

    fn seal(&mut self, name: &str) -> Result<()> {
        let (partition, shared) = self.establish(name)?;
        partition.table.reserved.start = partition.table.reserved.end;
        (partition.table.is_sealed, partition.version) = (true, shared.serial());
        self.settle(name);
        Ok(())
    }

    /// It applies to the rows that are stored already, too.
    fn set_lifetime(&mut self, SetLifetime { partition: name, lifetime }: SetLifetime) -> Result<()> {
        lifetime.tasks.iter().try_for_each(|task| check_name("task", task))?;
        ensure!(lifetime.time_to_live_ms != Some(0), InvalidInput, "`ttl` must be more than 0");
        ensure!(
            name != PUBLIC_PARTITION || lifetime == Lifetime::default(),
            InvalidInput,
            "public keys last while they are linked, so their partition can have no lifetime"
        );
        let (partition, shared) = self.establish(&name)?;
        // What has expired stays so.
        partition.finish_expiring(shared);
        partition.lifetime = lifetime;
        partition.clear_all_finished(shared);
        self.settle(&name);
        Ok(())
    }

    fn list_lost(&mut self, request: &ListLost) -> Result<RowList> {
        let (partition, shared) = self.open(&request.partition)?;
        let rows = partition.census.damaged_rows();
        let listed = list_rows(&partition.table, &rows, &shared.history);
        if request.clear {
            partition.remove_rows(&rows, shared);
        }
        self.settle(&request.partition);
        Ok(listed)
    }

    fn follow(&mut self, ticket: Ticket, request: &Follow, cursor: &str) -> Result<()> {
        let filter = Filter::parse(&request.filter)?;
        let parsed = cursor.split_once('.').and_then(|(feed, position)| Some((feed.into(), position.parse().ok()?)));
        let (feed, position) = parsed.ok_or_else(|| error!(InvalidInput, "that is not a cursor"))?;
        self.observe(ticket, &request.partition, Observer::Follower { feed, position, filter }, request.timeout_ms)
    }

    pub(super) fn watch(&mut self, ticket: Ticket, request: &Watch) -> Result<()> {
        self.observe(ticket, &request.partition, Observer::Watcher { seen: request.seen }, request.timeout_ms)
    }

    fn observe(&mut self, ticket: Ticket, name: &str, observer: Observer, timeout_ms: u64) -> Result<()> {
        let (partition, shared) = self.open(name)?;
        partition.observers.insert(ticket, observer);
        partition.feed.iter_mut().for_each(|feed| feed.was_read = true);
        shared.open_requests.open(ticket, Claim::Observing { partition: name.into() }, Some(timeout_ms));
        self.settle(name);
        if timeout_ms == 0 {
            self.expire(ticket);
        }
        Ok(())
    }
}
