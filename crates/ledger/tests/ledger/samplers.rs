//! Fetches and takes of one task share its rows.

use headrace_protocol::messages::{Configure, Described, Fetch, Sampler, SamplerKind};

use crate::support::*;

#[test]
fn each_row_goes_to_one_fetch_or_take() {
    for_each_seed(40, |mut dice| {
        let kind =
            dice.pick(&[SamplerKind::Sequential, SamplerKind::Groups, SamplerKind::RankAware, SamplerKind::Balanced]);
        let sampler = Some(Sampler { kind: kind.into(), group_size: 2, ranks: 2, ..Sampler::default() });
        let (mut bench, mut had, mut fetched) = (Bench::new(), Vec::new(), 0);
        bench.ask(Configure { sampler, is_polling: Some(true), ..Configure::default() }).unwrap();
        for step in 0..20 {
            bench.put(&vec![Entry::default(); 6], &["x"]);
            let (held, _) = bench.hold(1, take(dice.one_to(2)));
            for rank in 0..2 {
                let (partition, task, fields) = (TRAIN.into(), TASK.into(), strings(&["x"]));
                let (rank, batch_index) = (Some(rank), Some(step));
                let fetch = Fetch { partition, task, fields, row_count: 2, rank, batch_index, ..Fetch::default() };
                let ids = bench.ask(fetch).unwrap().rows.ids;
                fetched += ids.len();
                had.extend(ids);
                had.extend(bench.consume(take(dice.one_to(2))).unwrap_or_default());
            }
            bench.release(held, true);
        }
        had.extend(std::iter::from_fn(|| bench.consume(take(1)).ok()).flatten());
        had.sort_unstable();
        assert!(fetched > 0 && had.into_iter().eq(0..120));
    });
}

#[test]
fn a_poll_that_came_before_the_settings_gets_its_empty_answer() {
    let (mut bench, partition, task, fields) = (Bench::new(), TRAIN.into(), TASK.into(), strings(&["x"]));
    let early = bench.send(1, Fetch { partition, task, fields, row_count: 2, ..Fetch::default() });
    assert!(bench.reply::<Described>(early).is_none());
    bench.ask(Configure { is_polling: Some(true), ..Configure::default() }).unwrap();
    assert!(bench.reply::<Described>(early).unwrap().unwrap().rows.ids.is_empty());
}
