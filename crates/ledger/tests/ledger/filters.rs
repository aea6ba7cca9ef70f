//! The operators of `where`.

use headrace_protocol::messages::{self, Publish, Seal, Take};
use headrace_protocol::tag::Token::{self, *};
use headrace_protocol::{ErrorKind, Result};

use crate::support::*;

const BIG: i64 = (1 << 53) + 1;

/// The keys that pass, run together. Row `m` lacks the entry.
fn passing(operator: &str, operand: &[Token<'_>]) -> Result<String, ErrorKind> {
    let values = [Int(1), Float(1.5), Bool(true), Int(BIG), Text("1"), Null, Float(f64::NAN)];
    let tags = values.iter().map(|&value| encode(&[Map(1), Text("v"), value])).chain([encode(&[Map(0)])]).collect();
    let mut bench = Bench::new();
    bench.ask(Publish { tags, ..publish(TRAIN, &keyed(&["a", "b", "c", "d", "e", "f", "g", "m"]), &[]) }).unwrap();
    let listing = bench.ask(messages::List { partition: None, filter: condition("v", operator, operand) });
    Ok(kind(listing)?.partitions[0].keys.keys().unwrap().concat())
}

#[test]
fn values_compare_exactly_and_within_their_kind() {
    let cases: [(_, &[Token<'_>], _); 10] = [
        ("==", &[Float(1.0)], "ac"),
        ("==", &[Null], "f"),
        ("!=", &[Int(1)], "bdefgm"),
        ("<", &[Float(1.5)], "ac"),
        ("<=", &[Float(1.5)], "abc"),
        (">", &[Float(BIG as f64)], "d"),
        (">=", &[Text("1")], "e"),
        ("in", &[List(2), Text("1"), Float(1.5)], "be"),
        ("in", &[List(0)], ""),
        ("not in", &[List(2), Null, Int(1)], "bdegm"),
    ];
    for (operator, operand, expected) in cases {
        assert_eq!(passing(operator, operand).as_deref(), Ok(expected), "{operator} {operand:?}");
    }
}

#[test]
fn a_senseless_condition_is_refused() {
    for (operator, operand) in [("=", Int(1)), ("<", Null), ("==", Float(f64::NAN)), ("in", Int(1)), ("==", List(0))] {
        assert_eq!(passing(operator, &[operand]), Err(ErrorKind::InvalidInput), "{operator} {operand:?}");
    }
}

#[test]
fn a_sealed_stream_waits_for_a_row_that_has_come_to_pass_its_filter() {
    let mut bench = Bench::new();
    let tagged = |key, value| Entry { tag: [("v".into(), value)].into(), ..keyed(&[key])[0].clone() };
    bench.put(&[tagged("a", 0), tagged("b", 1)], &["y"]);
    bench.ask(Seal { partition: TRAIN.into() }).unwrap();
    let take = Take { filter: condition("v", "==", &[Int(1)]), ..take(1) };
    assert_eq!(kind(bench.consume(take.clone())), Err(ErrorKind::Deadline));
    bench.put(&[tagged("a", 1), tagged("b", 0)], &["y"]);
    assert_eq!(kind(bench.consume(take)), Err(ErrorKind::Deadline));
}
