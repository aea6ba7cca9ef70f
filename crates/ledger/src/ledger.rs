use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use headrace_protocol::limits::check_batch;
use headrace_protocol::messages::{
    Clear, List, Listing, Orders, PartitionSummary, Publish, Published, Report, Resolve, Resolved, Summary, Take, Taken,
};
use headrace_protocol::{Error, Result, RowId, Ticket, UnitId, ensure, error};
use indexmap::IndexMap;

use crate::queues::{QueueKey, Queues, Waiter};
use crate::reading::{self, Selection};
use crate::table::Table;
use crate::units::Units;

/// Stands in for a partition that does not exist.
static EMPTY_TABLE: LazyLock<Table> = LazyLock::new(Table::default);

/// What a take has come to.
enum Claim {
    Waiting { partition: String, queue: QueueKey, serial: u64 },
    Lease { partition: String, task: String, rows: Vec<RowId> },
}

#[derive(Default)]
pub struct Ledger {
    /// In the order of their creation.
    tables: IndexMap<String, Table>,
    /// Apart from the tables, since a take may wait for a partition that does not exist yet.
    queues: HashMap<String, Queues>,
    claims: BTreeMap<Ticket, Claim>,
    units: Units,
    deliveries: Vec<(Ticket, Taken)>,
    next_row: RowId,
    last_serial: u64,
    row_count: u64,
    rows_max: Option<u64>,
}

fn in_partition(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("partition {name:?}"))
}

impl Ledger {
    /// `rows_max` limits the rows of all partitions together.
    pub fn new(rows_max: Option<u64>) -> Self {
        Self { rows_max, ..Self::default() }
    }

    /// Applies all of a put, or none of it.
    pub fn publish(&mut self, publish: &Publish) -> Result<Published> {
        publish.check()?;
        let (name, has_bytes) = (&publish.partition, publish.total_bytes() > 0);
        if has_bytes {
            self.units.check_sealable(publish.unit, publish.allocation)?;
        }
        if publish.row_count == 0 {
            return Ok(Published::default());
        }
        let plan = self.table_or_empty(name).plan(publish).map_err(in_partition(name))?;
        self.row_count = self.row_count_with(plan.new_rows())?;

        if has_bytes {
            self.units.seal(publish.unit, publish.allocation);
        }
        let index = self.tables.get_index_of(name);
        let index = index.unwrap_or_else(|| self.tables.insert_full(name.clone(), Table::default()).0);
        let table = &mut self.tables[index];
        let ids = table.apply(plan, &mut self.next_row, &mut self.units);
        let published = if publish.describe { Selection::new(table, &ids).describe() } else { Published::default() };
        if let Some(queues) = self.queues.get_mut(name) {
            queues.reconsider(&ids, table);
            self.serve_waiters(name);
        }
        Ok(published)
    }

    pub fn resolve(&self, request: &Resolve) -> Result<Resolved> {
        check_batch(request.rows.len(), 0)?;
        let table = self.table_or_empty(&request.partition);
        let ids = table.require(&request.rows);
        ids.and_then(|ids| Selection::new(table, &ids).resolve(request, &self.units))
            .map_err(in_partition(&request.partition))
    }

    pub fn list(&self, request: &List) -> Listing {
        let partitions = match &request.partition {
            Some(name) => self.tables.get(name).map(|table| reading::list(name, table)).into_iter().collect(),
            None => self.tables.iter().map(|(name, table)| reading::list(name, table)).collect(),
        };
        Listing { partitions }
    }

    pub fn clear(&mut self, request: &Clear) -> Result<()> {
        check_batch(request.rows.len(), 0)?;
        let Some(table) = self.tables.get_mut(&request.partition) else { return Ok(()) };
        let ids: Vec<_> = table.look_up(&request.rows)?.into_iter().flatten().collect();
        let rows_before = table.rows.len();
        table.remove(&ids, &mut self.units);
        self.row_count -= (rows_before - table.rows.len()) as u64;
        self.queues.get_mut(&request.partition).into_iter().for_each(|queues| queues.forget(&ids));
        Ok(())
    }

    pub fn drop_partition(&mut self, name: &str) {
        let Some(table) = self.tables.shift_remove(name) else { return };
        self.row_count -= table.rows.len() as u64;
        table.rows.values().flat_map(|row| row.cells()).for_each(|cell| self.units.free(cell));
        self.queues.get_mut(name).into_iter().for_each(Queues::forget_all);
        self.drop_unused_queues(name);
    }

    /// The rows come out of [`drain_deliveries`](Self::drain_deliveries), now or later.
    pub fn take(&mut self, ticket: Ticket, take: Take) -> Result<()> {
        take.check()?;
        ensure!(!self.claims.contains_key(&ticket), InvalidInput, "request {} is still open", ticket.request);
        if let Some(limit) = self.rows_max {
            let wanted = take.row_count;
            ensure!(wanted <= limit, InvalidInput, "a take of {wanted} rows from a store that holds at most {limit}");
        }
        self.last_serial += 1;
        let (partition, queue, serial) = (take.partition.clone(), QueueKey::of(&take), self.last_serial);
        let table = self.tables.get(&partition).unwrap_or(&EMPTY_TABLE);
        self.queues.entry(partition.clone()).or_default().enqueue(&queue, serial, Waiter { ticket, take }, table);
        self.claims.insert(ticket, Claim::Waiting { partition: partition.clone(), queue, serial });
        self.serve_waiters(&partition);
        Ok(())
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        matches!(self.claims.get(&ticket), Some(Claim::Waiting { .. }))
    }

