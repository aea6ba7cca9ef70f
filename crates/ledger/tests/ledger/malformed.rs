//! No request makes the ledger panic, since that would stop the server.

use headrace_ledger::STEP_READS;
use headrace_protocol::messages::*;
use headrace_protocol::{CellsBuilder, Format, Kind, Layout};
use prost::Message;

use crate::support::{Write, *};

fn extreme(dice: &mut Dice) -> u64 {
    dice.pick(&[0, 1, 1, 2, 2, 3, 4, (1 << 22) + 1, 1 << 32, 1 << 63, u64::MAX - 1, u64::MAX])
}

/// A put, an append or a link whose parts need not go together.
fn random_write(dice: &mut Dice, lease: LeaseId) -> Publish {
    let (entries, source) = (keyed(&dice.some(&["a", "b", "c"], 2, 2)), dice.pick(&[TRAIN, PUBLIC_PARTITION]));
    let write = Write::put(dice.pick(&[TRAIN, TRAIN, PUBLIC_PARTITION]), entries, dice.some(&["x", "y"], 1, 2));
    let mut publish = match dice.below(3) {
        0 => write.with_random_repeats(dice),
        1 => write.with_random_repeats(dice).into_random_append(dice),
        _ => write.into_random_link(dice, source, &strings(&["a", "b"])),
    }
    .publish();
    if dice.percent(20) {
        (publish.lease, publish.acknowledges, publish.admission) = (Some(lease), true, Some(extreme(dice)));
    }
    if let Some(column) = publish.columns.first_mut().filter(|_| dice.percent(40)) {
        let (mut cells, [size, width]) = (CellsBuilder::default(), [extreme(dice), dice.below(2)]);
        let format = cells.format(&Format::new(Kind::Tensor, Layout::Dense, "int8", 1));
        (0..2).for_each(|_| cells.push(format, &[size, width], size * width));
        let lengths = vec![size / 2, size - size / 2, size / 2, size - size / 2];
        let shares = if dice.percent(70) { vec![2, 4, 3, 5] } else { (0..4).map(|_| extreme(dice)).collect() };
        (column.cells, column.pieces) = (cells.finish(), dice.maybe(50, |_| Pieces { lengths, shares }));
        column.unfinished.extend(dice.maybe(10, |dice| extreme(dice) as u32));
    }
    publish
}

