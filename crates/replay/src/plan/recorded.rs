//! Plans a recording. Its calls are played through on a model, which tells what each read must return and which
//! steps each step has to wait for. So the replay is valid at any speed, and whatever the recording lacks.

use std::collections::{BTreeMap, HashMap, HashSet};

use headrace_protocol::limits::TAG_BYTES_MAX;
use headrace_trace::{Operation, Record};
use indexmap::IndexSet;

use super::rows::{RowName, Rows};
use super::steps::{Action, Batch, Cell, Number, Plan, Step, Turn};

/// Leaves room in a tag for the turns.
const TAG_PADDING_BYTES_MAX: u64 = TAG_BYTES_MAX as u64 / 2;

#[derive(Default)]
struct Planner {
    steps: Vec<Step>,
    rows: Rows,
    /// By row and field: the latest cell, and the step that writes it.
    cells: HashMap<(Number, Number), (Cell, Number)>,
    cells_written: u64,
    fields: IndexSet<String>,
    workers: IndexSet<u64>,
    /// By deployment and name. One that is dropped and used again is a new one here.
    live_partitions: HashMap<(u64, String), Number>,
    partitions: Vec<Partition>,
    tasks: IndexSet<(Number, String)>,
    last_takes: HashMap<Number, Number>,
    /// By row and task.
    turns: BTreeMap<(Number, Number), Number>,
    filled_in: u64,
}

#[derive(Default)]
struct Partition {
    steps: Vec<Number>,
    has_lifetime: bool,
    /// The steps that stand for clears by filter or by group.
    blind_clears: Vec<Number>,
}

/// Who makes a step, where and when.
#[derive(Clone, Copy)]
struct Origin {
    time_us: u64,
    worker: Number,
    partition: Number,
}

pub fn plan(mut records: Vec<Record>) -> Plan {
    // A call takes effect between its start and its end. Counting writes from the start, and all else from the end,
    // puts every read after the write that it saw.
    records.sort_by_key(|record| match record.operation {
        Operation::Put => record.start_us,
        _ => record.start_us.saturating_add(record.duration_us),
    });
    let mut planner = Planner::default();
    records.into_iter().for_each(|record| planner.add(&record));
    planner.clear_what_the_server_did();

    let Planner { steps, rows, fields, workers, partitions, turns: places, filled_in, .. } = planner;
    let mut turns = vec![Vec::new(); rows.all.len()];
    places.into_iter().for_each(|((row, task), place)| turns[row as usize].push(Turn { task, place }));
    let (workers, partitions) = (workers.len() as Number, partitions.len() as Number);
    Plan { steps, workers, partitions, fields: fields.into_iter().collect(), turns, filled_in }
}

fn in_order(mut numbers: Vec<Number>) -> Box<[Number]> {
    numbers.sort_unstable();
    numbers.dedup();
    numbers.into()
}

impl Planner {
    fn add(&mut self, record: &Record) {
        let name = (record.deployment, record.partition.clone().unwrap_or_default());
        let partition = match self.live_partitions.get(&name) {
            Some(&partition) => partition,
            // A listing of all partitions lists the latest, since the replay must not read the user's.
            None if record.partition.is_none() && !self.partitions.is_empty() => self.partitions.len() as Number - 1,
            None => {
                self.partitions.push(Partition::default());
                *self.live_partitions.entry(name.clone()).or_insert(self.partitions.len() as Number - 1)
            }
        };
        let worker = self.workers.insert_full(record.worker).0 as Number;
        let origin = Origin { time_us: record.start_us, worker, partition };
        let (action, after) = match record.operation {
            _ if record.error.is_some() => (Action::Ask, Vec::new()),
            Operation::List => (Action::List, Vec::new()),
            _ if record.partition.is_none() => (Action::Ask, Vec::new()),
            Operation::Put | Operation::Retag => self.put(partition, record),
            Operation::Get | Operation::Take | Operation::Fetch if record.row_count() > 0 => self.read(origin, record),
            Operation::Describe => {
                let rows = self.known_rows(partition, record);
                let after = rows.iter().map(|&row| self.rows[row].creator).collect();
                (Action::Describe(rows), after)
            }
            Operation::Clear => self.clear(self.known_rows(partition, record)),
            Operation::ClearWhere => {
                let step = self.next_step();
                self.partitions[partition as usize].blind_clears.push(step);
                (Action::Clear(Box::default()), Vec::new())
            }
            Operation::Drop => {
                self.live_partitions.remove(&name);
                (Action::Drop, std::mem::take(&mut self.partitions[partition as usize].steps))
            }
            operation => {
                self.partitions[partition as usize].has_lifetime |= operation == Operation::SetLifetime;
                (Action::Ask, Vec::new())
            }
        };
        self.push(origin, true, (action, after));
    }

