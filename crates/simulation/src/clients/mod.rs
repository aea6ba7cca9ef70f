//! The clients' programs, and the model that they check every answer against.
//!
//! A client that is killed or gives up leaves a *doubt*: its call has happened in full or not at all. The model keeps
//! both possibilities until an answer settles it.

mod actor;
mod attempts;
mod consumer;
mod drainer;
mod keys;
mod pipeline;
mod space;
mod trainer;

use std::pin::Pin;

use headrace_protocol::messages::Limit;

use self::actor::Actor;
use self::keys::Keys;
use self::pipeline::{Pipeline, Terms};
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
        hire_for_keys(cluster, &model, kind == 1, dice);
    }
    if kind != 1 {
        hire_for_pipeline(cluster, &model, dice);
    }
    if dice.percent(30) {
        add(cluster, &model, true, |actor, _| drainer::work(actor));
    }
    model
}

fn hire_for_keys(cluster: &mut Cluster, model: &Model, is_alone: bool, dice: &mut Dice) {
    let (lanes, is_limited) = (dice.within(1..4), dice.percent(25));
    let rows = (is_limited && dice.percent(70)).then(|| dice.within(2..5 * lanes));
    let limit = Limit { rows, bytes: (is_limited && dice.percent(50)).then(|| 100 + dice.skewed(8000)) };
    *model.keys.get() = Keys::new(lanes as usize, dice.within(4..if is_alone { 24 } else { 8 }), limit);
    add(cluster, model, true, |actor, model| keys::write(actor, model.keys));
    if dice.percent(40) {
        add(cluster, model, true, |actor, model| keys::follow(actor, model.keys));
    } else if is_alone && lanes == 1 {
        model.keys.get().allow_checkpoints();
    }
}

fn hire_for_pipeline(cluster: &mut Cluster, model: &Model, dice: &mut Dice) {
    let (has_fetcher, has_marks, ranks) = (dice.percent(25), dice.percent(40), dice.within(0..3));
    let tasks = [(pipeline::SCORE, true), (pipeline::UPDATE, ranks > 0), (trainer::TASK, has_marks)];
    let tasks = tasks.into_iter().filter_map(|(task, is_there)| is_there.then_some(task)).collect();
    let has_lifetime = !has_fetcher && dice.percent(60);
    // The least that has room for a put beside the rows which are too few for a round.
    let least = pipeline::PUT_ROWS_MAX + (consumer::RANK_ROWS * ranks).saturating_sub(1);
    let limit = (has_lifetime && !has_marks && dice.percent(70)).then(|| least + dice.skewed(3));
    let terms = Terms { tasks, has_lifetime, has_marks, has_fetcher, limit, scores_once: dice.percent(50) };
    *model.pipeline.get() = Pipeline::new(dice.within(3..11), terms);
    add(cluster, model, true, |actor, model| pipeline::produce(actor, model.pipeline));
    for _ in 0..dice.within(1..3) {
        add(cluster, model, true, |actor, model| consumer::consume(actor, model.pipeline, None));
    }
    for rank in 0..ranks {
        add(cluster, model, true, move |actor, model| consumer::consume(actor, model.pipeline, Some((rank, ranks))));
    }
    if has_fetcher {
        add(cluster, model, false, |actor, model| pipeline::fetch(actor, model.pipeline));
    }
    if has_marks {
        add(cluster, model, true, |actor, model| trainer::train(actor, model.pipeline, model.lineage));
    }
    if !has_lifetime && dice.percent(30) {
        add(cluster, model, false, |actor, model| attempts::work(actor, model.pipeline));
    }
}

/// It checks all that is stored, and then clears it.
pub fn hire_auditor(cluster: &mut Cluster, model: &Model) {
    add(cluster, model, false, |actor, model| async move {
        keys::audit(&actor, &model.keys).await;
        let spared = trainer::count_spared(&actor, &model.lineage).await;
        let pipeline_bytes = pipeline::audit(&actor, &model.pipeline, spared).await;
        trainer::audit(&actor, &model.pipeline, &model.lineage).await;
        let keyed = keys::PARTITIONS.map(|name| (name, model.keys.get().distinct_bytes(name)));
        space::audit(&actor, keyed.into_iter().chain([(pipeline::PARTITION, pipeline_bytes)]).collect()).await;
    });
}