    /// Ends a take if it is still waiting, and says what it lacked.
    pub fn expire(&mut self, ticket: Ticket) -> Option<Error> {
        let Some(Claim::Waiting { partition, queue, serial }) = self.claims.get(&ticket) else { return None };
        let queues = self.queues.get_mut(partition)?;
        let Take { task, row_count, timeout_ms, .. } = queues.dequeue(queue, *serial)?.take;
        let reason = self.tables.get(partition).map(|table| queues.explain(queue, table));
        let error = error!(
            Deadline,
            "task {task:?} waited {} s for {row_count} rows of partition {partition:?}: {}",
            timeout_ms as f64 / 1000.0,
            reason.as_deref().unwrap_or("nothing has been put in it")
        );
        self.release(ticket);
        Some(error)
    }

    pub fn acknowledge(&mut self, ticket: Ticket) -> Result<()> {
        let Some(Claim::Lease { partition, task, rows }) = self.claims.get(&ticket) else {
            return Err(error!(NotFound, "the batch's lease has ended"));
        };
        self.queues.get_mut(partition).into_iter().for_each(|queues| queues.acknowledge(task, rows));
        self.claims.remove(&ticket);
        Ok(())
    }

    /// Ends a wait, or ends a lease so that its rows are offered again.
    pub fn release(&mut self, ticket: Ticket) {
        if let Some(partition) = self.end_claim(ticket) {
            self.serve_waiters(&partition);
        }
    }

    /// [`release`](Self::release) for all of a connection's tickets.
    pub fn disconnect(&mut self, connection: u64) {
        let tickets: Vec<_> = self.claims.range(Ticket::all_of(connection)).map(|(&ticket, _)| ticket).collect();
        // All end first, or the rows of one could go to another.
        let partitions: Vec<_> = tickets.into_iter().filter_map(|ticket| self.end_claim(ticket)).collect();
        partitions.iter().for_each(|partition| self.serve_waiters(partition));
    }

    pub fn join_unit(&mut self) -> UnitId {
        self.units.join()
    }

    pub fn hear_unit(&mut self, unit: UnitId, report: &Report) {
        self.units.hear(unit, report);
    }

    /// The unit's cells stay on the books as lost: reading one fails, and takes pass over its row.
    pub fn lose_unit(&mut self, unit: UnitId) {
        self.units.leave(unit);
        for (name, table) in &mut self.tables {
            let damaged = table.note_losses(&self.units);
            self.queues.get_mut(name).into_iter().for_each(|queues| queues.reconsider(&damaged, table));
        }
    }

    pub fn summarize(&self) -> Summary {
        let partitions = self.tables.iter().map(|(name, table)| PartitionSummary {
            name: name.clone(),
            rows: table.rows.len() as u64,
            bytes: table.bytes,
            fields: (table.fields.iter().filter(|(_, field)| !field.ready.is_empty()))
                .map(|(name, field)| (name.clone(), field.ready.len()))
                .collect(),
            tasks: self.queues.get(name).map(Queues::summarize).unwrap_or_default(),
        });
        let waiting = self.claims.values().filter(|claim| matches!(claim, Claim::Waiting { .. }));
        Summary { partitions: partitions.collect(), waiting_takes: waiting.count() as u64 }
    }

    /// The takes that have got their rows since the last call.
    pub fn drain_deliveries(&mut self) -> Vec<(Ticket, Taken)> {
        std::mem::take(&mut self.deliveries)
    }

    /// What the units have to be told since the last call.
    pub fn drain_orders(&mut self) -> impl Iterator<Item = (UnitId, Orders)> + use<> {
        self.units.drain_orders()
    }

    fn table_or_empty(&self, name: &str) -> &Table {
        self.tables.get(name).unwrap_or(&EMPTY_TABLE)
    }

    fn row_count_with(&self, added: u64) -> Result<u64> {
        let (stored, limit) = (self.row_count, self.rows_max.unwrap_or(u64::MAX));
        ensure!(
            stored + added <= limit,
            StoreFull,
            "Storage capacity exceeded: {stored} rows are stored, {added} more were put, and the limit is {limit}"
        );
        Ok(stored + added)
    }

    /// Returns the partition whose waiters may now have enough rows.
    fn end_claim(&mut self, ticket: Ticket) -> Option<String> {
        match self.claims.remove(&ticket)? {
            Claim::Waiting { partition, queue, serial } => {
                self.queues.get_mut(&partition)?.dequeue(&queue, serial);
                self.drop_unused_queues(&partition);
                None
            }
            Claim::Lease { partition, task, rows } => {
                self.queues.get_mut(&partition)?.give_back(&task, rows, self.tables.get(&partition)?);
                Some(partition)
            }
        }
    }

    fn serve_waiters(&mut self, partition: &str) {
        let (Some(queues), Some(table)) = (self.queues.get_mut(partition), self.tables.get(partition)) else { return };
        while let Some((Waiter { ticket, take }, rows)) = queues.serve_next() {
            self.deliveries.push((ticket, Selection::new(table, &rows).deliver(&take.fields, &self.units)));
            self.claims.insert(ticket, Claim::Lease { partition: take.partition, task: take.task, rows });
        }
    }

    fn drop_unused_queues(&mut self, partition: &str) {
        if !self.tables.contains_key(partition) && !self.queues.get(partition).is_some_and(Queues::has_waiters) {
            self.queues.remove(partition);
        }
    }
}