fn random_request(dice: &mut Dice, bench: &mut Bench) -> Request {
    let (partition, task) = (TRAIN.to_owned(), TASK.to_owned());
    let [a, b, c] = [(); 3].map(|()| extreme(dice));
    let [maybe_a, maybe_b, maybe_c] = [a, b, c].map(|number| dice.maybe(50, |_| number));
    let (earlier, rows) = (bench.fresh_number().saturating_sub(dice.below(12)), Rows::by_id(vec![a, b], 0));
    let lease = bench.leases.values().last().copied().filter(|_| dice.percent(80));
    let lease = lease.unwrap_or(LeaseId { run: a, number: b });
    let (rule, fields) = (Rule::random(dice, &["x", "y"], a), strings(&["x"]));
    let tag = Tag::from([("tokens".into(), a as i64), ("score".into(), b as i64)]);
    let entries = vec![Entry { tag, group: Some(c as i64), length: 1, key: None }; 2];
    match dice.below(32) {
        20..27 => bench.place(random_write(dice, lease)).into(),
        27 => SetLimit { partition, limit: Limit { rows: maybe_a, bytes: maybe_b } }.into(),
        28 | 29 => {
            let Publish { rows, link, .. } = random_write(dice, lease);
            Admit { partition, row_count: a, bytes: b, rows: dice.pick(&[rows, Rows::default()]), link, timeout_ms: c }
                .into()
        }
        30 | 31 => dice.pick(&[
            Renew { lease }.into(),
            Count { partition: partition.clone(), filter: rule.filter(), fields }.into(),
            ListFields { partition: partition.clone(), rows: rows.clone() }.into(),
            ClearUntethered { stale: rows.clone() }.into(),
            Crowded { partition, row_count: a, bytes: c, rows }.into(),
        ]),
        0..4 => bench.place(publish(TRAIN, &entries, &["x"])).into(),
        4 => {
            let (mut cells, mut put) = (CellsBuilder::default(), bench.place(publish(TRAIN, &entries, &["y"])));
            let format = cells.format(&Format::plain(Kind::Bytes));
            [a, b].into_iter().for_each(|length| cells.push(format, &[c], length));
            put.columns[0].cells = cells.finish();
            put.into()
        }
        5..9 => {
            let seat = dice.maybe(40, |_| Seat { rank: 0, ranks: b, replica: 0, replicas: c });
            let terms = Terms { lease_ms: maybe_a, attempts_max: maybe_b, uses: maybe_c };
            let wish = Wish::random(dice, TRAIN, TASK, Rule { group_size: None, ..rule.clone() });
            Take {
                seat,
                terms,
                group_size: rule.group_size,
                tokens_max: maybe_b,
                timeout_ms: c,
                rows_enough: maybe_c.filter(|_| dice.percent(40)),
                ..wish.take()
            }
            .into()
        }
        9 => Acknowledge { lease, rows: dice.maybe(50, |_| rows) }.into(),
        10 => Release {
            request: earlier,
            has_failed: dice.percent(50),
            rows: dice.some(&rows.ids, 0, 2),
            is_done: dice.percent(30),
        }
        .into(),
        11 => {
            let (lease, fields) =
                (dice.maybe(50, |_| lease), dice.maybe(50, |_| Fields { names: strings(&["x", "x"]) }));
            Clear { partition, rows: Some(rows), filter: rule.filter(), groups: None, lease, fields }.into()
        }
        12 => SetLifetime { partition, lifetime: Lifetime { tasks: vec![task], time_to_live_ms: maybe_a } }.into(),
        13 => Follow { partition, cursor: maybe_a.map(|it| format!("a.{it}")), filter: rule.filter(), timeout_ms: b }
            .into(),
        14 => {
            let sampler = Some(Sampler { kind: dice.below(6) as i32, group_size: a, ranks: b, call_time_max_ms: c });
            Configure { sampler, reserved_rows: maybe_a, fetch_timeout_ms: maybe_c, ..Configure::default() }.into()
        }
        15 | 16 => {
            let (rank, batch_index) = (Some(b as i64), Some(c as i64));
            Fetch { partition, task, fields, row_count: a, rank, batch_index, group_size: maybe_b, ..Fetch::default() }
                .into()
        }
        17 => dice.pick(&[
            Resolve {
                partition: partition.clone(),
                rows: rows.clone(),
                fields: None,
                lenient: true,
                keeps_cells: false,
                with_unfinished: true,
            }
            .into(),
            Describe { partition: partition.clone(), rows: Some(rows.clone()), fields: None, lenient: true }.into(),
            Retag { partition: partition.clone(), rows, tags: [[0x80]; 2].into_iter().collect() }.into(),
            ListGroups { partition, group_size: a, fields }.into(),
        ]),
        _ => dice.pick(&[
            Seal { partition: partition.clone() }.into(),
            Drop { partition: partition.clone() }.into(),
            Reset { partition: partition.clone(), task: None }.into(),
            ListSetAside { partition, task, retry: true }.into(),
            Verdict { number: earlier, sampled: vec![a], consumed: vec![b], ..Verdict::default() }.into(),
            Consult {}.into(),
            Cut { with_cells: true, finished: vec![lease] }.into(),
        ]),
    }
}

/// Overwrites a byte of some requests, and sends them if they can still be decoded.
fn send_damaged(request: Request, dice: &mut Dice, bench: &mut Bench) {
    let mut bytes = request.encode_to_vec();
    let position = dice.below(bytes.len() as u64) as usize;
    bytes[position] = dice.maybe(30, |dice| dice.pick(&[0, 1, 2, 0x7f, 0x80, 0xff])).unwrap_or(bytes[position]);
    if let Ok(request @ Request { body: Some(_) }) = Request::decode(&bytes[..]) {
        bench.send(0, request);
    }
}

#[test]
fn the_ledger_still_serves_after_arbitrary_requests() {
    for_each_seed(250, |mut dice| {
        let mut bench = Bench::new();
        bench.ledger.set_step(dice.pick(&[1, STEP_READS]));
        for _ in 0..140 {
            send_damaged(random_request(&mut dice, &mut bench), &mut dice, &mut bench);
            bench.pass_time(dice.below(2));
            let ticket = dice.percent(4).then(|| bench.send(0, Cut { with_cells: true, finished: Vec::new() }));
            if let Some(Ok(made)) = ticket.and_then(|ticket| bench.reply(ticket)) {
                let saved = bench.turn_pages(ticket.unwrap(), made);
                let (stages, commit) = bench.begin_load(saved);
                let requests = stages.into_iter().map(Request::from).chain([commit.into()]);
                requests.for_each(|request| send_damaged(request, &mut dice, &mut bench));
            }
        }
        bench.disconnect(0);
        bench.ask(Configure { rows_max: Some(u64::MAX), ..Configure::default() }).unwrap();
        bench.ask(Drop { partition: TRAIN.into() }).unwrap();
        bench.put(&keyed(&["a"]), &["x"]);
        assert_eq!(bench.consume(take(1)).map(|ids| ids.len()), Ok(1));
    });
}
