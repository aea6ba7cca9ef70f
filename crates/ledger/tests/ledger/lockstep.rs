//! Jobs whose processes all wait for each other at each step, and are restarted at any moment.

use std::collections::BTreeSet;

use headrace_protocol::messages::{Seal, Seat, Take, Taken};
use headrace_protocol::{ErrorKind, RowId, Ticket};

use crate::support::*;

const ROWS: u64 = 23;

struct Process {
    seat: Seat,
    connection: u64,
    held: Option<Ticket>,
    /// Since it started. The end of the stream is a step too.
    steps: Vec<Option<Vec<RowId>>>,
}

struct Job {
    dice: Dice,
    bench: Bench,
    processes: Vec<Process>,
    /// The steps that a process may make before it has to wait for the others.
    steps_between_syncs: usize,
    acknowledged: BTreeSet<RowId>,
    /// Since the last restart.
    has_one_ended: bool,
}

impl Job {
    fn work(&mut self, index: usize) {
        let begun_by_all = self.processes.iter().map(|process| process.steps.len()).min().unwrap();
        let process = &mut self.processes[index];
        let count = process.steps.len();
        match (process.held, process.steps.last()) {
            (_, Some(None)) => {}
            (Some(_), _) if count.is_multiple_of(self.steps_between_syncs) && begun_by_all < count => {}
            (Some(ticket), last) => {
                self.bench.acknowledge(ticket).unwrap();
                self.acknowledged.extend(last.into_iter().flatten().flatten());
                process.held = None;
            }
            (None, _) => {
                let ticket = self.bench.send(process.connection, Take { seat: Some(process.seat), ..take(2) });
                match self.bench.reply::<Taken>(ticket).map(kind).unwrap() {
                    Ok(taken) => {
                        process.held = Some(ticket);
                        process.steps.push(Some(taken.rows.ids));
                    }
                    Err(refusal) => {
                        assert_eq!(refusal, ErrorKind::Drained);
                        process.steps.push(None);
                        self.has_one_ended = true;
                    }
                }
            }
        }
    }

    fn restart(&mut self) {
        // One that has had all its shares before another has begun looks like a job whose ranks run one by one.
        if self.has_one_ended && self.processes.iter().any(|process| process.steps.is_empty()) {
            return;
        }
        self.has_one_ended = false;
        let (count, indexes) = (self.processes.len() as u64, Vec::from_iter(0..self.processes.len()));
        for index in self.dice.some(&indexes, count, count) {
            self.bench.disconnect(self.processes[index].connection);
            let (seat, connection) = (self.processes[index].seat, self.bench.fresh_number());
            self.processes[index] = Process { seat, connection, held: None, steps: Vec::new() };
        }
    }

    fn check(&self) {
        for (one, other) in self.processes.iter().flat_map(|one| self.processes.iter().map(move |other| (one, other))) {
            for (mine, theirs) in one.steps.iter().zip(&other.steps) {
                assert_eq!(mine.is_none(), theirs.is_none(), "{:?} has a step that {:?} lacks", one.seat, other.seat);
                assert!(one.seat.rank != other.seat.rank || mine == theirs, "replicas got {mine:?} and {theirs:?}");
            }
        }
    }
}

#[test]
fn all_processes_make_the_same_steps_after_any_restart() {
    for_each_seed(400, |mut dice| {
        let (ranks, replicas, mut bench) = (dice.one_to(3), dice.one_to(3), Bench::new());
        bench.put(&vec![Entry { length: 1, ..Entry::default() }; ROWS as usize], &["x"]);
        bench.ask(Seal { partition: TRAIN.into() }).unwrap();
        let seats =
            (0..ranks).flat_map(|rank| (0..replicas).map(move |replica| Seat { rank, ranks, replica, replicas }));
        let processes = seats
            .map(|seat| Process { seat, connection: bench.fresh_number(), held: None, steps: Vec::new() })
            .collect();
        let (steps_between_syncs, acknowledged) = (dice.one_to(3) as usize, BTreeSet::new());
        let mut job = Job { steps_between_syncs, dice, bench, processes, acknowledged, has_one_ended: false };

        for turn in 0..3000 {
            if turn < 300 && job.dice.percent(4) {
                job.restart();
            }
            let index = job.dice.below(ranks * replicas) as usize;
            job.work(index);
            job.check();
        }
        assert!(job.processes.iter().all(|process| process.steps.last() == Some(&None)), "the job hangs");
        assert!(job.acknowledged.into_iter().eq(0..ROWS), "rows were lost");
    });
}

#[test]
fn no_more_than_sixteen_shares_are_kept_for_an_absent_rank() {
    let as_rank = |rank| Take { seat: Some(Seat { rank, ranks: 2, replica: 0, replicas: 1 }), ..take(1) };
    let mut bench = Bench::new();
    bench.put(&vec![Entry { length: 1, ..Entry::default() }; 100], &["x"]);
    assert_eq!(std::iter::from_fn(|| bench.consume(as_rank(0)).ok()).count(), 16);
    assert!(bench.consume(as_rank(0)).unwrap_err().to_string().contains("rank 1 (replica 0) is 16 batches behind"));
    bench.consume(as_rank(1)).unwrap();
    assert_eq!(std::iter::from_fn(|| bench.consume(as_rank(0)).ok()).count(), 1);
}

#[test]
fn a_share_whose_prefetch_is_cancelled_late_keeps_its_place() {
    let seat = Some(Seat { rank: 0, ranks: 1, replica: 0, replicas: 2 });
    let mut bench = Bench::new();
    bench.put(&vec![Entry { length: 1, ..Entry::default() }; 2], &["x"]);
    let prefetch = bench.send(1, Take { seat, stream: 1, prefetch: Some(7), ..take(1) });
    assert_eq!(
        bench.hold(1, Take { seat, stream: 1, cancelled_prefetches: vec![7], ..take(1) }).1.unwrap().rows.ids,
        [0]
    );
    bench.release(prefetch, false);
    assert_eq!(bench.hold(1, Take { seat, stream: 1, ..take(1) }).1.unwrap().rows.ids, [1]);
}
