//! Scripts of puts, takes, fetches, loads and marks, and of requests to a unit.

use headrace_fuzz_engine::script::Event;
use headrace_protocol::messages::*;
use headrace_protocol::{CellsBuilder, Format, Layout, Slice, Slices};

use crate::parts::*;

pub fn scripts() -> Vec<Script> {
    let others = vec![load(false), load(true), unit_requests(), marks()];
    [takes(), fetches(), row_requests(), others].into_iter().flatten().collect()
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
            .ask(Acknowledge { lease: lease(1), rows: None }))
        .ask(take.clone())
        .ask(put(
            None,
            "x",
            vec![Stripe { first_row: 0, unit: 2, allocation: 1 }, Stripe { first_row: 2, unit: 2, allocation: 2 }],
        ))
        .ask(Release { request: PUT + 4, has_failed: true, ..Release::default() })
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
        (stocked().ask(Resolve {
            partition: p(),
            rows: keys(),
            lenient: true,
            keeps_cells: true,
            ..Resolve::default()
        }))
        .ask(Describe { partition: p(), rows: Some(ids()), fields, lenient: false })
        .ask(Retag { partition: p(), rows: ids(), tags: tags() })
        .ask(List { partition: Some(p()), filter: CHOICE.into() })
        .ask(Clear {
            partition: p(),
            rows: Some(keys()),
            filter: FILTER.into(),
            groups: Some(groups()),
            ..Clear::default()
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
    (stocked()
        .ask_unit(reserve())
        .ask_unit(Write { allocation: 2, offset: 0, length: 400 })
        .ask_unit(Filled { request: PUT + 1 }))
    .event(Event::DiskWorks)
    .ask_unit(Pin { slices, origin: None })
    .ask(take())
    .event(Event::DiskWorks)
    .ask_unit(Reserve { length: 16_000, ..Reserve::default() })
    .ask_unit(Reserve { length: 9_000, ..Reserve::default() })
    .event(Event::DiskFails)
    .ask_unit(Release { request: PUT + 1, ..Release::default() })
    .then(0, Event::Report, Report { abandoned: vec![3], barrier: 1, stored: Some(1), ..Report::default() })
    .then(0, Event::Orders, orders)
    .event(Event::Disconnect)
    .event(Event::DiskWorks)
}

pub fn marks() -> Script {
    let (partition, task) = (|| "p".to_owned(), || "t".to_owned());
    let mark = |name: &str| Mark { partition: partition(), task: task(), name: name.into(), keep: 2, finished: vec![] };
    let acknowledge = |number| Acknowledge { lease: lease(number), rows: None };
    (stocked().ask(mark("1")).ask(take()).ask(acknowledge(1)).ask(mark("2")).ask(take()))
        .ask(Rewind { partition: partition(), task: task(), mark: Some("1".into()) })
        .ask(take())
        .ask(Cut { with_cells: true, finished: Vec::new() })
        .ask(Rewind { partition: partition(), task: task(), mark: None })
}
