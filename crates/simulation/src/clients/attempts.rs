//! A task with one attempt for each row and a short lease. It has to set aside the rows that it fails on, and no others:
//! not those that it gives back, nor those that it holds for longer and renews.

use std::collections::BTreeSet;

use headrace_client_core::api::{Batch, ErrorKind, Filter, TagValue, Take};

use super::actor::Actor;
use super::pipeline::{PARTITION, Pipeline, check, holds};
use crate::dice::Dice;
use crate::process::millis;
use crate::world::Shared;

const TASK: &str = "attempts";
const LEASE_MS: u64 = 1000;

#[derive(Default)]
struct Worker {
    failed: BTreeSet<u64>,
    acknowledged: BTreeSet<u64>,
    /// When it last asked for a lease to start.
    started_ms: u64,
    /// A fault has lasted long enough to end a lease.
    is_excused: bool,
}

/// It is not killed, since that would be a failure.
pub async fn work(actor: Actor, pipeline: Shared<Pipeline>) {
    let (partition, mut dice, mut worker) = (actor.client.partition(PARTITION), actor.dice(), Worker::default());
    let take = Take::new(TASK, ["prompt"], 4).min_rows(2).max_attempts(1).lease(millis(LEASE_MS));
    loop {
        worker.started_ms = actor.now_ms();
        let taken = actor.call(partition.take(take.clone())).await;
        worker.note_time(&actor);
        let batch = match taken {
            Ok(batch) => batch,
            Err(end) if end.kind() == ErrorKind::Drained => break,
            Err(error) => panic!("a client sees an error: {error}"),
        };
        let rows = check(&batch, None, &pipeline);
        actor.tell(format_args!("{TASK} gets {rows:?}"));
        let is_new = |row| !worker.failed.contains(row) && !worker.acknowledged.contains(row);
        assert!(rows.iter().all(is_new), "task {TASK} is offered {rows:?}, and is through with one of them");
        worker.end(&actor, batch, &rows, &mut dice).await;
        // Its answer shows that the releases have arrived.
        actor.insist(partition.count(&Filter::new(), &[])).await;
        worker.note_time(&actor);
    }
    let listed = actor.insist(partition.list_set_aside(TASK)).await;
    let set_aside = BTreeSet::from_iter(listed.iter().map(|row| match row.tag.get("row") {
        Some(&TagValue::Int(row)) => row as u64,
        _ => panic!("a row has lost its tag"),
    }));
    let Worker { failed, acknowledged, is_excused, .. } = worker;
    assert!(set_aside == failed || is_excused, "{set_aside:?} are set aside, and {failed:?} have failed");
    let rows = pipeline.get().rows();
    let is_whole = set_aside.is_disjoint(&acknowledged) && rows.is_subset(&(&set_aside | &acknowledged));
    assert!(is_whole, "of {rows:?}, {set_aside:?} are set aside and {acknowledged:?} acknowledged");
    actor.count(if is_excused { "attempts: runs with an excuse" } else { "attempts: exact runs" });
}

impl Worker {
    async fn end(&mut self, actor: &Actor, batch: Batch, rows: &[u64], dice: &mut Dice) {
        let (asked_ms, mut held) = (self.started_ms, Vec::from_iter(0..rows.len()));
        if dice.percent(40) {
            let (position, has_failed) = (held.remove(dice.within(0..rows.len() as u64) as usize), dice.percent(40));
            batch.release_rows(&[position], has_failed).expect("it is in the batch");
            self.failed.extend(has_failed.then_some(rows[position]));
        }
        for _ in 0..if dice.percent(15) { 3 } else { 0 } {
            actor.sleep(LEASE_MS * 2 / 5).await;
            let (renewed_ms, outcome) = (actor.now_ms(), actor.call(batch.renew()).await);
            if !self.still_holds(actor, asked_ms, outcome) {
                return;
            }
            self.started_ms = renewed_ms;
            actor.count("attempts: renewals");
        }
        if dice.percent(25) {
            return batch.release(false);
        }
        let outcome = actor.call(batch.acknowledge()).await;
        if self.still_holds(actor, asked_ms, outcome) {
            self.acknowledged.extend(held.iter().map(|&position| rows[position]));
        }
    }

    fn still_holds(&mut self, actor: &Actor, asked_ms: u64, outcome: headrace_client_core::api::Result<()>) -> bool {
        let is_late = self.note_time(actor);
        let has_run_out = outcome.as_ref().is_err_and(|error| is_late && error.to_string().contains("has run out"));
        !has_run_out && holds(actor, asked_ms, outcome)
    }

    /// Returns whether the lease may have run out.
    fn note_time(&mut self, actor: &Actor) -> bool {
        let is_late = actor.now_ms() >= self.started_ms + LEASE_MS;
        self.is_excused |= is_late || actor.was_cut_off(self.started_ms);
        is_late
    }
}