    fn next_step(&self) -> Number {
        self.steps.len() as Number
    }

    fn push(&mut self, origin: Origin, is_request: bool, (action, after): (Action, Vec<Number>)) {
        let (Origin { time_us, worker, partition }, step) = (origin, self.next_step());
        self.partitions[partition as usize].steps.push(step);
        self.steps.push(Step { time_us, worker, partition, after: in_order(after), is_request, action });
    }

    fn known_rows(&self, partition: Number, record: &Record) -> Box<[Number]> {
        in_order(RowName::all_in(record).filter_map(|name| self.rows.find(partition, name)).collect())
    }

    /// The record's rows and columns, each once, with the rows that are unknown created by the next step.
    fn batch(&mut self, partition: Number, record: &Record) -> Batch {
        let (step, mut seen) = (self.next_step(), HashSet::new());
        let named = RowName::all_in(record).map(|name| self.rows.find_or_create(partition, name, step));
        let (positions, rows): (Vec<_>, _) = named.enumerate().filter(|&(_, row)| seen.insert(row)).unzip();
        let columns = record.columns.iter().map(|column| {
            let known = self.fields.get_index_of(&column.field);
            let field = known.unwrap_or_else(|| self.fields.insert_full(column.field.clone()).0) as Number;
            (field, positions.iter().map(|&at| Cell { seed: 0, bytes: column.bytes[at] }).collect())
        });
        let mut seen = HashSet::new();
        Batch { rows, columns: columns.filter(|&(field, _)| seen.insert(field)).collect() }
    }

    fn put(&mut self, partition: Number, record: &Record) -> (Action, Vec<Number>) {
        let batch = match record.operation {
            Operation::Retag => Batch { rows: self.known_rows(partition, record).into(), columns: Vec::new() },
            _ => self.batch(partition, record),
        };
        if batch.rows.is_empty() {
            return (Action::Ask, Vec::new());
        }
        let tag_bytes = (record.tag_bytes / record.row_count() as u64).min(TAG_PADDING_BYTES_MAX);
        self.write(batch, tag_bytes as u32)
    }

    fn write(&mut self, mut batch: Batch, tag_bytes: u32) -> (Action, Vec<Number>) {
        let (step, mut after, mut creates) = (self.next_step(), Vec::new(), false);
        for (position, &number) in batch.rows.iter().enumerate() {
            let mut overwrites = false;
            for (field, cells) in &mut batch.columns {
                self.cells_written += 1;
                cells[position].seed = self.cells_written;
                overwrites |= self.cells.insert((number, *field), (cells[position], step)).is_some();
            }
            let row = &mut self.rows[number];
            creates |= row.creator == step;
            after.extend(Some(row.creator).filter(|&creator| creator != step));
            if overwrites {
                after.append(&mut row.users);
            }
            row.users.push(step);
        }
        (Action::Put { batch: batch.into(), tag_bytes: (creates || tag_bytes > 0).then_some(tag_bytes) }, after)
    }

