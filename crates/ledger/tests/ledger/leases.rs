//! What becomes of shares when things go wrong.

use headrace_protocol::ErrorKind;
use headrace_protocol::messages::{Clear, Rows, Seal, Seat, Take, Taken, Terms};

use crate::support::*;

fn stocked() -> Bench {
    let mut bench = Bench::new();
    bench.put(&keyed(&["a", "b"]), &["x"]);
    bench
}

fn as_replica(replica: u64, rows: u64) -> Take {
    Take { seat: Some(Seat { rank: 0, ranks: 1, replica, replicas: 2 }), ..take(rows) }
}

#[test]
fn a_stream_does_not_end_without_the_rows_of_a_prefetch_that_is_cancelled_late() {
    let mut bench = stocked();
    bench.ask(Seal { partition: TRAIN.into() }).unwrap();
    // The later one is served first, and is the one that is cancelled. The consumer holds the other.
    for prefetch in [Some(8), Some(7)] {
        bench.hold(1, Take { stream: 1, prefetch, ..take(1) }).1.unwrap();
    }
    let own = Take { stream: 1, cancelled_prefetches: vec![8], ..take(1) };
    assert_eq!(bench.hold(1, own.clone()).1.unwrap().rows.ids, [0]);
    assert_eq!(kind(bench.hold(1, own).1.map(drop)), Err(ErrorKind::Drained));
}

#[test]
fn a_row_that_is_retried_is_in_one_batch_only() {
    let mut bench = stocked();
    let (ticket, _) =
        bench.hold(1, Take { terms: Terms { attempts_max: Some(1), ..Terms::default() }, ..as_replica(0, 2) });
    bench.release(ticket, true);
    assert_eq!(bench.list_set_aside(TRAIN, TASK, true), [0, 1]);
    assert_eq!(bench.ask(take(2)).unwrap().rows.ids, [0, 1]);
    assert_eq!(bench.consume(as_replica(0, 2)), Ok(vec![]));
}

#[test]
fn the_rest_of_a_share_that_a_replica_could_not_have_is_offered_again() {
    let mut bench = stocked();
    bench.consume(as_replica(0, 2)).unwrap();
    bench.ask(Clear { partition: TRAIN.into(), rows: Some(Rows::by_id(vec![0], 0)), ..Clear::default() }).unwrap();
    assert_eq!(kind(bench.consume(as_replica(1, 2))), Err(ErrorKind::NotFound));
    assert_eq!(bench.consume(as_replica(1, 1)), Ok(vec![1]));
}

#[test]
fn a_job_that_restarts_with_no_ranks_gets_the_kept_rows() {
    let mut bench = stocked();
    bench.hold(1, as_replica(0, 2)).1.unwrap();
    bench.disconnect(1);
    assert_eq!(bench.consume(take(2)), Ok(vec![0, 1]));
}

#[test]
fn a_row_that_is_released_after_another_rank_has_ended_stays_with_its_own() {
    let as_rank = |rank| Take { seat: Some(Seat { rank, ranks: 2, replica: 0, replicas: 1 }), ..take(1) };
    for (ended, acknowledges_first) in [(0, true), (1, true), (0, false), (1, false)] {
        let mut bench = stocked();
        bench.ask(Seal { partition: TRAIN.into() }).unwrap();
        let (last, _) = bench.hold(1, as_rank(ended));
        acknowledges_first.then(|| bench.acknowledge(last).unwrap());
        assert_eq!(kind(bench.hold(1, as_rank(ended)).1).err(), Some(ErrorKind::Drained));
        bench.acknowledge(last).unwrap();
        bench.disconnect(1);
        bench.hold(3, as_rank(1 - ended)).1.unwrap();
        bench.disconnect(3);
        for _ in 0..3 {
            let (ticket, taken) = bench.hold(2, as_rank(1 - ended));
            let ids = taken.unwrap().rows.ids;
            assert_eq!(ids.len(), 1);
            bench.release_rows(ticket, &ids, true);
        }
        assert_eq!(bench.consume(as_rank(1 - ended)).unwrap().len(), 1);
        assert_eq!(kind(bench.consume(as_rank(1 - ended))), Err(ErrorKind::Drained));
        assert_eq!(bench.ledger.statistics().partitions[0].tasks[TASK].acknowledged, 2);
    }
}

