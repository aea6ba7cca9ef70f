//! The clients' programs, and the model that they check every answer against.
//!
//! A client that is killed or gives up leaves a *doubt*: its call has happened in full or not at all. The model keeps
//! both possibilities until an answer settles it.

mod actor;
mod keys;
mod pipeline;
mod trainer;

use std::pin::Pin;

use self::actor::Actor;
use self::keys::Keys;
use self::pipeline::Pipeline;
use self::trainer::Lineage;
use crate::cluster::{Cluster, Job};
use crate::dice::Dice;
use crate::world::Shared;

#[derive(Clone, Default)]
pub struct Model {
    keys: Shared<Keys>,
    pipeline: Shared<Pipeline>,
    lineage: Shared<Lineage>,
}

fn add<F: Future<Output = ()> + Send + 'static>(
    cluster: &mut Cluster,
    model: &Model,
    is_mortal: bool,
    program: impl Fn(Actor, Model) -> F + Copy + Send + Sync + 'static,
) {
    let model = model.clone();
    let program = move |plug| -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let model = model.clone();
        Box::pin(async move { program(Actor::connect(plug).await, model).await })
    };
    cluster.add(Job::Client { program: Box::new(program), is_mortal });
}

/// Each schedule has only some of them, which keeps it short.
pub fn hire(cluster: &mut Cluster, dice: &mut Dice) -> Model {
    let (model, kind) = (Model::default(), dice.within(0..3));
    if kind != 0 {
        let lanes = dice.within(1..4) as usize;
        *model.keys.get() = Keys::new(lanes, dice.within(4..if kind == 1 { 24 } else { 8 }));
        add(cluster, &model, true, |actor, model| keys::write(actor, model.keys));
        if dice.percent(40) {
            add(cluster, &model, true, |actor, model| keys::follow(actor, model.keys));
        }
    }
    if kind != 1 {
        let (has_fetcher, has_trainer, ranks) = (dice.percent(30), dice.percent(50), dice.within(0..3));
        let tasks = [(pipeline::SCORE, true), (pipeline::UPDATE, ranks > 0), (trainer::TASK, has_trainer)];
        let tasks = tasks.into_iter().filter_map(|(task, is_there)| is_there.then_some(task)).collect();
        *model.pipeline.get() = Pipeline::new(dice.within(3..12), tasks, !has_fetcher && dice.percent(50), has_fetcher);
        add(cluster, &model, true, |actor, model| pipeline::produce(actor, model.pipeline));
        for _ in 0..dice.within(1..3) {
            add(cluster, &model, true, |actor, model| pipeline::consume(actor, model.pipeline, None));
        }
        for rank in 0..ranks {
            add(cluster, &model, true, move |actor, model| {
                pipeline::consume(actor, model.pipeline, Some((rank, ranks)))
            });
        }
        if has_fetcher {
            add(cluster, &model, false, |actor, model| pipeline::fetch(actor, model.pipeline));
        }
        if has_trainer {
            add(cluster, &model, true, |actor, model| trainer::train(actor, model.pipeline, model.lineage));
        }
    }
    model
}

/// It checks all that is stored, and then removes it.
pub fn hire_auditor(cluster: &mut Cluster, model: &Model) {
    add(cluster, model, false, |actor, model| async move {
        keys::audit(&actor, &model.keys).await;
        let spared = trainer::count_spared(&actor, &model.lineage).await;
        pipeline::audit(&actor, &model.pipeline, spared).await;
        trainer::audit(&actor, &model.pipeline, &model.lineage).await;
        for partition in [keys::PARTITION, pipeline::PARTITION] {
            actor.insist(actor.client.partition(partition).remove()).await;
        }
    });
}
