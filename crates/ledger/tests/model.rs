//! Runs random requests on the ledger and on a model that keeps plain lists and rescans them for every answer.

use std::collections::{BTreeMap, BTreeSet};

use headrace_ledger::Ledger;
use headrace_protocol::messages::{
    Clear, Fields, List, LocatedColumn, Publish, Report, Resolve, Rows, Take, WrittenColumn,
};
use headrace_protocol::tag::{Reader, Token, Writer};
use headrace_protocol::{CellsBuilder, ErrorKind, Format, Kind, Ticket};
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::RngSeed;

const PARTITIONS: [&str; 2] = ["p", "q"];
const KEYS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const FIELDS: [&str; 3] = ["x", "y", "z"];
const ROWS_MAX: usize = 14;

type Name = &'static str;
/// Unit, allocation and offset.
type Byte = (u32, u64, u64);
type Tag = BTreeMap<i64, i64>;

#[derive(Clone, Debug)]
enum Step {
    Put { partition: Name, keys: Vec<Name>, has_keys: bool, fields: Vec<Name>, length: u64, tag: Tag, is_late: bool },
    Get { partition: Name, keys: Vec<Name>, fields: Option<Vec<Name>> },
    Clear { partition: Name, keys: Vec<Name>, id: Option<u64> },
    Drop { partition: Name },
    Take { connection: u64, partition: Name, task: Name, fields: Vec<Name>, rows: usize },
    Acknowledge(Index),
    Release(Index),
    Expire(Index),
    Disconnect(u64),
    ReplaceUnit,
}

fn step() -> impl Strategy<Value = Step> {
    let partition = || select(&PARTITIONS[..]);
    let keys = || subsequence(&KEYS[..], 1..4).prop_shuffle();
    let fields = || subsequence(&FIELDS[..], 0..=3).prop_shuffle();
    let tag = prop::collection::btree_map(0..3i64, 0..100i64, 0..3);
    let (often, seldom) = (prop::bool::weighted(0.85), prop::bool::weighted(0.1));
    prop_oneof![
        12 => (partition(), keys(), often, fields(), 0..4u64, tag, seldom).prop_map(
            |(partition, keys, has_keys, fields, length, tag, is_late)| {
                Step::Put { partition, keys, has_keys, fields, length, tag, is_late }
            }
        ),
        6 => (partition(), keys(), prop::option::of(fields()))
            .prop_map(|(partition, keys, fields)| Step::Get { partition, keys, fields }),
        4 => (partition(), keys(), prop::option::of(0..30u64))
            .prop_map(|(partition, keys, id)| Step::Clear { partition, keys, id }),
        1 => partition().prop_map(|partition| Step::Drop { partition }),
        8 => (0..3u64, partition(), select(&["s", "t"][..]), fields(), 1..4usize).prop_map(
            |(connection, partition, task, fields, rows)| Step::Take { connection, partition, task, fields, rows }
        ),
        3 => any::<Index>().prop_map(Step::Acknowledge),
        3 => any::<Index>().prop_map(Step::Release),
        2 => any::<Index>().prop_map(Step::Expire),
        1 => (0..3u64).prop_map(Step::Disconnect),
        1 => Just(Step::ReplaceUnit),
    ]
}

struct Row {
    id: u64,
    partition: Name,
    key: Option<Name>,
    tag: Tag,
    cells: BTreeMap<Name, Vec<Byte>>,
    acknowledged: BTreeSet<Name>,
}

struct Claim {
    ticket: Ticket,
    partition: Name,
    task: Name,
    fields: Vec<Name>,
    wanted: usize,
    /// Empty while it waits.
    leased: Vec<u64>,
}

#[derive(Default)]
struct World {
    ledger: Ledger,
    rows: Vec<Row>,
    claims: Vec<Claim>,
    /// What the live unit holds, going by the orders that it was given.
    held: BTreeSet<Byte>,
    unit: u32,
    next_row: u64,
    counter: u64,
}

fn strings(names: &[Name]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn encode(tag: &Tag) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.push(Token::Map(tag.len())).unwrap();
    tag.iter().flat_map(|(&key, &value)| [key, value]).for_each(|number| writer.push(Token::Int(number)).unwrap());
    writer.as_bytes().to_vec()
}

fn decode(tag: &[u8]) -> Tag {
    let mut reader = Reader::new(tag);
    let Ok(Token::Map(entries)) = reader.token() else { panic!("not a map") };
    let mut number = || if let Ok(Token::Int(number)) = reader.token() { number } else { panic!("not a number") };
    (0..entries).map(|_| (number(), number())).collect()
}

fn bytes_of(columns: &[LocatedColumn]) -> Vec<(String, Vec<Vec<Byte>>)> {
    let cells = |column: &LocatedColumn| {
        let cells = column.cells.iter().enumerate().map(|(row, cell)| {
            (0..cell.length).map(|at| (column.units[row], column.allocations[row], column.offsets[row] + at)).collect()
        });
        cells.collect()
    };
    columns.iter().map(|column| (column.field.clone(), cells(column))).collect()
}

