//! Puts questions to a user's sampler, and carries out its verdicts.

use headrace_protocol::messages::{Described, Done, Question, Topic, Verdict};
use headrace_protocol::{Error, Result, Ticket, ensure, error};

use crate::Ledger;
use crate::consume::{Queue, Want};
use crate::open_requests::Claim;
use crate::partition::Partition;
use crate::rows::Table;
use crate::sampler_host::{Asked, Host, Item, no_host};
use crate::sampling::{describe, note_fetched};

impl Ledger {
    pub(crate) fn consult(&mut self, ticket: Ticket) -> Result<()> {
        ensure!(self.shared.host.connection == Some(ticket.connection), InvalidInput, "the sampler has been replaced");
        self.shared.host.consulting = Some(ticket);
        self.shared.open_requests.open(ticket, Claim::Consulting, None);
        Ok(())
    }

    /// Puts the next question, if the host is ready for one.
    pub(crate) fn ask_host(&mut self) {
        while let (Some(host), None) = (self.shared.host.consulting, &self.shared.host.asked)
            && matches!(self.shared.open_requests.get(host), Some(Claim::Consulting))
            && let Some(item) = self.shared.host.agenda.pop_front()
        {
            if let (Item::Sample(ticket) | Item::SaveState(ticket), Some(failure)) =
                (&item, &self.shared.host.state_failure)
            {
                self.refuse(*ticket, failure.clone());
                continue;
            }
            let mut question = Question { number: self.shared.serial(), ..Question::default() };
            let sent = (host, item.clone());
            let (topic, ticket) = match item {
                Item::Sample(ticket) if self.present(ticket, &mut question).is_none() => continue,
                Item::Sample(ticket) => (Topic::Sample, Some(ticket)),
                Item::SaveState(ticket) => (Topic::SaveState, Some(ticket)),
                Item::Forget(partition) => {
                    question.fetch.partition = partition;
                    (Topic::Forget, None)
                }
                Item::LoadState(Some(ticket), _) if self.shared.open_requests.get(ticket).is_none() => continue,
                Item::LoadState(ticket, state) => {
                    question.state = state;
                    (Topic::LoadState, ticket)
                }
            };
            let deadline_ms = self.shared.open_requests.deadline_in(self.shared.settings.sampler.call_time_max_ms);
            let fetch = &question.fetch;
            let cached_in = fetch.rank.map(|_| (fetch.partition.clone(), fetch.task.clone()));
            self.shared.host.asked =
                Some(Asked { number: question.number, topic, ticket, cached_in, deadline_ms, sent });
            self.shared.open_requests.answer(host, Question { topic: topic.into(), ..question });
        }
    }

    pub(crate) fn hear_verdict(&mut self, verdict: Verdict) -> Result<()> {
        let asked = self.shared.host.asked.take_if(|asked| asked.number == verdict.number);
        let asked = asked.ok_or_else(|| error!(Deadline, "the sampler answered too late"))?;
        if asked.topic == Topic::LoadState {
            let failure =
                verdict.failure.map(|cause| error!(InvalidInput, "the sampler failed to load its state: {cause}"));
            return self.finish_load(asked.ticket, failure);
        }
        let Some(ticket) = asked.ticket else { return Ok(()) };
        match (verdict.failure.as_ref(), self.shared.open_requests.get(ticket)) {
            (Some(failure), _) => self.refuse(ticket, error!(InvalidInput, "the sampler failed: {failure}")),
            (None, Some(Claim::CutPending(request))) => self.make_cut(ticket, &request.clone(), Some(verdict.state)),
            (None, Some(_)) => _ = self.carry_out(ticket, verdict),
            // The fetch was cancelled, but its rank will get these rows when it asks again, so no other may.
            (None, None) => {
                if let Some((name, task)) = asked.cached_in
                    && let Some(Partition { tasks, table, .. }) = self.partitions.get_mut(&name)
                {
                    tasks.entry(task).or_default().consume(&table.stored(verdict.consumed));
                    self.settle(&name);
                }
            }
        }
        Ok(())
    }

    /// An error tells the host that the load has not happened, so that it goes back to the state that it had.
    fn finish_load(&mut self, ticket: Option<Ticket>, failure: Option<Error>) -> Result<()> {
        let Some(ticket) = ticket else {
            self.shared.host.state_failure = failure;
            return Ok(());
        };
        let Some(Claim::CommitPending(commit)) = self.shared.open_requests.close(ticket) else {
            return Err(error!(NotFound, "the load has ended"));
        };
        let outcome = failure.map_or_else(|| self.commit(ticket.connection, commit), Err);
        self.shared.open_requests.answer(ticket, outcome.clone().map(|()| Done {}));
        outcome
    }

