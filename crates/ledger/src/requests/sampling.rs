//! The requests behind TransferQueue's client API.

use std::ops::ControlFlow::{Break, Continue};

use headrace_protocol::limits::{CONSUMERS_PER_SPLIT_MAX, ROWS_PER_CALL_MAX, check_batch, check_name};
use headrace_protocol::messages::{
    Claimed, Configure, Created, Describe, Described, Fetch, Marked, Progress, RequestBody, Reset, Retag, Sampler,
    SamplerKind, Survey,
};
use headrace_protocol::{Result, RowId, Ticket, ensure, error, tag};
use roaring::RoaringTreemap;

use super::routing::{Routed, done, later, reply};
use crate::Ledger;
use crate::consume::{Rule, Waiter, Want};
use crate::ledger::in_partition;
use crate::partition::Partition;
use crate::rows::Picked;
use crate::sampler_host::no_host;
use crate::sampling::describe;
use crate::settings::Settings;

impl Ledger {
    pub(super) fn route_sampling(&mut self, ticket: Ticket, request: RequestBody) -> Routed {
        use RequestBody::*;
        Break(match request {
            Configure(settings) => done(self.configure(ticket.connection, &settings)),
            ClaimSettings(claim) => reply(self.claim_settings(ticket.connection, claim.force)),
            Fetch(fetch) => later(self.fetch(ticket, fetch)),
            Describe(request) => reply(self.describe(&request)),
            Retag(request) => done(self.retag(&request)),
            Survey(survey) => reply(self.survey(&survey)),
            Reset(reset) => done(self.reset(&reset)),
            Create(request) => reply(self.create(&request.partition)),
            Watch(watch) => later(self.watch(ticket, &watch)),
            Consult(_) => later(self.consult(ticket)),
            Verdict(verdict) => done(self.hear_verdict(verdict)),
            other => return Continue(other),
        })
    }

    fn configure(&mut self, connection: u64, request: &Configure) -> Result<()> {
        let reserved = request.reserved_rows.unwrap_or(0);
        ensure!(reserved <= ROWS_PER_CALL_MAX as u64, InvalidInput, "at most {ROWS_PER_CALL_MAX} ids can be reserved");
        if let Some(sampler) = request.sampler {
            self.replace_sampler(connection, sampler)?;
        }
        let settings = &mut self.shared.settings;
        if request.resets {
            let Settings { owner, sampler, is_sampler_configured, .. } = *settings;
            *settings = Settings { owner, sampler, is_sampler_configured, ..Settings::default() };
        }
        settings.is_polling = request.is_polling.unwrap_or(settings.is_polling);
        settings.fetch_timeout_ms = request.fetch_timeout_ms.unwrap_or(settings.fetch_timeout_ms);
        settings.reserved_rows = request.reserved_rows.unwrap_or(settings.reserved_rows);
        settings.rows_max = request.rows_max.unwrap_or(settings.rows_max);
        if request.is_polling == Some(true) && settings.sampler.kind() != SamplerKind::Hosted {
            self.end_waiting_fetches();
        }
        Ok(())
    }

    /// A poll may reach a restarted controller before its settings do.
    fn end_waiting_fetches(&mut self) {
        let queues = self.partitions.values().flat_map(|it| it.tasks.values()).flat_map(|it| &it.queues);
        let waiters = queues.filter(|it| it.rule.is_for_fetches).flat_map(|it| it.waiters.values());
        for ticket in Vec::from_iter(waiters.map(|waiter| waiter.ticket)) {
            self.answer_poll(ticket);
        }
    }

    fn answer_poll(&mut self, ticket: Ticket) {
        if self.is_waiting(ticket) {
            self.release(ticket, false);
            self.shared.open_requests.answer(ticket, Described::default());
        }
    }

