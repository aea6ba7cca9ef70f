//! Plans a recording. Its calls are played through on a model, which tells what each read must return and which
//! steps each step has to wait for. So the replay is valid at any speed, and whatever the recording lacks.

mod limits;
mod linking;
mod reading;
mod removing;
mod rows;
mod writing;

use std::collections::{BTreeMap, HashMap, HashSet};

use headrace_trace::{Operation, Record};
use indexmap::IndexSet;

use self::linking::LinkedSizes;
use self::rows::{RowName, Rows};
use super::steps::{Action, Batch, Cell, Column, Number, Plan, Step, Turn};

#[derive(Default)]
struct Planner {
    steps: Vec<Step>,
    rows: Rows,
    /// By row and field.
    cells: HashMap<(Number, Number), Stored>,
    grown: Vec<Cell>,
    pieces_written: u64,
    has_sharing: bool,
    linked_sizes: LinkedSizes,
    fields: IndexSet<String>,
    workers: IndexSet<u64>,
    /// By deployment and name. One that is dropped and used again is a new one here.
    live_partitions: HashMap<(u64, String), Number>,
    partitions: Vec<Partition>,
    tasks: IndexSet<(Number, String)>,
    last_takes: HashMap<Number, Number>,
    /// By row and task.
    turns: BTreeMap<(Number, Number), Number>,
    /// The steps that add rows to a partition while it has a limit.
    limited_puts: HashSet<Number>,
    filled_in: u64,
}

/// A cell as its latest write has left it.
#[derive(Clone, Copy)]
struct Stored {
    cell: Cell,
    writer: Number,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Unfinished,
    Cleared,
}

#[derive(Default)]
struct Partition {
    steps: Vec<Number>,
    has_lifetime: bool,
    has_limit: bool,
    /// The steps that stand for clears by filter or by group.
    blind_clears: Vec<Number>,
    /// Likewise for clears of fields, by those.
    blind_field_clears: BTreeMap<Box<[Number]>, Vec<Number>>,
}

/// Who makes a step, where and when.
#[derive(Clone, Copy)]
struct Origin {
    time_us: u64,
    worker: Number,
    partition: Number,
}

/// An action, and the steps that it waits for.
type Planned = (Action, Vec<Number>);

pub fn plan(mut records: Vec<Record>) -> Plan {
    records.sort_by_key(moment_of);
    let mut planner = Planner { linked_sizes: LinkedSizes::among(&records), ..Planner::default() };
    limits::delay_writes(records).into_iter().for_each(|record| planner.add(&record));
    planner.clear_fields_that_the_server_did();
    planner.clear_rows_that_the_server_did();

    let Planner { steps, rows, grown, has_sharing, fields, workers, partitions, turns: places, filled_in, .. } =
        planner;
    let steps = limits::wait_for_room(steps, &planner.limited_puts);
    let mut turns = vec![Vec::new(); rows.all.len()];
    places.into_iter().for_each(|((row, task), place)| turns[row as usize].push(Turn { task, place }));
    let (workers, partitions) = (workers.len() as Number, partitions.len() as Number);
    Plan { steps, workers, partitions, fields: fields.into_iter().collect(), turns, grown, has_sharing, filled_in }
}

/// A call takes effect between its start and its end. Counting writes from the start, and all else from the end, puts
/// every read after the write that it saw.
fn moment_of(record: &Record) -> u64 {
    if record.operation.writes_cells() { record.start_us } else { record.end_us() }
}

fn in_order(mut numbers: Vec<Number>) -> Box<[Number]> {
    numbers.sort_unstable();
    numbers.dedup();
    numbers.into()
}