#[test]
fn a_row_that_a_replica_has_released_is_not_saved_as_done_with_its_batch() {
    let mut bench = stocked();
    let [first, second] = [0, 1].map(|replica| bench.hold(1 + replica, as_replica(replica, 2)).0);
    bench.release_rows(second, &[1], false);
    let (_, saved) = bench.save(&[first]).unwrap();
    assert_eq!(saved.saved.partitions[0].tasks[0].acknowledged, [0]);
}

#[test]
fn a_new_rank_waits_for_one_that_is_away_and_goes_on_when_it_is_back() {
    let mut bench = stocked();
    bench.hold(1, share_of_two(0, 1)).1.unwrap();
    bench.ledger.suspend(1);
    assert!(bench.hold(2, share_of_two(1, 1)).1.unwrap_err().to_string().contains("earlier ranks are away"));
    let waiting = bench.send(2, Take { timeout_ms: 1000, ..share_of_two(1, 1) });
    bench.ledger.resume(1);
    bench.step();
    assert_eq!(bench.reply::<Taken>(waiting).unwrap().unwrap().rows.ids.len(), 1);
}

fn share_of_two(rank: u64, rows: u64) -> Take {
    Take { seat: Some(Seat { rank, ranks: 2, replica: 0, replicas: 1 }), ..take(rows) }
}

#[test]
fn a_new_job_gets_batches_of_its_own_size_once_the_last_is_given_up() {
    let mut bench = stocked();
    bench.put(&keyed(&["c", "d"]), &["x"]);
    bench.hold(1, share_of_two(0, 2)).1.unwrap();
    bench.ledger.suspend(1);
    assert_eq!(kind(bench.hold(2, share_of_two(0, 1)).1.map(drop)), Err(ErrorKind::Unavailable));
    bench.ledger.lapse(1);
    assert_eq!(bench.hold(2, share_of_two(0, 1)).1.unwrap().rows.ids.len(), 1);
}

#[test]
fn no_new_rank_ends_while_one_of_the_last_job_is_still_in_its_step() {
    let mut bench = stocked();
    bench.ask(Seal { partition: TRAIN.into() }).unwrap();
    let [(finished, _), _] = [0, 1].map(|rank| bench.hold(1 + rank, share_of_two(rank, 1)));
    bench.acknowledge(finished).unwrap();
    bench.disconnect(1);
    let new = [1, 0].map(|rank| bench.send(3 + rank, Take { timeout_ms: 1000, ..share_of_two(rank, 1) }));
    bench.disconnect(2);
    assert_eq!(new.map(|ticket| bench.reply::<Taken>(ticket).unwrap().unwrap().rows.ids.len()), [1, 0]);
}

#[test]
fn only_a_lease_that_needs_an_absent_unit_waits_for_it() {
    let mut bench = stocked();
    let absent = std::mem::replace(&mut bench.unit, bench.ledger.join_unit());
    bench.put(&keyed(&["c"]), &["x"]);
    let terms = Terms { lease_ms: Some(10), ..Terms::default() };
    [2, 1].into_iter().for_each(|rows| _ = bench.hold(1, Take { terms, ..take(rows) }));
    bench.ledger.await_unit(absent);
    bench.pass_time(15);
    assert_eq!((bench.consume(take(1)), kind(bench.consume(take(1)))), (Ok(vec![2]), Err(ErrorKind::Deadline)));
    bench.pass_time(5);
    bench.ledger.regain_unit(absent);
    bench.pass_time(10);
    assert_eq!(kind(bench.consume(take(1))), Err(ErrorKind::Deadline));
    bench.pass_time(1);
    assert_eq!(bench.consume(take(2)), Ok(vec![0, 1]));
}
