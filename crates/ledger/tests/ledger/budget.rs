//! The controller's own memory, and the room in its journal.

use headrace_ledger::DELIVERED_BYTES;
use headrace_protocol::ErrorKind;
use headrace_protocol::messages::{AwaitRoom, Clear, Done, Drop, Fetch, Fields, Publish, Retag, Rows, Take, Taken};

use crate::support::*;

const BUDGET: u64 = 40_000;
const KEYS: [Name; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

fn used(bench: &mut Bench) -> u64 {
    bench.ledger.statistics().used
}

#[test]
fn it_is_never_exceeded_and_depends_only_on_what_is_stored() {
    for_each_seed(40, |mut dice| {
        let (mut bench, mut refusals) = (Bench::with_budget(BUDGET), 0);
        for _ in 0..200 {
            let (keys, before) = (dice.some(&KEYS, 1, 3), used(&mut bench));
            let tags = keys.iter().map(|_| padding(dice.below(BUDGET / 3))).collect();
            let (partition, rows) = (TRAIN.into(), Rows::by_key(keys.iter().collect()));
            let outcome = match dice.below(6) {
                0 => bench.ask(Clear { partition, rows: Some(rows), ..Clear::default() }).map(drop),
                1 => bench.ask(Retag { partition, rows, tags }).map(drop),
                _ => {
                    let group = dice.maybe(50, |dice| dice.below(1000) as i64);
                    let entries: Vec<_> = keyed(&keys).into_iter().map(|entry| Entry { group, ..entry }).collect();
                    let publish =
                        bench.place(Publish { tags, ..publish(TRAIN, &entries, &dice.some(&["x", "y"], 0, 2)) });
                    bench.ask(publish).map(drop)
                }
            };
            if let Err(refusal) = outcome {
                assert_eq!((refusal.kind(), used(&mut bench)), (ErrorKind::StoreFull, before));
                refusals += 1;
            }
            assert!(used(&mut bench) <= BUDGET);
        }
        let mut loaded = Bench::with_budget(BUDGET);
        loaded.load(bench.save(&[]).unwrap().1);
        assert_eq!(used(&mut loaded), used(&mut bench));
        assert!(refusals > 0);
    });
}

#[test]
fn pieces_and_copies_count_against_it_until_they_are_cleared() {
    const SMALL: u64 = 5200;
    for_each_seed(40, |mut dice| {
        let (mut bench, mut refusals) = (Bench::with_budget(SMALL), 0);
        bench.put(&keyed(&KEYS), &["x", "y"]);
        let clear = |keys: &[Name], fields: &[Name]| {
            let fields = Some(Fields { names: strings(fields) });
            Clear { partition: TRAIN.into(), rows: Some(by_key(keys)), fields, ..Clear::default() }
        };
        bench.ask(clear(&KEYS, &["x", "y"])).unwrap();
        let base = used(&mut bench);
        for _ in 0..200 {
            let (keys, fields, before) = (dice.some(&KEYS, 1, 3), dice.some(&["x", "y"], 1, 1), used(&mut bench));
            let write = Write::put(TRAIN, keyed(&keys), fields.clone()).with_random_repeats(&mut dice);
            let outcome = match dice.below(10) {
                0 => bench.write(&write),
                1 | 2 => bench.ask(clear(&keys, &fields)).map(drop),
                3 | 4 => bench.write(&write.into_random_link(&mut dice, TRAIN, &strings(&KEYS))),
                _ => bench.write(&write.into_random_append(&mut dice)),
            };
            assert!(used(&mut bench) <= SMALL && (outcome.is_ok() || used(&mut bench) == before));
            refusals += u64::from(kind(outcome) == Err(ErrorKind::StoreFull));
        }
        bench.ask(clear(&KEYS, &["x", "y"])).unwrap();
        assert_eq!((used(&mut bench), refusals > 0), (base, true));
        bench.ask(Drop { partition: TRAIN.into() }).unwrap();
        assert_eq!(used(&mut bench), 0);
    });
}

#[test]
fn a_link_whose_copies_could_never_fit_is_refused_before_they_are_made() {
    let mut bench = Bench::with_budget(BUDGET);
    let append = Write { appends: true, ..Write::put(TRAIN, keyed(&["a"]), vec!["x"]) };
    (0..100).for_each(|turn| bench.write(&Write { finishes: turn == 99, ..append.clone() }).unwrap());
    let source = Some(Source { partition: TRAIN, keys: strings(&["a"]), is_tethered: false });
    let refusal =
        bench.write(&Write { source, ..Write::put(TRAIN, vec![Entry::default(); 50], vec!["x"]) }).unwrap_err();
    assert!(refusal.to_string().contains("link fewer rows") && refusal.awaited_room().is_none(), "{refusal}");
}

#[test]
fn a_refused_put_is_told_when_there_is_room_and_stored_rows_still_get_their_columns() {
    let mut bench = Bench::with_budget(BUDGET);
    let put = |bench: &mut Bench, key| {
        bench.ask(Publish { tags: [padding(5000)].into_iter().collect(), ..publish(TRAIN, &keyed(&[key]), &[]) })
    };
    let (key, refusal) = KEYS.into_iter().find_map(|key| Some((key, put(&mut bench, key).err()?))).unwrap();
    bench.put(&keyed(&["a", "b"]), &["x"]);

    let waiting = bench.send(1, AwaitRoom { bytes: refusal.awaited_room().unwrap(), timeout_ms: 100 });
    assert!(bench.reply::<Done>(waiting).is_none());
    let rows = Some(Rows::by_key(["a"].iter().collect()));
    bench.ask(Clear { partition: TRAIN.into(), rows, ..Clear::default() }).unwrap();
    assert!(bench.reply::<Done>(waiting).is_some());
    put(&mut bench, key).unwrap();
}

#[test]
fn takes_that_the_journal_has_no_room_for_wait_in_turn_and_fetches_are_refused() {
    let mut bench = Bench::new();
    bench.put(&keyed(&KEYS), &["x"]);
    let limit = |bench: &mut Bench, rows| {
        bench.ledger.limit_deliveries(rows * DELIVERED_BYTES, "it is full".into());
        bench.step();
    };
    limit(&mut bench, 2);
    let [large, small] = [3, 1].map(|rows| bench.send(rows, Take { timeout_ms: 100, ..take(rows) }));
    let fetch = Fetch { partition: TRAIN.into(), task: "other".into(), row_count: 3, ..Fetch::default() };
    let refusal = bench.ask(fetch).unwrap_err();
    assert!(refusal.awaited_room().is_some() && refusal.to_string().ends_with("it is full"));
    assert!(bench.reply::<Taken>(large).is_none() && bench.reply::<Taken>(small).is_none());

    limit(&mut bench, 3);
    assert_eq!(bench.reply::<Taken>(large).unwrap().unwrap().rows.ids, [0, 1, 2]);
    limit(&mut bench, 3);
    bench.pass_time(200);
    assert_eq!(kind(bench.reply::<Taken>(small).unwrap()).err(), Some(ErrorKind::StoreFull));
    limit(&mut bench, 3);
    assert_eq!(bench.consume(take(1)).unwrap(), [3]);
}
