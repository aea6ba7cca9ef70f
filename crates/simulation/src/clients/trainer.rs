//! A trainer that marks before it saves its model, and rewinds to that when it starts again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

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
    /// By name, how many rows the model had had at each mark that was asked for.
    marks: BTreeMap<String, usize>,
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
        loop {
            let asked_ms = actor.now_ms();
            let Some(batch) = actor.insist(stream.next_batch()).await else { return };
            for row in check(&batch, None, &pipeline) {
                let Lineage { trained, again, .. } = &mut *lineage.get();
                assert!(again.pop_front().is_none_or(|due| due == row), "row {row} comes out of its first order");
                assert!(!trained.contains(&row), "the model is trained on row {row} twice");
                trained.push(row);
            }
            actor.pause(50).await;
            if !holds(&actor, asked_ms, actor.call(batch.acknowledge()).await) || dice.percent(8) {
                continue 'resuming;
            }
            if dice.percent(25) {
                save(&actor, &lineage).await;
            }
        }
    }
}

async fn save(actor: &Actor, lineage: &Shared<Lineage>) {
    let name = {
        let Lineage { marks, trained, .. } = &mut *lineage.get();
        let name = format!("model-{}", marks.len());
        marks.insert(name.clone(), trained.len());
        name
    };
    actor.insist(actor.client.partition(PARTITION).mark(Mark::new(TASK, &name))).await;
    let lineage = &mut *lineage.get();
    lineage.saved = Some((name, lineage.trained.len()));
}

/// Checks the marks, and returns how many rows the oldest can bring back.
pub async fn count_spared(actor: &Actor, lineage: &Shared<Lineage>) -> u64 {
    let names = actor.insist(actor.client.partition(PARTITION).marks(TASK)).await;
    let Lineage { trained, saved, marks, .. } = &*lineage.get();
    assert!(names.len() <= 2 && names.last() == saved.as_ref().map(|(name, _)| name), "the marks are {names:?}");
    names.first().map_or(0, |oldest| (trained.len() - marks[oldest]) as u64)
}

pub async fn audit(actor: &Actor, pipeline: &Shared<Pipeline>, lineage: &Shared<Lineage>) {
    let Some((name, count)) = lineage.get().saved.clone() else { return };
    let offered = actor.insist(actor.client.partition(PARTITION).rewind(TASK, Some(&name))).await;
    let (trained, rows) = (&lineage.get().trained, pipeline.get().rows());
    assert!(BTreeSet::from_iter(trained.iter().copied()) == rows, "the model has had {trained:?} of {rows:?}");
    assert_eq!(offered as usize, trained.len() - count, "the last rewind offers other rows");
}