    fn claim_settings(&mut self, connection: u64, force: bool) -> Claimed {
        let owner = self.shared.settings.owner;
        let is_new = if self.shared.is_away(owner) { force.then_some(true) } else { Some(owner.is_none()) };
        if is_new == Some(true) {
            self.shared.settings.owner = Some(connection);
        }
        Claimed { is_new }
    }

    fn replace_sampler(&mut self, connection: u64, sampler: Sampler) -> Result<()> {
        ensure!(
            sampler.ranks <= CONSUMERS_PER_SPLIT_MAX,
            InvalidInput,
            "dp_size can be at most {CONSUMERS_PER_SPLIT_MAX}"
        );
        let is_hosted = sampler.kind() == SamplerKind::Hosted;
        self.shared.settings.is_sampler_configured = true;
        // Each worker of a job may configure the same one.
        if !is_hosted
            && sampler == (Sampler { call_time_max_ms: sampler.call_time_max_ms, ..self.shared.settings.sampler })
        {
            return Ok(());
        }
        // The host has restarted with the controller, and those who wait for it are not to notice.
        if is_hosted && self.shared.is_away(self.shared.host.connection) {
            self.shared.settings.sampler = sampler;
            self.shared.host.succeed(connection);
            return Ok(());
        }
        self.shared.host.connection.into_iter().for_each(|host| self.lose_host(host));
        self.shared.settings.sampler = sampler;
        is_hosted.then(|| self.shared.host.attach(connection));
        for Partition { samples, tasks, table, .. } in self.partitions.values_mut() {
            for (task, rows) in std::mem::take(samples).promises() {
                tasks.get_mut(task).into_iter().for_each(|task| task.marks.unlease(rows));
            }
            tasks.values_mut().for_each(|task| task.rebuild_queues(table));
        }
        self.partitions.values_mut().for_each(|partition| partition.settle(&mut self.shared));
        Ok(())
    }

    fn fetch(&mut self, ticket: Ticket, fetch: Fetch) -> Result<()> {
        check_name("task", &fetch.task)?;
        check_batch(fetch.row_count as usize, fetch.fields.len())?;
        let (sampler, is_polling) = (self.shared.settings.sampler, self.shared.settings.is_polling);
        let is_hosted = sampler.kind() == SamplerKind::Hosted;
        if is_hosted && self.shared.host.connection.is_none() {
            return Err(no_host());
        }
        headrace_sampling::check(&sampler, &fetch)?;
        self.shared.journal_room.admit_fetch(fetch.row_count, fetch.fields.len())?;
        // Once another sampler has chosen rows, a saved state no longer fits them.
        self.shared.host.unclaimed_state = None;
        if headrace_sampling::is_futile(&sampler, &fetch) {
            ensure!(is_polling, InvalidInput, "the sampler chose no rows");
            self.shared.open_requests.answer(ticket, Described::default());
            return Ok(());
        }

        let timeout_ms = fetch.timeout_ms.unwrap_or(self.shared.settings.fetch_timeout_ms);
        let (name, task, rule) = (fetch.partition.clone(), fetch.task.clone(), Rule::of_fetch(&fetch));
        let want = Want::Fetch { fetch, asked_at: None, is_scheduled: false };
        self.enqueue(&name, task, rule, Waiter { ticket, timeout_ms, want })?;
        if is_polling && !is_hosted {
            self.answer_poll(ticket);
        }
        Ok(())
    }

    fn describe(&self, request: &Describe) -> Result<Described> {
        let (name, history) = (&request.partition, &self.shared.history);
        let table = if request.lenient { self.table(name) } else { &self.existing(name)?.table };
        let ids: Vec<RowId> = match &request.rows {
            Some(rows) if request.lenient => table.look_up(rows, history)?.into_iter().flatten().collect(),
            Some(rows) => table.require(rows, history).map_err(in_partition(name))?,
            None => table.ids.iter().chain(table.reserved.clone()).collect(),
        };
        match &request.fields {
            Some(fields) => describe(table, &ids, &fields.names, false, &self.shared),
            None if ids.iter().any(|id| table.reserved.contains(id)) => {
                describe(table, &ids, &[""; 0], false, &self.shared)
            }
            None => describe(table, &ids, &Picked::new(table, &ids).common_fields(), false, &self.shared),
        }
    }