    fn read(&mut self, origin: Origin, record: &Record) -> (Action, Vec<Number>) {
        let mut batch = self.batch(origin.partition, record);
        self.fill_in(origin, &batch);
        let (step, mut after) = (self.next_step(), Vec::new());
        for (position, &row) in batch.rows.iter().enumerate() {
            after.push(self.rows[row].creator);
            self.rows[row].users.push(step);
            for (field, cells) in &mut batch.columns {
                let writer;
                (cells[position], writer) = self.cells[&(row, *field)];
                after.extend(Some(writer).filter(|writer| after.last() != Some(writer)));
            }
        }
        if record.operation == Operation::Get {
            return (Action::Get(batch.into()), after);
        }
        let task = self.tasks.insert_full((origin.partition, record.task.clone().unwrap_or_default())).0 as Number;
        // A row that comes again, to a replica or after a failure, cannot be taken again here.
        if batch.rows.iter().any(|&row| self.turns.contains_key(&(row, task))) {
            return (Action::Get(batch.into()), after);
        }
        for &row in &batch.rows {
            self.turns.insert((row, task), self.turns.len() as Number);
        }
        after.extend(self.last_takes.insert(task, step));
        (Action::Take { task, batch: batch.into() }, after)
    }

    /// Writes what a read needs and the trace lacks: the writer was not recorded, or its host's clock is ahead.
    fn fill_in(&mut self, origin: Origin, read: &Batch) {
        let lacks = |row: Number, field: Number| !self.cells.contains_key(&(row, field));
        let is_wanting = |&at: &usize| {
            let row = read.rows[at];
            self.rows[row].creator == self.next_step() || read.columns.iter().any(|&(field, _)| lacks(row, field))
        };
        let positions: Vec<_> = (0..read.rows.len()).filter(is_wanting).collect();
        if positions.is_empty() {
            return;
        }
        let wanted = read.columns.iter().filter(|(field, _)| positions.iter().any(|&at| lacks(read.rows[at], *field)));
        let batch = Batch {
            rows: positions.iter().map(|&at| read.rows[at]).collect(),
            columns: wanted.map(|(field, cells)| (*field, positions.iter().map(|&at| cells[at]).collect())).collect(),
        };
        let put = self.write(batch, 0);
        self.push(origin, false, put);
        self.filled_in += 1;
    }

    fn clear(&mut self, rows: Box<[Number]>) -> (Action, Vec<Number>) {
        let mut after = Vec::new();
        for &row in &rows {
            self.rows[row].is_cleared = true;
            after.extend(std::mem::take(&mut self.rows[row].users));
        }
        (Action::Clear(rows), after)
    }

    /// A trace does not say which rows a lifetime or a filter removed. Here they go after their last use: at once under
    /// a lifetime, and else with the next clear by filter.
    fn clear_what_the_server_did(&mut self) {
        let mut by_step: BTreeMap<Number, Vec<Number>> = BTreeMap::new();
        for (number, row) in (0..).zip(&self.rows.all) {
            let Partition { has_lifetime, blind_clears, .. } = &self.partitions[row.partition as usize];
            let Some(&last_use) = row.users.last() else { continue };
            let next_clear = blind_clears.get(blind_clears.partition_point(|&clear| clear < last_use));
            if let Some(step) = if *has_lifetime { Some(last_use) } else { next_clear.copied() } {
                by_step.entry(step).or_default().push(number);
            }
        }
        for (step, rows) in by_step {
            let (action, mut after) = self.clear(rows.into());
            let &Step { time_us, worker, partition, .. } = &self.steps[step as usize];
            if matches!(self.steps[step as usize].action, Action::Clear(_)) {
                let step = &mut self.steps[step as usize];
                (step.action, step.after) = (action, in_order(after));
            } else {
                after.push(step);
                self.push(Origin { time_us, worker, partition }, false, (action, after));
            }
        }
    }
}