fn expected_bytes(rows: &[&Row], fields: &[Name]) -> Vec<(String, Vec<Vec<Byte>>)> {
    fields.iter().map(|&field| (field.into(), rows.iter().map(|row| row.cells[field].clone()).collect())).collect()
}

impl World {
    fn find(&self, partition: Name, key: Name) -> Option<usize> {
        self.rows.iter().position(|row| (row.partition, row.key) == (partition, Some(key)))
    }

    fn is_readable(&self, row: &Row, field: Name) -> bool {
        row.cells.get(field).is_some_and(|bytes| bytes.iter().all(|byte| byte.0 == self.unit))
    }

    fn pick(&self, index: Index) -> Option<usize> {
        (!self.claims.is_empty()).then(|| index.index(self.claims.len()))
    }

    fn run(&mut self, step: Step) {
        self.counter += 1;
        match step {
            Step::Put { partition, keys, has_keys, fields, length, tag, is_late } => {
                let keys: Vec<_> = keys.into_iter().map(|key| has_keys.then_some(key)).collect();
                self.put(partition, &keys, &fields, length, &tag, is_late);
            }
            Step::Get { partition, keys, fields } => self.get(partition, &keys, fields),
            Step::Clear { partition, keys, id } => {
                let rows = id.map_or_else(|| Rows::by_key(keys.iter().collect()), |id| Rows::by_id(vec![id]));
                self.ledger.clear(&Clear { partition: partition.into(), rows }).unwrap();
                let is_named = |row: &Row| id.map_or(row.key.is_some_and(|key| keys.contains(&key)), |id| id == row.id);
                self.rows.retain(|row| row.partition != partition || !is_named(row));
            }
            Step::Drop { partition } => {
                self.ledger.drop_partition(partition);
                self.rows.retain(|row| row.partition != partition);
            }
            Step::Take { connection, partition, task, fields, rows } => {
                let ticket = Ticket { connection, request: self.counter };
                let take = Take {
                    partition: partition.into(),
                    task: task.into(),
                    fields: strings(&fields),
                    row_count: rows as u64,
                    timeout_ms: 0,
                };
                self.ledger.take(ticket, take).unwrap();
                self.claims.push(Claim { ticket, partition, task, fields, wanted: rows, leased: Vec::new() });
            }
            Step::Acknowledge(index) => {
                let Some(index) = self.pick(index) else { return };
                let is_lease = !self.claims[index].leased.is_empty();
                assert_eq!(self.ledger.acknowledge(self.claims[index].ticket).is_ok(), is_lease);
                if is_lease {
                    let claim = self.claims.remove(index);
                    for row in self.rows.iter_mut().filter(|row| claim.leased.contains(&row.id)) {
                        assert!(row.acknowledged.insert(claim.task), "acknowledged twice");
                    }
                }
            }
            Step::Release(index) => {
                self.pick(index).into_iter().for_each(|index| self.ledger.release(self.claims.remove(index).ticket));
            }
            Step::Expire(index) => {
                let Some(index) = self.pick(index) else { return };
                let error = self.ledger.expire(self.claims[index].ticket).map(|error| error.kind());
                assert_eq!(error, self.claims[index].leased.is_empty().then_some(ErrorKind::Deadline));
                error.into_iter().for_each(|_| drop(self.claims.remove(index)));
            }
            Step::Disconnect(connection) => {
                self.ledger.disconnect(connection);
                self.claims.retain(|claim| claim.ticket.connection != connection);
            }
            Step::ReplaceUnit => {
                self.ledger.lose_unit(self.unit);
                self.unit = self.ledger.join_unit();
                self.held.clear();
            }
        }
    }

    /// A late put is one whose writer the unit has already reported dead.
    fn put(&mut self, partition: Name, keys: &[Option<Name>], fields: &[Name], length: u64, tag: &Tag, is_late: bool) {
        let (unit, allocation) = (self.unit, self.counter);
        let mut cells = CellsBuilder::default();
        let format = cells.format(&Format::plain(Kind::Bytes));
        keys.iter().for_each(|_| cells.push(format, &[], length));
        let cells = cells.finish();
        let column = |&field: &Name| WrittenColumn { field: field.into(), cells: cells.clone(), ragged_axis: None };
        let publish = Publish {
            partition: partition.into(),
            row_count: keys.len() as u64,
            rows: Rows::by_key(keys.iter().flatten().collect()),
            tags: keys.iter().map(|_| encode(tag)).collect(),
            columns: fields.iter().map(column).collect(),
            unit,
            allocation,
            describe: false,
        };
        self.held.extend((0..publish.total_bytes()).map(|offset| (unit, allocation, offset)));

        let abandoned = Report { abandoned: vec![allocation], barrier: 0 };
        if is_late {
            self.ledger.hear_unit(unit, &abandoned);
        }
        let outcome = self.ledger.publish(&publish).map(drop).map_err(|error| error.kind());
        self.ledger.hear_unit(unit, &abandoned);

        let found: Vec<_> = keys.iter().map(|key| key.and_then(|key| self.find(partition, key))).collect();
        if is_late && publish.total_bytes() > 0 {
            return assert_eq!(outcome, Err(ErrorKind::Unavailable));
        }
        if self.rows.len() + found.iter().filter(|found| found.is_none()).count() > ROWS_MAX {
            return assert_eq!(outcome, Err(ErrorKind::StoreFull));
        }
        assert_eq!(outcome, Ok(()));
        for (position, (&key, found)) in keys.iter().zip(found).enumerate() {
            let index = found.unwrap_or_else(|| {
                let (tag, cells, acknowledged) = Default::default();
                self.rows.push(Row { id: self.next_row, partition, key, tag, cells, acknowledged });
                self.next_row += 1;
                self.rows.len() - 1
            });
            self.rows[index].tag.extend(tag);
            for (column, field) in fields.iter().enumerate() {
                let start = (column * keys.len() + position) as u64 * length;
                self.rows[index]
                    .cells
                    .insert(field, (start..start + length).map(|at| (unit, allocation, at)).collect());
            }
        }
    }

