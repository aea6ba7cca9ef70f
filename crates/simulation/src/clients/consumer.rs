//! The stages of the pipeline, which end their batches whole or a few rows at a time.

use headrace_client_core::api::{Batch, Call, Column, ErrorKind, Put, Take};

use super::actor::{Actor, draw_range};
use super::pipeline::{PARTITION, Pipeline, SCORE, Terms, UPDATE, check, check_count, holds, value};
use crate::dice::Dice;
use crate::world::Shared;

/// Of each rank's share.
pub const RANK_ROWS: u64 = 2;

struct Work<'a> {
    actor: &'a Actor,
    pipeline: &'a Shared<Pipeline>,
    task: &'static str,
    asked_ms: u64,
    /// By position.
    rows: Vec<u64>,
}

/// The first stage scores rows. The second, in which each process has a `rank` of some ranks, needs the scores.
pub async fn consume(actor: Actor, pipeline: Shared<Pipeline>, rank: Option<(u64, u64)>) {
    let (mut dice, Terms { limit, has_lifetime, .. }) = (actor.dice(), pipeline.get().terms.clone());
    let (task, take) = match rank {
        None => {
            let take = Take::new(SCORE, ["sample", "prompt"], dice.within(1..5) as usize);
            // Otherwise it could wait for rows that wait for the limit.
            (SCORE, if limit.is_some() || dice.percent(30) { take.min_rows(1) } else { take })
        }
        Some((rank, ranks)) => (UPDATE, Take::new(UPDATE, ["sample", "score"], RANK_ROWS as usize).rank(rank, ranks)),
    };
    let slice = dice.percent(30).then(|| draw_range(&mut dice));
    let take = slice.iter().fold(take, |take, range| take.slice("sample", range.clone()));
    let stream = actor.client.partition(PARTITION).stream(take);
    loop {
        let asked_ms = actor.now_ms();
        let Some(batch) = actor.insist(stream.next_batch()).await else { return };
        let rows = check(&batch, slice.as_ref(), &pipeline);
        actor.tell(format_args!("{task} gets {rows:?}"));
        let is_repeated = rows.iter().any(|&row| pipeline.get().has_acknowledged(task, row));
        assert!(
            !is_repeated || actor.was_cut_off(asked_ms),
            "task {task} is offered {rows:?}, and has had one of them"
        );
        actor.pause(100).await;
        Work { actor: &actor, pipeline: &pipeline, task, asked_ms, rows }.end(batch, &mut dice).await;
        if has_lifetime && dice.percent(30) {
            check_count(&actor, &pipeline).await;
        }
    }
}

impl Work<'_> {
    /// `None` if it has let go of the batch early.
    async fn end(&self, batch: Batch, dice: &mut Dice) -> Option<()> {
        let mut held = Vec::from_iter(0..self.rows.len());
        while !held.is_empty() && dice.percent(35) {
            let (part, rest): (Vec<_>, _) = held.iter().partition(|_| dice.percent(50));
            held = rest;
            match dice.within(0..10) {
                _ if part.is_empty() => self.run(batch.renew()).await?,
                0..3 => {
                    self.actor.tell(format_args!("{} releases positions {part:?}", self.task));
                    batch.release_rows(&part, dice.percent(50)).expect("they are in the batch");
                    self.actor.count("pipeline: releases of some rows");
                }
                _ => {
                    let scoring = self.score(&batch, &part, dice).await?;
                    self.acknowledge(&part, scoring.unwrap_or_else(|| batch.acknowledge_rows(&part))).await?;
                    self.actor.count("pipeline: acknowledgements of some rows");
                }
            }
        }
        let scoring = if held.is_empty() { None } else { self.score(&batch, &held, dice).await? };
        match scoring {
            Some(scoring) => self.acknowledge(&held, scoring).await,
            None if dice.percent(90) => self.acknowledge(&held, batch.acknowledge()).await,
            None => {
                batch.release(dice.percent(50));
                None
            }
        }
    }

    /// Writes any scores, or else returns a call that writes them and acknowledges the rows.
    async fn score(&self, batch: &Batch, positions: &[usize], dice: &mut Dice) -> Option<Option<Call<()>>> {
        let scores = Column::bytes(positions.iter().map(|&position| value("score", self.rows[position])));
        let put = Put::new().rows(positions.iter().copied()).column("score", scores);
        let scores_once = self.pipeline.get().terms.scores_once;
        match self.task {
            SCORE if scores_once => Some(Some(batch.append(put.acknowledge(), true))),
            SCORE if dice.percent(30) => Some(Some(batch.put(put.acknowledge()))),
            SCORE => self.run(batch.put(put)).await.map(|()| None),
            _ => Some(None),
        }
    }

    async fn acknowledge(&self, positions: &[usize], call: Call<()>) -> Option<()> {
        let rows = Vec::from_iter(positions.iter().map(|&position| self.rows[position]));
        self.pipeline.get().count_doubts(self.task, &rows, 1);
        let outcome = self.run(call).await;
        self.pipeline.get().count_doubts(self.task, &rows, -1);
        self.actor.tell(format_args!("{} acknowledges {rows:?}: {outcome:?}", self.task));
        outcome.map(|()| self.pipeline.get().note_acknowledged(self.task, &rows))
    }

    async fn run(&self, call: Call<()>) -> Option<()> {
        let outcome = self.actor.call(call).await;
        let is_full = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::StoreFull);
        (!is_full && holds(self.actor, self.asked_ms, outcome)).then_some(())
    }
}
