//! Rows without keys, which each task has to acknowledge exactly once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use headrace_client_core::WireClient;
use headrace_client_core::api::{Batch, Column, Error, ErrorKind, Put, Tag, TagValue, Take};
use headrace_protocol::messages::{Fetch, Summarize};
use headrace_protocol::tag::{self, Token};

use super::actor::{Actor, payload};
use crate::world::Shared;

pub const PARTITION: &str = "pipeline";
pub const SCORE: &str = "score";
pub const UPDATE: &str = "update";
const FETCH: &str = "fetch";
/// Tells a row's score from its sample.
const SCORE_OFFSET: u64 = 1 << 32;

#[derive(Default)]
struct Progress {
    acknowledged: BTreeSet<u64>,
    /// For each, how many acknowledgements are under way, or were when their clients died.
    doubtful: BTreeMap<u64, i64>,
}

#[derive(Default)]
pub struct Pipeline {
    puts_left: u64,
    tasks: Vec<&'static str>,
    has_lifetime: bool,
    has_fetcher: bool,
    /// The numbers of each put's rows, and whether it is known to have happened.
    puts: Vec<(Range<u64>, bool)>,
    progress: BTreeMap<&'static str, Progress>,
    is_sealed: bool,
}

impl Pipeline {
    pub fn new(puts_left: u64, tasks: Vec<&'static str>, has_lifetime: bool, has_fetcher: bool) -> Self {
        Self { puts_left, tasks, has_lifetime, has_fetcher, ..Self::default() }
    }

    /// Those that are known to have been put.
    pub fn rows(&self) -> BTreeSet<u64> {
        self.puts.iter().filter(|(_, is_sure)| *is_sure).flat_map(|(rows, _)| rows.clone()).collect()
    }

    /// One row of a put shows that all of it has happened.
    fn note_seen(&mut self, row: u64) {
        let put = self.puts.iter_mut().find(|(rows, _)| rows.contains(&row));
        put.unwrap_or_else(|| panic!("row {row} was never put, or its put was refused")).1 = true;
    }

    fn count_doubts(&mut self, task: &'static str, rows: &[u64], change: i64) {
        let doubtful = &mut self.progress.entry(task).or_default().doubtful;
        rows.iter().for_each(|&row| *doubtful.entry(row).or_default() += change);
        doubtful.retain(|_, count| *count > 0);
    }

    fn note_acknowledged(&mut self, task: &'static str, rows: &[u64]) {
        let progress = self.progress.entry(task).or_default();
        for row in rows {
            assert!(progress.acknowledged.insert(*row), "task {task} has acknowledged row {row} twice");
        }
    }
}

pub async fn produce(actor: Actor, pipeline: Shared<Pipeline>) {
    let (partition, mut dice) = (actor.client.partition(PARTITION), actor.dice());
    let tasks = pipeline.get().tasks.clone();
    if pipeline.get().has_lifetime {
        actor.insist(partition.set_lifetime(&tasks, None)).await;
    }
    while pipeline.get().puts_left > 0 {
        let rows = {
            let pipeline = &mut *pipeline.get();
            pipeline.puts_left -= 1;
            let rows = 10 * pipeline.puts_left..10 * pipeline.puts_left + dice.within(1..5);
            pipeline.puts.push((rows.clone(), false));
            rows
        };
        let put = Put::new().tags(rows.clone().map(|row| Tag::new().with("row", row as i64)));
        let outcome = actor.call(partition.put(put.column("sample", Column::bytes(rows.clone().map(payload))))).await;
        actor.tell(format_args!("the put of {rows:?} gives {outcome:?}"));
        match outcome {
            Ok(()) => pipeline.get().note_seen(rows.start),
            Err(full) if full.kind() == ErrorKind::StoreFull => _ = pipeline.get().puts.pop(),
            Err(error) => panic!("a client sees an error: {error}"),
        }
        actor.pause(150).await;
    }
    actor.insist(partition.seal()).await;
    pipeline.get().is_sealed = true;
}

/// Checks a batch's values, and returns the numbers of its rows.
pub fn check(batch: &Batch, pipeline: &Shared<Pipeline>) -> Vec<u64> {
    let rows = batch.rows().iter().enumerate().map(|(position, row)| {
        let Some(&TagValue::Int(row)) = row.tag.get("row") else { panic!("a row has lost its tag") };
        for field in batch.data().fields() {
            let expected = payload(row as u64 + if field == "sample" { 0 } else { SCORE_OFFSET });
            let bytes = batch.data().field(field).and_then(|values| values.bytes(position));
            assert!(bytes == Ok(&expected[..]), "field {field} of row {row} has other bytes");
        }
        pipeline.get().note_seen(row as u64);
        row as u64
    });
    rows.collect()
}

/// Returns whether it has succeeded.
pub fn holds(actor: &Actor, outcome: Result<(), Error>) -> bool {
    let is_lease_lost =
        |error: &Error| actor.was_cut_off() && error.to_string().contains("lease ended with its connection");
    outcome.inspect_err(|error| assert!(is_lease_lost(error), "a client sees an error: {error}")).is_ok()
}