    fn get(&self, partition: Name, keys: &[Name], fields: Option<Vec<Name>>) {
        let request = Resolve {
            partition: partition.into(),
            rows: Rows::by_key(keys.iter().collect()),
            fields: fields.as_deref().map(|names| Fields { names: strings(names) }),
            lenient: false,
        };
        let expected = || {
            let rows = keys.iter().map(|key| self.find(partition, key).map(|index| &self.rows[index]));
            let rows: Vec<_> = rows.collect::<Option<_>>().ok_or(ErrorKind::NotFound)?;
            let is_common = |field: &Name| rows.iter().all(|row| row.cells.contains_key(field));
            let fields = fields.unwrap_or_else(|| FIELDS.into_iter().filter(is_common).collect());
            match fields.iter().find(|field| !rows.iter().all(|row| self.is_readable(row, field))) {
                Some(field) if is_common(field) => Err(ErrorKind::Unavailable),
                Some(_) => Err(ErrorKind::NotFound),
                None => Ok(expected_bytes(&rows, &fields)),
            }
        };
        let resolved = self.ledger.resolve(&request);
        assert_eq!(resolved.map(|resolved| bytes_of(&resolved.columns)).map_err(|error| error.kind()), expected());
    }

    fn check_deliveries(&mut self) {
        let delivered = self.ledger.drain_deliveries().into_iter();
        let delivered = delivered.map(|(ticket, taken)| (ticket, (bytes_of(&taken.columns), taken.ids)));
        let mut expected = BTreeMap::new();
        for index in 0..self.claims.len() {
            let claim = &self.claims[index];
            let is_leased = |id| self.claims.iter().any(|other| other.task == claim.task && other.leased.contains(id));
            let ready = self.rows.iter().filter(|row| {
                row.partition == claim.partition
                    && claim.fields.iter().all(|field| self.is_readable(row, field))
                    && !row.acknowledged.contains(claim.task)
            });
            let rows: Vec<_> = ready.filter(|&row| !is_leased(&row.id)).take(claim.wanted).collect();
            if claim.leased.is_empty() && rows.len() == claim.wanted {
                let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
                expected.insert(claim.ticket, (expected_bytes(&rows, &claim.fields), ids.clone()));
                self.claims[index].leased = ids;
            }
        }
        assert_eq!(delivered.collect::<BTreeMap<_, _>>(), expected);
    }

    /// The unit holds the bytes of the stored cells, and no others.
    fn check_space(&mut self) {
        for (unit, orders) in self.ledger.drain_orders() {
            self.held.retain(|(_, allocation, _)| !orders.abort.contains(allocation));
            for slice in orders.free.iter() {
                assert!(slice.range().all(|offset| self.held.remove(&(unit, slice.allocation, offset))), "freed twice");
            }
        }
        let stored = self.rows.iter().flat_map(|row| row.cells.values().flatten().copied());
        assert_eq!(self.held, stored.filter(|byte| byte.0 == self.unit).collect());
    }

    fn check_listings(&self) {
        for partition in PARTITIONS {
            let listing = self.ledger.list(&List { partition: Some(partition.into()) });
            let listed = listing.partitions.iter().flat_map(|listed| {
                listed.keys.keys().unwrap().into_iter().zip(listed.tags.iter().unwrap().map(decode))
            });
            let rows = self.rows.iter().filter(|row| row.partition == partition);
            let expected: Vec<_> = rows.filter_map(|row| Some((row.key?, row.tag.clone()))).collect();
            assert_eq!(listed.collect::<Vec<_>>(), expected);
        }
        let bytes = self.rows.iter().flat_map(|row| row.cells.values().flatten()).count() as u64;
        assert_eq!(self.ledger.summarize().partitions.iter().map(|partition| partition.bytes).sum::<u64>(), bytes);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 400, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn the_ledger_agrees_with_a_naive_model(steps in prop::collection::vec(step(), 1..120)) {
        let mut world = World { ledger: Ledger::new(Some(ROWS_MAX as u64)), ..World::default() };
        world.unit = world.ledger.join_unit();
        for step in steps {
            world.run(step);
            world.check_deliveries();
            world.check_space();
            world.check_listings();
        }
    }
}
