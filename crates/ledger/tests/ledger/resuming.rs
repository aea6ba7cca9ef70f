//! A run that resumes from a checkpoint gets the batches that it would have got anyway.

use std::collections::VecDeque;

use headrace_protocol::messages::{Order, Seal, Seat, Taken, Terms};
use headrace_protocol::{RowId, Ticket};

use crate::support::*;

const GROUP_SIZE: u64 = 2;

/// One step's batch of each rank.
type Step = Vec<(Ticket, Vec<RowId>)>;

struct Trainer {
    wish: Wish,
    ranks: Option<u64>,
    prefetch: usize,
}

impl Trainer {
    /// Gives the rows of each step, and a checkpoint from within each.
    fn run(&self, bench: &mut Bench) -> Vec<(Vec<Vec<RowId>>, Saved)> {
        let (mut ahead, mut steps) = (VecDeque::<Step>::new(), Vec::new());
        loop {
            ahead.extend(std::iter::from_fn(|| self.take(bench)).take(1 + self.prefetch - ahead.len()));
            let Some(step) = ahead.pop_front() else { return steps };
            let (cut, saved) = bench.save(&[step[0].0]).unwrap();
            bench.release(cut, false);
            step.iter().for_each(|&(ticket, _)| bench.acknowledge(ticket).unwrap());
            steps.push((step.into_iter().map(|(_, rows)| rows).collect(), saved));
        }
    }

    fn take(&self, bench: &mut Bench) -> Option<Step> {
        let shares = (0..self.ranks.unwrap_or(1)).map(|rank| {
            let seat = self.ranks.map(|ranks| Seat { rank, ranks, replica: 0, replicas: 1 });
            let ticket = bench.send(1 + rank, Wish { seat, ..self.wish.clone() }.take());
            Some((ticket, bench.reply::<Taken>(ticket).unwrap().ok()?.rows.ids))
        });
        shares.collect()
    }
}

#[test]
fn whatever_the_order_and_the_options() {
    for_each_seed(150, |mut dice| {
        let mut rule = Rule::random(&mut dice, &["x", "y"], GROUP_SIZE);
        if dice.percent(60) {
            rule.order =
                Order { seed: Some(dice.below(9)), weight_tag: dice.maybe(50, |_| "score".into()), ..Order::default() };
        }
        let terms = Terms { uses: dice.maybe(30, |_| 2), ..Terms::default() };
        // With reuse, a prefetch decides what is in a batch by when it is made, and a resumed run has to begin anew.
        let prefetch = if terms.uses.is_some() { 0 } else { dice.below(3) as usize };
        let wish = Wish { terms, timeout_ms: 0, ..Wish::random(&mut dice, TRAIN, TASK, rule) };
        let trainer = Trainer { wish, ranks: dice.maybe(40, |dice| dice.one_to(3)), prefetch };

        let mut bench = Bench::new();
        for row in 0..30 {
            let length = dice.one_to(4);
            let tag = [("version", row / 8), ("score", dice.below(4)), ("tokens", length)];
            let tag = tag.into_iter().map(|(name, value)| (name.into(), value as i64)).collect();
            bench.put(&[Entry { key: None, tag, group: Some((row / GROUP_SIZE) as i64), length }], &["x", "y"]);
        }
        bench.ask(Seal { partition: TRAIN.into() }).unwrap();
        let (batches, checkpoints): (Vec<_>, Vec<_>) = trainer.run(&mut bench).into_iter().unzip();

        for (step, saved) in checkpoints.into_iter().enumerate().step_by(4) {
            let mut resumed = Bench::new();
            resumed.load(saved);
            let rest: Vec<_> = trainer.run(&mut resumed).into_iter().map(|(rows, _)| rows).collect();
            assert_eq!(rest, batches[step + 1..], "after step {step} of {:?}", trainer.wish);
        }
    });
}