impl Planner {
    fn add(&mut self, record: &Record) {
        let name = record.partition.as_deref().unwrap_or_default();
        let partition = match self.partitions.len().checked_sub(1) {
            // A listing of all partitions lists the latest, since the replay must not read the user's.
            Some(latest) if record.partition.is_none() => latest as Number,
            _ => self.partition(record.deployment, name),
        };
        let worker = self.workers.insert_full(record.worker).0 as Number;
        let origin = Origin { time_us: record.start_us, worker, partition };
        let planned = match record.operation {
            _ if record.error.is_some() => (Action::Ask, Vec::new()),
            Operation::List => (Action::List, Vec::new()),
            _ if record.partition.is_none() => (Action::Ask, Vec::new()),
            Operation::Put | Operation::Retag => self.put(partition, record),
            Operation::Append if record.row_count() > 0 => self.append(origin, record),
            Operation::Link if record.row_count() > 0 => self.link(origin, record),
            Operation::Get | Operation::Take | Operation::Fetch if record.row_count() > 0 => self.read(origin, record),
            Operation::Describe | Operation::ListFields => {
                let rows = self.known_rows(partition, record);
                let after = rows.iter().map(|&row| self.rows[row].creator).collect();
                (Action::Describe(rows), after)
            }
            Operation::Count => (Action::Count(self.named_fields(record)), Vec::new()),
            Operation::Clear => self.clear(self.known_rows(partition, record)),
            Operation::ClearFields => {
                let fields = self.named_fields(record);
                self.clear_fields(self.known_rows(partition, record), fields)
            }
            Operation::ClearWhere => self.clear_blindly(partition),
            Operation::ClearFieldsWhere => self.clear_fields_blindly(partition, record),
            Operation::Drop => {
                self.live_partitions.remove(&(record.deployment, name.into()));
                (Action::Drop, std::mem::take(&mut self.partitions[partition as usize].steps))
            }
            Operation::SetLimit => {
                self.partitions[partition as usize].has_limit = limits::is_set_by(record);
                (Action::Ask, Vec::new())
            }
            operation => {
                self.partitions[partition as usize].has_lifetime |= operation == Operation::SetLifetime;
                (Action::Ask, Vec::new())
            }
        };
        self.push(origin, true, planned);
    }

    fn next_step(&self) -> Number {
        self.steps.len() as Number
    }

    fn push(&mut self, origin: Origin, is_request: bool, (action, mut after): Planned) {
        let (Origin { time_us, worker, partition }, step) = (origin, self.next_step());
        after.retain(|&earlier| earlier != step);
        self.partitions[partition as usize].steps.push(step);
        self.steps.push(Step { time_us, worker, partition, after: in_order(after), is_request, action });
    }

    fn partition(&mut self, deployment: u64, name: &str) -> Number {
        *self.live_partitions.entry((deployment, name.into())).or_insert_with(|| {
            self.partitions.push(Partition::default());
            self.partitions.len() as Number - 1
        })
    }

    fn field(&mut self, name: &str) -> Number {
        self.fields.get_index_of(name).unwrap_or_else(|| self.fields.insert_full(name.into()).0) as Number
    }

    fn named_fields(&mut self, record: &Record) -> Box<[Number]> {
        in_order(record.fields.iter().map(|name| self.field(name)).collect())
    }

    fn state(&self, row: Number, field: Number) -> State {
        self.cells.get(&(row, field)).map_or(State::Cleared, |stored| stored.state)
    }

    fn known_rows(&self, partition: Number, record: &Record) -> Box<[Number]> {
        in_order(RowName::all_in(record).filter_map(|name| self.rows.find(partition, name)).collect())
    }

    /// The record's rows and columns, each once, with the rows that are unknown created by the next step. A cell is as
    /// long as the record shows it to be.
    fn batch(&mut self, partition: Number, record: &Record) -> Batch {
        let (step, mut seen) = (self.next_step(), HashSet::new());
        let named = RowName::all_in(record).map(|name| self.rows.find_or_create(partition, name, step));
        let (positions, rows): (Vec<_>, _) = named.enumerate().filter(|&(_, row)| seen.insert(row)).unzip();
        let columns = record.columns.iter().map(|column| Column {
            field: self.field(&column.field),
            cells: positions.iter().map(|&at| Cell { bytes: column.end(at), ..Cell::default() }).collect(),
            slices: positions.iter().filter_map(|&at| Some(*column.starts.get(at)?..column.end(at))).collect(),
            repeats: column.repeats.as_slice().into(),
        });
        let mut seen = HashSet::new();
        Batch {
            rows,
            columns: columns.filter(|column| seen.insert(column.field)).collect(),
            unfinished: record.unfinished,
        }
    }
}
