//! A partition's limit holds up only what adds rows.

use headrace_protocol::ErrorKind;
use headrace_protocol::messages::{Admitted, Clear, Limit, Publish, SetLimit, Take, Taken};

use crate::support::*;

fn limited(rows: Option<u64>, bytes: Option<u64>) -> Bench {
    let mut bench = Bench::new();
    bench.ask(SetLimit { partition: TRAIN.into(), limit: Limit { rows, bytes } }).unwrap();
    bench
}

fn put_of(key: Name) -> Write {
    Write::put(TRAIN, keyed(&[key]), vec!["x"])
}

#[test]
fn a_put_stops_waiting_once_another_has_created_its_rows() {
    let mut bench = limited(Some(1), None);
    bench.write(&put_of("a")).unwrap();
    let [first, other, second] = ["b", "c", "b"].map(|key| bench.send(1, put_of(key).admit(1000)));
    bench.ask(Clear { partition: TRAIN.into(), rows: Some(by_key(&["a"])), ..Clear::default() }).unwrap();
    let publish = bench.place(Publish { admission: Some(first.request), ..put_of("b").publish() });
    bench.hold(1, publish).1.unwrap();
    assert_eq!([other, second].map(|it| bench.reply::<Admitted>(it)), [None, Some(Ok(Admitted { is_limited: true }))]);
}

#[test]
fn a_take_waits_for_rows_that_grow_past_the_size_and_not_for_more_than_fit() {
    let mut bench = limited(None, Some(10));
    let append = |keys, length, finishes| {
        let entries = keyed(keys).into_iter().map(|entry| Entry { length, ..entry }).collect();
        Write { appends: true, finishes, ..Write::put(TRAIN, entries, vec!["x"]) }
    };
    bench.write(&append(&["a", "b", "c"], 1, false)).unwrap();
    bench.write(&append(&["a", "b"], 20, true)).unwrap();
    bench.send(1, put_of("d").admit(1000));
    assert_eq!(kind(bench.ask(Take { timeout_ms: 1000, ..take(4) })).err(), Some(ErrorKind::StoreFull));
    let waiting = bench.send(2, Take { timeout_ms: 1000, ..take(3) });
    bench.write(&append(&["c"], 20, true)).unwrap();
    assert_eq!(bench.reply::<Taken>(waiting).unwrap().unwrap().rows.ids, [0, 1, 2]);
}
