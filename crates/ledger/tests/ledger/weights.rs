//! Seeded draws are in proportion to their weights.

use headrace_protocol::messages::{Order, Take};

use crate::support::*;

const TRIALS: u64 = 1500;

fn weighing(weights: &[i64]) -> Vec<Entry> {
    weights.iter().map(|&weight| Entry { tag: [("weight".into(), weight)].into(), ..Entry::default() }).collect()
}

fn draw(bench: &mut Bench, seed: u64) -> u64 {
    let order = Order { seed: Some(seed), weight_tag: Some("weight".into()), ..Order::default() };
    bench.consume(Take { order, ..take(1) }).unwrap()[0]
}

/// To within four standard deviations.
fn assert_in_proportion(weights: &[f64], trial: impl Fn(Bench, u64) -> u64) {
    let draws: Vec<_> = (0..TRIALS).map(|seed| trial(Bench::new(), seed)).collect();
    for (choice, weight) in (0..).zip(weights) {
        let (count, chance) = (draws.iter().filter(|&&it| it == choice).count(), weight / weights.iter().sum::<f64>());
        let mean = TRIALS as f64 * chance;
        assert!((count as f64 - mean).abs() <= 4.0 * (mean * (1.0 - chance)).sqrt(), "{count} draws of {choice}");
    }
}

#[test]
fn among_rows_that_came_together() {
    assert_in_proportion(&[1.0, 0.0, 2.0, 5.0], |mut bench, seed| {
        bench.put(&weighing(&[1, 0, 2, 5]), &["x"]);
        draw(&mut bench, seed)
    });
}

#[test]
fn between_a_row_that_has_waited_and_one_that_is_late() {
    assert_in_proportion(&[1.0, 2.0], |mut bench, seed| {
        bench.put(&weighing(&[1; 4]), &["x"]);
        (0..3).for_each(|_| _ = draw(&mut bench, seed));
        bench.put(&weighing(&[2]), &["x"]);
        u64::from(draw(&mut bench, seed) == 4)
    });
}

#[test]
fn after_a_row_that_was_lighter_by_far() {
    assert_in_proportion(&[1.0, 3.0], |mut bench, seed| {
        bench.put(&weighing(&[1]), &["x"]);
        draw(&mut bench, seed);
        bench.put(&weighing(&[1 << 60, 3 << 60]), &["x"]);
        draw(&mut bench, seed) - 1
    });
}
