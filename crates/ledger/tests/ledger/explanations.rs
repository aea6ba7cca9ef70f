//! A take that times out says what was missing.

use headrace_protocol::messages::Take;
use headrace_protocol::tag::Token;

use crate::support::*;

fn assert_explains(bench: &mut Bench, take: Take, reasons: &[&str]) {
    let message = bench.ask(take).unwrap_err().to_string();
    assert!(reasons.iter().all(|reason| message.contains(reason)), "{message}");
}

#[test]
fn fields_and_other_consumers() {
    let mut bench = Bench::new();
    assert_explains(&mut bench, take(1), &["nothing has been put"]);
    bench.put(&keyed(&["a", "b", "c", "d", "e", "f"]), &["x"]);
    bench.put(&keyed(&["g", "h"]), &["y"]);
    bench.consume(take(3)).unwrap();
    bench.ask(take(2)).unwrap();
    assert_explains(&mut bench, take(2), &["1 of its 8 rows", "3 were consumed", "2 are held", "2 lack field \"x\""]);
}

#[test]
fn unfinished_fields_apart_from_missing_ones() {
    let mut bench = Bench::new();
    bench.write(&Write { appends: true, ..Write::put(TRAIN, keyed(&["a", "b"]), vec!["x"]) }).unwrap();
    bench.put(&keyed(&["c"]), &["y"]);
    assert_explains(&mut bench, take(1), &["1 lack field \"x\"", "2 have field \"x\" unfinished"]);
}

#[test]
fn groups_and_the_filter() {
    let entry = |group, version| Entry { group: Some(group), tag: [("v".into(), version)].into(), ..Entry::default() };
    let mut bench = Bench::new();
    bench.put(&[entry(7, 1), entry(7, 0), entry(8, 0)], &["x"]);
    bench.put(&[entry(9, 1), entry(9, 1)], &[]);
    let take = Take { group_size: Some(2), filter: condition("v", ">", &[Token::Int(0)]), ..take(2) };
    assert_explains(&mut bench, take, &["filter passed over 2", "(7 has 1 of 2, 9 has 0 of 2)"]);
}