    fn retag(&mut self, request: &Retag) -> Result<()> {
        ensure!(request.tags.len() == request.rows.len(), InvalidInput, "each row needs one tag");
        let ids = self.table(&request.partition).look_up(&request.rows, &self.shared.history)?;
        self.check_untethered(&request.partition, ids.iter().flatten().copied())?;
        let tags = request.tags.iter()?.map(|tag| tag::merge(tag::EMPTY, tag)).collect::<Result<Vec<_>>>()?;
        let Some(partition) = self.partitions.get_mut(&request.partition) else { return Ok(()) };
        let known = ids.iter().zip(tags).filter_map(|(id, tag)| Some(((*id)?, tag)));
        partition.preserve(ids.iter().flatten(), &mut self.shared);
        if let Err(refusal) = partition.table.retag(known.collect(), &self.shared.budget) {
            return if self.finish_expiries() { self.retag(request) } else { Err(refusal) };
        }
        partition.note_written(&ids.into_iter().flatten().collect::<Vec<_>>(), true, &mut self.shared);
        self.settle(&request.partition);
        Ok(())
    }

    fn survey(&self, request: &Survey) -> Result<Progress> {
        let Partition { table, tasks, .. } = self.existing(&request.partition)?;
        let is_named = |name| request.fields.as_ref().is_none_or(|fields| fields.names.contains(name));
        if let Some(unknown) = request.fields.iter().flat_map(|it| &it.names).find(|&it| !table.fields.contains_key(it))
        {
            return Err(error!(NotFound, "field {unknown:?} has never been written"));
        }
        let fields: Vec<_> =
            table.fields.iter().filter(|(name, _)| is_named(name)).map(|(name, it)| (name, &it.ready)).collect();
        let nothing = RoaringTreemap::new();
        let task_names: Vec<_> =
            request.tasks.as_ref().map_or_else(|| tasks.keys().collect(), |it| it.names.iter().collect());
        let consumed = |name| (name, tasks.get(name).map_or(&nothing, |task| &task.marks.acknowledged));
        let tasks: Vec<_> = task_names.into_iter().map(consumed).collect();

        let count = table.rows.len() as u64 + (table.reserved.end - table.reserved.start);
        let is_complete =
            fields.iter().chain(&tasks).all(|(_, set)| set.len() == count) && (count > 0 || tasks.is_empty());
        if request.is_brief {
            return Ok(Progress { is_complete, ..Progress::default() });
        }
        let ids: Vec<_> = table.ids.iter().chain(table.reserved.clone()).collect();
        let marked = |(name, set): (&String, &RoaringTreemap)| Marked {
            name: name.clone(),
            marks: ids.iter().map(|&id| set.contains(id).into()).collect(),
        };
        let [fields, tasks] = [fields, tasks].map(|sets| sets.into_iter().map(marked).collect());
        Ok(Progress { ids, fields, tasks, is_complete })
    }

    fn reset(&mut self, request: &Reset) -> Result<()> {
        let (Partition { tasks, table, version, .. }, shared) = self.open(&request.partition)?;
        for (_, task) in tasks.iter_mut().filter(|(name, _)| request.task.as_ref().is_none_or(|task| task == *name)) {
            task.marks.reset();
            task.rebuild_queues(table);
        }
        *version = shared.serial();
        self.settle(&request.partition);
        Ok(())
    }

    fn create(&mut self, name: &str) -> Result<Created> {
        let is_new = self.existing(name).is_err();
        self.establish(name)?;
        self.settle(name);
        Ok(Created { is_new })
    }
}