    pub(crate) fn expire_question(&mut self) {
        let (now_ms, limit_ms) = (self.shared.open_requests.now_ms, self.shared.settings.sampler.call_time_max_ms);
        let Some(asked) = self.shared.host.asked.take_if(|asked| asked.deadline_ms <= now_ms) else { return };
        let silence = error!(Deadline, "the sampler gave no answer in {} s", limit_ms as f64 / 1000.0);
        match (asked.topic, asked.ticket) {
            (Topic::LoadState, ticket) => _ = self.finish_load(ticket, Some(silence.context("cannot load its state"))),
            (_, ticket) => ticket.into_iter().for_each(|ticket| self.refuse(ticket, silence.clone())),
        }
    }

    /// If that connection is the host, fails all who depend on it.
    pub(crate) fn lose_host(&mut self, connection: u64) {
        if self.shared.host.connection == Some(connection) {
            self.shared.host = Host::default();
            let tickets: Vec<_> = self.shared.open_requests.claims().map(|(ticket, _)| ticket).collect();
            tickets.into_iter().for_each(|ticket| self.refuse(ticket, no_host()));
        }
    }

    /// Fails a request, if it is still one that waits on the host.
    fn refuse(&mut self, ticket: Ticket, refusal: Error) {
        let claim = self.shared.open_requests.get(ticket);
        if matches!(claim, Some(Claim::CutPending(_) | Claim::CommitPending(_) | Claim::Consulting))
            || self.queue_of(ticket).is_some_and(|(queue, ..)| queue.rule.is_for_fetches)
        {
            self.release(ticket, false);
            self.shared.open_requests.answer(ticket, refusal);
        }
    }

    /// The queue that a take or a fetch waits in, its serial number there, and the partition's table.
    fn queue_of(&mut self, ticket: Ticket) -> Option<(&mut Queue, u64, &Table)> {
        let Claim::Waiting { partition, task, serial } = self.shared.open_requests.get(ticket)? else { return None };
        let Partition { tasks, table, .. } = self.partitions.get_mut(partition)?;
        Some((tasks.get_mut(task)?.queue_of(*serial)?, *serial, table))
    }

    /// Fills in a question about a fetch, if that is still waiting.
    fn present(&mut self, ticket: Ticket, question: &mut Question) -> Option<()> {
        let (queue, serial, table) = self.queue_of(ticket)?;
        let Want::Fetch { fetch, asked_at, .. } = &mut queue.waiters.get_mut(&serial)?.want else { return None };
        (question.fetch, question.ready, *asked_at) =
            (fetch.clone(), queue.ready.iter().collect(), Some(queue.changes));
        let mut end = 0;
        for &id in &question.ready {
            if id >= end {
                let put = table.rows[&id].put_range(id);
                question.puts.extend([put.start, put.end - put.start]);
                end = put.end;
            }
        }
        Some(())
    }

    fn carry_out(&mut self, ticket: Ticket, verdict: Verdict) -> Option<()> {
        let Some(Claim::Waiting { partition: name, task, serial }) = self.shared.open_requests.get(ticket) else {
            return None;
        };
        let (name, Partition { tasks, table, version, .. }) = (name.clone(), self.partitions.get_mut(name)?);
        let task = tasks.get_mut(task)?;
        let Want::Fetch { fetch, is_scheduled, .. } = &mut task.queue_of(*serial)?.waiters.get_mut(serial)?.want else {
            return None;
        };
        let reply = match verdict.sampled.is_empty() {
            true if self.shared.settings.is_polling => Ok(Described::default()),
            true if verdict.is_premature || fetch.is_patient => {
                *is_scheduled = false;
                self.settle(&name);
                return Some(());
            }
            true => Err(error!(InvalidInput, "the sampler chose no rows")),
            false => describe(table, &verdict.sampled, &fetch.fields, true, &self.shared),
        };

        let (fetch, mut consumed) = (fetch.clone(), Vec::new());
        let batch_index = fetch.batch_index;
        if reply.is_ok() && !verdict.sampled.is_empty() {
            consumed = table.stored(verdict.consumed);
            task.consume(&consumed);
            *version = self.shared.serial();
            // The sampler may now have a batch cached for those that wait for the same step.
            for waiter in task.queues.iter_mut().flat_map(|queue| queue.waiters.values_mut()) {
                if let Want::Fetch { fetch, asked_at, .. } = &mut waiter.want
                    && fetch.rank.is_some()
                    && fetch.batch_index == batch_index
                {
                    *asked_at = None;
                }
            }
        }
        self.release(ticket, false);
        self.shared.open_requests.answer(ticket, reply);
        if fetch.rank.is_none() && !consumed.is_empty() {
            note_fetched(ticket, &fetch, consumed, &mut self.shared);
        }
        Some(())
    }
}
