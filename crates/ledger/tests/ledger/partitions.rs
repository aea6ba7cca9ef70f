//! Many partitions, which come and go.

use headrace_protocol::ErrorKind;
use headrace_protocol::messages::{Create, Drop, Follow, Lifetime, SetLifetime, Summarize, Take};

use crate::support::*;

fn rows_by_partition(bench: &mut Bench) -> Vec<(String, u64)> {
    bench.ask(Summarize {}).unwrap().partitions.into_iter().map(|it| (it.name, it.rows)).collect()
}

#[test]
fn they_are_listed_in_the_order_of_their_creation() {
    let mut bench = Bench::new();
    bench.send(1, Take { partition: "awaited".into(), timeout_ms: 1000, ..take(1) });
    for name in ["d", "c", "b", "awaited", "a"] {
        bench.ask(Create { partition: name.into() }).unwrap();
    }
    bench.ask(Drop { partition: "d".into() }).unwrap();
    assert!(rows_by_partition(&mut bench).iter().map(|(name, _)| name).eq(["c", "b", "awaited", "a"]));
}

#[test]
fn the_next_deadline_follows_the_earliest_expiry() {
    let mut bench = Bench::new();
    let set_lifetime = |bench: &mut Bench, name: &str, time_to_live_ms| {
        let lifetime = Lifetime { time_to_live_ms, ..Lifetime::default() };
        bench.ask(SetLifetime { partition: name.into(), lifetime }).unwrap();
    };
    for (name, time_to_live_ms) in [("a", 40), ("b", 10), ("c", 30), ("d", 20)] {
        bench.write(&Write::put(name, keyed(&["k"]), vec!["x"])).unwrap();
        set_lifetime(&mut bench, name, Some(time_to_live_ms));
    }
    assert_eq!(bench.ledger.next_deadline(), Some(11));
    bench.ask(Drop { partition: "b".into() }).unwrap();
    assert_eq!(bench.ledger.next_deadline(), Some(21));
    set_lifetime(&mut bench, "d", None);
    assert_eq!(bench.ledger.next_deadline(), Some(31));
    bench.pass_time(50);
    assert_eq!(rows_by_partition(&mut bench), [("a".into(), 0), ("c".into(), 0), ("d".into(), 1)]);
    assert_eq!(bench.ledger.next_deadline(), None);
}

#[test]
fn feeds_of_partitions_that_never_come_are_dropped_unless_they_are_read() {
    let mut bench = Bench::new();
    let follow = |bench: &mut Bench, name: &str, cursor: Option<&String>| {
        let request = Follow { partition: name.into(), cursor: cursor.cloned(), ..Follow::default() };
        kind(bench.ask(request)).map(|changes| changes.cursor)
    };
    let [polled, forgotten] = ["polled", "forgotten"].map(|name| follow(&mut bench, name, None).unwrap());
    follow(&mut bench, "forgotten", Some(&forgotten)).unwrap();
    for step in 0..3000 {
        follow(&mut bench, &step.to_string(), None).unwrap();
        follow(&mut bench, "polled", Some(&polled)).unwrap();
    }
    assert_eq!(follow(&mut bench, "forgotten", Some(&forgotten)), Err(ErrorKind::NotFound));
}
