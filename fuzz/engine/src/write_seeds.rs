//! Writes well-formed inputs into `corpus/`, for the fuzzer to start from.

use std::fs;
use std::path::Path;

use headrace_fuzz_engine::deployment::{Deployment, ISSUER};
use headrace_fuzz_engine::forgery::Part;
use headrace_fuzz_engine::script::{self, Cue, ENTRY, Event};
use headrace_fuzz_engine::sections;
use headrace_protocol::messages::journal::Batch;
use headrace_protocol::messages::*;
use headrace_protocol::spans::SpanRecord;
use headrace_protocol::{Blobs, CellsBuilder, Format, Kind, Layout, Slice, Slices};
use prost::Message;

/// `{"n": {">=": 1}}`
const FILTER: &[u8] = b"\x81\xa1n\x81\xa2>=\x01";
/// `{"n": {"in": [1, 2.5, "a"]}}`
const CHOICE: &[u8] = b"\x81\xa1n\x81\xa2in\x93\x01\xca\x40\x20\x00\x00\xa1a";
const ROWS: u64 = 4;
/// The id of the put that every script starts with. The next request gets the next.
const PUT: u64 = 2;

/// Requests are numbered from 1.
#[derive(Default)]
struct Script(Vec<(u64, Vec<u8>)>);

impl Script {
    fn then(mut self, connection: u8, event: Event, message: impl Message) -> Self {
        let cue = Cue { request: self.0.len() as u8 + 1, connection, event, delay: 1 };
        self.0.push((cue.id(), message.encode_to_vec()));
        self
    }

    fn ask(self, request: impl Into<Request>) -> Self {
        self.then(0, Event::ToController, request.into())
    }

    fn ask_as(self, connection: u8, request: impl Into<Request>) -> Self {
        self.then(connection, Event::ToController, request.into())
    }

    fn ask_unit(self, request: impl Into<Request>) -> Self {
        self.then(0, Event::ToUnit, request.into())
    }

