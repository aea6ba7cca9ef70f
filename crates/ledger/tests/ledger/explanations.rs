//! A take that times out says what was missing.

use std::collections::BTreeSet;

use headrace_protocol::messages::{Clear, Fields, Take};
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

#[test]
fn among_many_unready_rows_the_count_of_groups_is_a_lower_bound_and_takes_no_steps() {
    let of_groups = |groups: std::ops::Range<i64>| {
        Vec::from_iter(groups.map(|group| Entry { group: Some(group), length: 1, ..Entry::default() }))
    };
    let (mut bench, take) = (Bench::new(), Take { group_size: Some(2), ..take(2) });
    bench.put(&of_groups(0..500), &["y"]);
    assert_explains(&mut bench, take.clone(), &["; 500 groups are incomplete (0 has 0 of 2, 1 has 0 of 2, "]);
    bench.put(&of_groups(500..5000), &["y"]);
    bench.put(&of_groups(4998..5001), &["x"]);
    bench.is_stepped_by_hand = true;
    let named = "(4998 has 1 of 2, 4999 has 1 of 2, 5000 has 1 of 2, 0 has 0 of 2, ";
    assert_explains(&mut bench, take, &["at least 515 groups are incomplete", named]);
}

/// Each is like `7 has 1 of 2`.
fn incomplete_groups(bench: &mut Bench, take: Take) -> BTreeSet<String> {
    let message = bench.ask(take).unwrap_err().to_string();
    let listed = message.split_once("incomplete (").and_then(|(_, rest)| rest.split_once(')'));
    listed.into_iter().flat_map(|(groups, _)| groups.split(", ")).map(Into::into).collect()
}

#[test]
fn a_take_that_polls_is_told_what_a_new_one_is() {
    const KEYS: [Name; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let of_groups =
        |least| Take { group_size: Some(3), filter: condition("v", ">=", &[Token::Float(least)]), ..take(300) };
    for_each_seed(40, |mut dice| {
        let (mut bench, mut held) = (Bench::new(), None);
        bench.ledger.set_step(dice.pick(&[1, 1000]));
        for step in 1..100 {
            let keys = dice.some(&KEYS, 1, 4);
            match dice.below(10) {
                0 | 1 => {
                    let fields = dice.maybe(50, |_| Fields { names: strings(&["x"]) });
                    let rows = Some(by_key(&keys));
                    bench.ask(Clear { partition: TRAIN.into(), rows, fields, ..Clear::default() }).unwrap();
                }
                2 => match held.take() {
                    Some(ticket) => bench.release(ticket, false),
                    None => held = Some(bench.hold(1, take(2)).0),
                },
                _ => {
                    let labelled = keyed(&keys).into_iter().map(|entry| Entry {
                        group: dice.maybe(80, |dice| dice.below(4) as i64),
                        tag: [("v".into(), dice.below(4) as i64)].into(),
                        ..entry
                    });
                    bench.put(&Vec::from_iter(labelled), &dice.some(&["x"], 0, 1));
                }
            }
            // The same rows pass each of these bounds, and each is a new rule.
            let afresh = of_groups(f64::from(step) / 100.0);
            assert_eq!(incomplete_groups(&mut bench, of_groups(1.0)), incomplete_groups(&mut bench, afresh));
        }
    });
}