/// The first stage scores rows. The second, in which each process has a `rank` of some ranks, needs the scores.
pub async fn consume(actor: Actor, pipeline: Shared<Pipeline>, rank: Option<(u64, u64)>) {
    let mut dice = actor.dice();
    let (task, take) = match rank {
        None => (SCORE, Take::new(SCORE, ["sample"], dice.within(1..5) as usize)),
        Some((rank, ranks)) => (UPDATE, Take::new(UPDATE, ["sample", "score"], 2).rank(rank, ranks)),
    };
    let stream = actor.client.partition(PARTITION).stream(take);
    while let Some(batch) = actor.insist(stream.next_batch()).await {
        let rows = check(&batch, &pipeline);
        actor.tell(format_args!("{task} gets {rows:?}"));
        let is_repeated =
            pipeline.get().progress.get(task).is_some_and(|it| rows.iter().any(|row| it.acknowledged.contains(row)));
        assert!(!is_repeated || actor.was_cut_off(), "task {task} is offered {rows:?} after acknowledging one of them");
        actor.pause(100).await;
        if task == SCORE {
            let scores = Column::bytes(rows.iter().map(|row| payload(row + SCORE_OFFSET)));
            let outcome = actor.call(batch.put(Put::new().column("score", scores))).await;
            if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::StoreFull) || !holds(&actor, outcome) {
                continue;
            }
        }
        if dice.percent(10) {
            continue;
        }
        pipeline.get().count_doubts(task, &rows, 1);
        let outcome = actor.call(batch.acknowledge()).await;
        pipeline.get().count_doubts(task, &rows, -1);
        actor.tell(format_args!("{task} acknowledges {rows:?}: {outcome:?}"));
        if holds(&actor, outcome) {
            pipeline.get().note_acknowledged(task, &rows);
        }
    }
}

/// As `get_meta` does: rows count as consumed at once. So it is not killed, or it could not tell what it has had.
pub async fn fetch(actor: Actor, pipeline: Shared<Pipeline>) {
    let (partition, task, fields) = (PARTITION.into(), FETCH.into(), vec!["sample".into()]);
    let request = Fetch { partition, task, fields, row_count: 1, timeout_ms: Some(1000), ..Fetch::default() };
    loop {
        let is_done = {
            let pipeline = pipeline.get();
            pipeline.is_sealed
                && pipeline.rows().len() == pipeline.progress.get(FETCH).map_or(0, |it| it.acknowledged.len())
        };
        let patience = if is_done { Some(0) } else { request.timeout_ms };
        match actor.call(WireClient::of(&actor.client).fetch(Fetch { timeout_ms: patience, ..request.clone() })).await {
            Ok((described, fetched)) => {
                fetched.confirm();
                let tag = described.rows.tags.iter().ok().and_then(|mut tags| tag::find(tags.next()?, "row"));
                let Some(Token::Int(row)) = tag.and_then(tag::comparable) else { panic!("a row has lost its tag") };
                actor.tell(format_args!("{FETCH} gets {row}"));
                pipeline.get().note_seen(row as u64);
                pipeline.get().note_acknowledged(FETCH, &[row as u64]);
            }
            Err(none) if none.kind() == ErrorKind::Deadline && is_done => return,
            Err(error) => assert!(error.kind() == ErrorKind::Deadline, "a client sees an error: {error}"),
        }
    }
}

/// `spared` rows are kept for marks.
pub async fn audit(actor: &Actor, pipeline: &Shared<Pipeline>, spared: u64) {
    let tasks = pipeline.get().tasks.clone();
    if tasks.is_empty() {
        return;
    }
    let partition = actor.client.partition(PARTITION);
    for task in tasks {
        let left = actor.insist(partition.stream(Take::new(task, ["sample"], 1)).next_batch()).await;
        assert!(left.is_none(), "task {task} is offered a row after the end of its stream");
    }
    let summary = actor.insist(WireClient::of(&actor.client).ask(Summarize {})).await;
    let stored = summary.partitions.iter().find(|it| it.name == PARTITION).map_or(0, |it| it.rows);
    let all = actor.insist(partition.stream(Take::new("audit", ["sample", "score"], 100)).next_batch()).await;
    let mut found = all.map(|batch| check(&batch, pipeline)).unwrap_or_default();
    found.sort_unstable();
    let pipeline = pipeline.get();
    let rows = pipeline.rows();
    assert!(found.len() as u64 == stored, "{stored} rows are stored, and {found:?} have all their fields");
    assert!(!pipeline.has_lifetime || stored <= spared, "{stored} rows outlive their lifetime, and {spared} may");
    assert!(pipeline.has_lifetime || found.iter().eq(&rows), "{found:?} are stored, and {rows:?} were put");
    let tasks = [(SCORE, true), (UPDATE, pipeline.tasks.contains(&UPDATE)), (FETCH, pipeline.has_fetcher)];
    for (task, _) in tasks.into_iter().filter(|&(_, is_there)| is_there) {
        let had =
            pipeline.progress.get(task).into_iter().flat_map(|it| it.acknowledged.iter().chain(it.doubtful.keys()));
        let had = BTreeSet::from_iter(had.copied());
        assert!(had == rows, "task {task} has had {had:?}, and {rows:?} were put");
    }
}
