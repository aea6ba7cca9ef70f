//! What becomes of shares when things go wrong.

use headrace_protocol::ErrorKind;
use headrace_protocol::messages::{Clear, Rows, Seat, Take, Terms};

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
