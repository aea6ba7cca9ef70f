//! A trainer that marks before it saves its model, and rewinds to that when it starts again.

use std::collections::{BTreeSet, VecDeque};

use headrace_client_core::api::{Mark, Take};

use super::actor::Actor;
use super::pipeline::{PARTITION, Pipeline, check, holds};
use crate::world::Shared;

pub const TASK: &str = "train";

#[derive(Default)]
pub struct Lineage {
    /// The rows that the model has been trained on, in order.
    trained: Vec<u64>,
    /// Of the last saved model: its mark, and how many of those rows it had had.
    saved: Option<(String, usize)>,
    /// Those that have to come next.
    again: VecDeque<u64>,
    marks_made: u64,
}

pub async fn train(actor: Actor, pipeline: Shared<Pipeline>, lineage: Shared<Lineage>) {
    let (partition, mut dice) = (actor.client.partition(PARTITION), actor.dice());
    if lineage.get().saved.is_none() {
        save(&actor, &lineage).await;
    }
    'resuming: loop {
        let (name, count) = lineage.get().saved.clone().expect("there is a first model");
        let offered = actor.insist(partition.rewind(TASK, Some(&name))).await;
        actor.tell(format_args!("the rewind to {name} offers {offered} rows"));
        {
            let Lineage { trained, again, .. } = &mut *lineage.get();
            *again = trained.drain(count..).chain(std::mem::take(again)).collect();
        }
        let stream = partition.stream(Take::new(TASK, ["sample"], dice.within(1..4) as usize));
        while let Some(batch) = actor.insist(stream.next_batch()).await {
            for row in check(&batch, &pipeline) {
                let Lineage { trained, again, .. } = &mut *lineage.get();
                assert!(again.pop_front().is_none_or(|due| due == row), "row {row} comes out of its first order");
                assert!(!trained.contains(&row), "the model is trained on row {row} twice");
                trained.push(row);
            }
            actor.pause(50).await;
            if !holds(&actor, actor.call(batch.acknowledge()).await) || dice.percent(8) {
                continue 'resuming;
            }
            if dice.percent(25) {
                save(&actor, &lineage).await;
            }
        }
        return;
    }
}

async fn save(actor: &Actor, lineage: &Shared<Lineage>) {
    lineage.get().marks_made += 1;
    let name = format!("model-{}", lineage.get().marks_made);
    actor.insist(actor.client.partition(PARTITION).mark(Mark::new(TASK, &name))).await;
    let lineage = &mut *lineage.get();
    lineage.saved = Some((name, lineage.trained.len()));
}

pub async fn audit(actor: &Actor, pipeline: &Shared<Pipeline>, lineage: &Shared<Lineage>) {
    let Some((name, count)) = lineage.get().saved.clone() else { return };
    let offered = actor.insist(actor.client.partition(PARTITION).rewind(TASK, Some(&name))).await;
    let (trained, rows) = (&lineage.get().trained, pipeline.get().rows());
    assert!(BTreeSet::from_iter(trained.iter().copied()) == rows, "the model has had {trained:?} of {rows:?}");
    assert_eq!(offered as usize, trained.len() - count, "the last rewind offers other rows");
}