    fn event(self, event: Event) -> Self {
        self.then(0, event, ())
    }
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

fn keys() -> Rows {
    Rows::by_key(["a", "b", "c", "d"].into_iter().collect())
}

fn ids() -> Rows {
    Rows::by_id((0..ROWS).collect(), ISSUER)
}

fn tags() -> Blobs {
    (0..ROWS as u8).map(|row| [0x81, 0xa1, b'n', row]).collect()
}

fn groups() -> Blobs {
    [[1], [1], [2], [2]].into_iter().collect()
}

/// It has 400 bytes.
fn column(field: &str) -> WrittenColumn {
    let mut cells = CellsBuilder::default();
    let format = cells.format(&Format::new(Kind::Tensor, Layout::Jagged, "int32", 4));
    (1..=ROWS).for_each(|row| cells.push(format, &[row, 10], 40 * row));
    WrittenColumn { field: field.into(), cells: cells.finish(), ragged_axis: Some(0) }
}

fn reserve() -> Reserve {
    Reserve {
        length: 400,
        timeout_ms: 5,
        cell_runs: (1..=ROWS).flat_map(|row| [1, 40 * row]).collect(),
        bytes: Vec::new(),
    }
}

fn stripes(allocation: u64) -> Vec<Stripe> {
    vec![Stripe { first_row: 0, unit: 1, allocation }]
}

fn put(rows: Option<Rows>, field: &str, stripes: Vec<Stripe>) -> Publish {
    let publish = Publish::new("p", rows, Some(tags()), Some(groups()), vec![column(field)]).unwrap();
    Publish { stripes, describe: true, ..publish }
}

fn stocked() -> Script {
    Script::default().ask_unit(reserve()).ask(put(Some(keys()), "x", stripes(1)))
}

fn take() -> Take {
    let (partition, task, fields) = ("p".into(), "t".into(), names(&["x"]));
    Take { partition, task, fields, row_count: Some(2), timeout_ms: 20, ..Take::default() }
}

fn takes() -> Vec<Script> {
    let terms = Terms { lease_ms: Some(3), attempts_max: Some(1), uses: Some(2) };
    let by_tag = Order { by_tag: Some("n".into()), descending: true, ..Order::default() };
    let weighted = Order { seed: Some(1), weight_tag: Some("n".into()), ..Order::default() };
    let kinds = [
        Take { terms, ..take() },
        Take { filter: FILTER.into(), order: by_tag, ..take() },
        Take { filter: CHOICE.into(), order: weighted, row_count: Some(1), ..take() },
        Take { group_size: Some(2), tokens_max: Some(5), token_tag: Some("n".into()), ..take() },
        Take { row_count: None, tokens_max: Some(5), token_field: Some("x".into()), ..take() },
        Take { seat: Some(Seat { rank: 0, ranks: 2, replica: 0, replicas: 2 }), terms, ..take() },
    ];
    let script = |take: Take| {
        let seat = take.seat.map(|seat| Seat { rank: 1, ..seat });
        (stocked()
            .ask(take.clone())
            .ask_as(1, Take { seat, ..take.clone() })
            .ask(Acknowledge { lease: LeaseId { run: ISSUER, number: 1 } }))
        .ask(take.clone())
        .ask(put(
            None,
            "x",
            vec![Stripe { first_row: 0, unit: 2, allocation: 1 }, Stripe { first_row: 2, unit: 2, allocation: 2 }],
        ))
        .ask(Release { request: PUT + 4, has_failed: true })
        .ask(ListSetAside { partition: "p".into(), task: "t".into(), retry: true })
        .ask(Seal { partition: "p".into() })
        .ask_as(2, take)
    };
    kinds.map(script).into()
}

fn fetches() -> Vec<Script> {
    let script = |kind| {
        let sampler = Some(Sampler { kind, group_size: 2, ranks: 2, call_time_max_ms: 50 });
        let Take { partition, task, fields, .. } = take();
        let (rank, batch_index, cache_name) = (Some(0), Some(0), Some(task.clone()));
        let fetch = Fetch { partition, task, fields, row_count: 2, rank, batch_index, cache_name, ..Fetch::default() };
        let (all, x) = (Some(Fields { names: names(&["t"]) }), Some(Fields { names: names(&["x"]) }));
        (stocked().ask(ClaimSettings::default()).ask(Configure {
            sampler,
            reserved_rows: Some(2),
            ..Configure::default()
        }))
        .ask(Consult {})
        .ask_as(1, fetch.clone())
        .ask(Verdict { number: 1, sampled: vec![0, 1], consumed: vec![0, 1], ..Verdict::default() })
        .ask_as(2, Fetch { rank: Some(1), timeout_ms: Some(9), ..fetch })
        .ask(Survey { partition: "p".into(), fields: x, tasks: all, is_brief: false })
        .ask_as(3, Cut { with_cells: true, finished: Vec::new() })
        .ask(Reset { partition: "p".into(), task: Some("t".into()) })
        .ask(Create { partition: "q".into() })
    };
    (0..5).map(script).collect()
}

fn row_requests() -> Vec<Script> {
    let (p, fields) = (|| "p".to_owned(), Some(Fields { names: names(&["x"]) }));
    let lifetime = Lifetime { tasks: names(&["t"]), time_to_live_ms: Some(4) };
    let damage = Damage { slices: Slices::from_iter([Slice::new(1, 0..50)]), cause: "x".into() };
    let mut receipts = CellsBuilder::default();
    let format = receipts.format(&Format::elsewhere(Layout::Dense, Some("int32"), "r"));
    (0..ROWS).for_each(|_| receipts.push(format, &[2], 0));
    let columns = vec![WrittenColumn { cells: receipts.finish(), ..column("x") }];
    let elsewhere = Publish { columns, collects_voided: true, ..put(Some(ids()), "x", vec![]) };
    vec![
        (stocked().ask(Resolve { partition: p(), rows: keys(), fields: None, lenient: true, keeps_cells: true }))
            .ask(Describe { partition: p(), rows: Some(ids()), fields, lenient: false })
            .ask(Retag { partition: p(), rows: ids(), tags: tags() })
            .ask(List { partition: Some(p()), filter: CHOICE.into() })
            .ask(Clear {
                partition: p(),
                rows: Some(keys()),
                filter: FILTER.into(),
                groups: Some(groups()),
                lease: None,
            }),
        (stocked().ask(Follow { partition: p(), cursor: None, filter: FILTER.into(), timeout_ms: 9 }))
            .ask(Follow { partition: p(), cursor: Some("1.1".into()), filter: vec![], timeout_ms: 9 })
            .ask(Watch { partition: p(), seen: Some(1), timeout_ms: 9 })
            .ask(ListGroups { partition: p(), group_size: 3, fields: names(&["x"]) })
            .ask(SetLifetime { partition: p(), lifetime })
            .ask(Summarize {}),
        (stocked().ask(Blame { unit: 1, damage }).event(Event::LoseOrRegainUnit).ask(take()))
            .ask(ListLost { partition: p(), clear: false })
            .event(Event::LoseOrRegainUnit)
            .ask(Drop { partition: p() }),
        stocked().ask(elsewhere.clone()).ask(elsewhere).ask_unit(reserve()).ask(put(Some(ids()), "x", stripes(2))),
    ]
}

fn load(keep_cells: bool) -> Script {
    let (ids, has_key) = (ids().ids, vec![true; ROWS as usize]);
    let rows = RowList { ids, has_key, keys: keys().keys, tags: tags(), groups: groups(), issuer: 1 };
    let (columns, stripes) = if keep_cells { Default::default() } else { (vec![column("x")], stripes(2)) };
    let chunk = Chunk { partition: "p".into(), rows, put_positions: vec![0, 1, 2, 3], put_sizes: vec![4; 4], columns };
    let (uses, failures) = ([(1, 1)].into(), [(2, 1)].into());
    let partition = SavedPartition {
        name: "p".into(),
        fields: vec![SavedField {
            name: "x".into(),
            declared_axis: Some(0),
            observed_axis: Some(0),
            is_nested: true,
            ..SavedField::default()
        }],
        tasks: vec![SavedTask {
            name: "t".into(),
            acknowledged: vec![0],
            set_aside: vec![3],
            uses,
            failures,
            ..SavedTask::default()
        }],
        samples: vec![SavedSample { rows: vec![1], promised_to: Some("t".into()), ..SavedSample::default() }],
        ..SavedPartition::default()
    };
    let saved = SavedState {
        next_row: ROWS,
        issuers: [(1, ROWS)].into(),
        partitions: vec![partition],
        ..SavedState::default()
    };
    (stocked()
        .ask(BeginLoad {})
        .ask(Cut { with_cells: true, finished: Vec::new() })
        .ask(TurnPage { cut: PUT + 2 })
        .ask_unit(reserve()))
    .ask(Stage { load: PUT + 1, chunk, stripes })
    .ask(Commit { load: PUT + 1, saved, issuer: 2, keep_cells })
    .ask(take())
}

fn unit_requests() -> Script {
    let slices = Slices::from_iter([Slice::new(1, 240..400), Slice::new(1, 0..120)]);
    let orders = Orders { seal: vec![2], abort: vec![3], free: slices.clone(), barrier: 1, ..Orders::default() };
    let orders = Orders { read_ahead: slices.clone(), ..orders };
    (stocked().ask_unit(reserve()).ask_unit(Write { allocation: 2 }).ask_unit(Filled { request: PUT + 1 }))
        .event(Event::DiskWorks)
        .ask_unit(Pin { slices })
        .ask(take())
        .event(Event::DiskWorks)
        .ask_unit(Reserve { length: 16_000, ..Reserve::default() })
        .ask_unit(Reserve { length: 9_000, ..Reserve::default() })
        .event(Event::DiskFails)
        .ask_unit(Release { request: PUT + 1, has_failed: false })
        .then(0, Event::Report, Report { abandoned: vec![3], barrier: 1, stored: Some(1), ..Report::default() })
        .then(0, Event::Orders, orders)
        .event(Event::Disconnect)
        .event(Event::DiskWorks)
}

fn marks() -> Script {
    let (partition, task) = (|| "p".to_owned(), || "t".to_owned());
    let mark = |name: &str| Mark { partition: partition(), task: task(), name: name.into(), keep: 2, finished: vec![] };
    let acknowledge = |number| Acknowledge { lease: LeaseId { run: ISSUER, number } };
    (stocked().ask(mark("1")).ask(take()).ask(acknowledge(1)).ask(mark("2")).ask(take()))
        .ask(Rewind { partition: partition(), task: task(), mark: Some("1".into()) })
        .ask(take())
        .ask(Cut { with_cells: true, finished: Vec::new() })
        .ask(Rewind { partition: partition(), task: task(), mark: None })
}

/// The entries that the script's first requests cause, and then the other requests.
fn restarted(script: &Script, after: usize) -> Vec<(u64, Vec<u8>)> {
    let (mut deployment, (before, rest)) = (Deployment::default(), script.0.split_at(after));
    deployment.ledger.restate();
    let entries = before.iter().filter_map(|(id, body)| {
        deployment.play(Cue::of(*id), body);
        let (entry, has_news) = deployment.ledger.take_entry(usize::MAX);
        has_news.then(|| (ENTRY, entry.encode_to_vec()))
    });
    entries.chain(rest.iter().cloned()).collect()
}

/// A label, and a chain of two files after one that no longer counts, with a torn write.
fn folder() -> Vec<u8> {
    let entries = restarted(&marks(), 4).into_iter().filter(|(id, _)| *id == ENTRY).map(|(_, entry)| entry);
    let label = b"Headrace data folder\nformat 1\ndeployment 0000000000000007\n";
    let mut parts = vec![(Part::Raw.of(0), label.to_vec()), (Part::Header.of(1), vec![7, 1, 1, 0])];
    parts.push((Part::Header.of(2), vec![7, 2, 1, 1]));
    parts.extend(entries.map(|entry| (Part::Frame.of(2), entry)));
    parts.extend([(Part::Receipt.of(2), vec![0, 1]), (Part::Header.of(3), vec![7, 3, 2, 2])]);
    parts.extend([(Part::Receipt.of(3), vec![0, 0]), (Part::Raw.of(3), vec![9; 20])]);
    script::join(&parts)
}

/// Two segments that share a span, and what is live of them.
fn index(span_bytes: u64) -> Vec<u8> {
    let slice = |number| Slice::new(1 + number / 4, number % 4 * span_bytes..(number % 4 + 1) * span_bytes);
    let batch = |offset, numbers: std::ops::Range<u64>| {
        let spans = numbers.map(|number| SpanRecord { slice: slice(number), checksum: 0, starts_cell: true });
        Batch::new(offset, spans).encode_to_vec()
    };
    let live = Slices::from_iter([0, 2, 5, 6, 7, 11].map(slice));
    script::join(&[
        (Part::Raw.of(0), live.encode_to_vec()),
        (Part::Frame.of(1), batch(0, 0..3)),
        (Part::Frame.of(1), batch((3 * span_bytes).next_multiple_of(4096), 3..6)),
        (Part::Frame.of(2), batch(0, 5..9)),
    ])
}

fn write(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let folder = Path::new("corpus").join(target);
    fs::create_dir_all(&folder).unwrap();
    (0..).zip(seeds).for_each(|(number, seed)| fs::write(folder.join(format!("seed-{number}")), seed).unwrap());
}

fn main() {
    let scripts = [takes(), fetches(), row_requests(), vec![load(false), load(true), unit_requests(), marks()]];
    write("frames", scripts.iter().flatten().map(|it| script::join(&it.0)));
    let restarts =
        scripts.iter().flatten().flat_map(|it| (3..=it.0.len()).step_by(2).map(|after| restarted(it, after)));
    write("journal", restarts.map(|frames| script::join(&frames)));
    write("folder", [folder()]);
    write("index", [100, 5000, 200_000].map(index));

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/native/checkpoints/version1");
    let files = ["everything.headrace", "books_only.headrace"].map(|name| folder.join(name));
    write("checkpoint", files.iter().flat_map(|path| [fs::read(path).unwrap(), sections::unwrap(path).unwrap()]));

    write("segment", [(0..=u8::MAX).collect()]);
}
