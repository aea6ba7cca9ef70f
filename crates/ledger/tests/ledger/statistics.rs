//! Waits, rates and authors, on a fake clock.

use headrace_protocol::messages::{Drop, PartitionStatistics, Publish, Rows, Take, TaskStatistics};

use crate::support::*;

fn train(bench: &mut Bench) -> PartitionStatistics {
    bench.ledger.statistics().partitions.into_iter().find(|it| it.name == TRAIN).unwrap()
}

fn task(bench: &mut Bench) -> TaskStatistics {
    train(bench).tasks[TASK].clone()
}

#[test]
fn a_wait_is_timed_while_it_lasts_and_not_after() {
    let mut bench = Bench::new();
    bench.send(1, Take { timeout_ms: 60_000, ..take(2) });
    bench.pass_time(7000);
    bench.put(&keyed(&["a"]), &["x"]);
    let told = task(&mut bench);
    assert_eq!((told.waiting, told.starved_ms, told.backlog, told.wanted_rows), (1, 7000, 1, 2));

    bench.pass_time(1000);
    bench.put(&keyed(&["b"]), &["x"]);
    bench.pass_time(500);
    let told = task(&mut bench);
    assert_eq!((told.waiting, told.starved_ms, told.total_wait_ms, told.silent_ms), (0, 0, 8000, 500));
}

#[test]
fn a_consumer_that_polls_in_vain_waits_until_it_stops_asking() {
    let mut bench = Bench::new();
    bench.put(&keyed(&["a"]), &["y"]);
    for _ in 0..5 {
        bench.ask(take(1)).unwrap_err();
        bench.pass_time(1000);
    }
    assert_eq!((task(&mut bench).waiting, task(&mut bench).starved_ms), (1, 5000));
    bench.pass_time(60_000);
    assert_eq!((task(&mut bench).waiting, task(&mut bench).total_wait_ms), (0, 6000));
}

#[test]
fn only_rows_that_a_consumer_failed_on_count_as_redelivered() {
    let mut bench = Bench::new();
    bench.put(&keyed(&["a", "b", "c"]), &["x"]);
    for has_failed in [false, true] {
        let (ticket, _) = bench.hold(1, take(2));
        bench.release(ticket, has_failed);
    }
    assert_eq!(task(&mut bench).redelivered_rows, 0);
    bench.consume(take(3)).unwrap();
    assert_eq!((task(&mut bench).redelivered_rows, task(&mut bench).consumed_rows), (2, 3));
}

#[test]
fn a_field_belongs_to_the_task_that_holds_its_rows_even_on_a_shared_connection() {
    let mut bench = Bench::new();
    bench.put(&keyed(&["a", "b"]), &["x"]);
    bench.hold(1, take(1)).1.unwrap();
    bench.send(1, Take { task: "other".into(), timeout_ms: 1000, ..take(3) });
    let put = bench.place(Publish { rows: Rows::by_id(vec![0], 0), ..publish(TRAIN, &keyed(&["a"]), &["y"]) });
    bench.hold(1, put).1.unwrap();
    let told = train(&mut bench);
    assert_eq!(told.fields["y"].writer.as_ref().unwrap().task, TASK);
    assert_eq!((&told.fields["x"].writer, &told.source, told.created_rows), (&None, &None, 2));
}

#[test]
fn a_removed_partition_is_not_reported() {
    let mut bench = Bench::new();
    bench.put(&keyed(&["a"]), &["x"]);
    bench.consume(take(1)).unwrap();
    bench.ask(Drop { partition: TRAIN.into() }).unwrap();
    let statistics = bench.ledger.statistics();
    assert!(statistics.partitions.is_empty() && statistics.rows_by_unit.is_empty());
}
