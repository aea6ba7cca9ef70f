//! Rows without keys, which each task has to acknowledge exactly once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use headrace_client_core::WireClient;
use headrace_client_core::api::{Batch, Column, Error, ErrorKind, Filter, Put, Tag, TagValue, Take};
use headrace_protocol::messages::{Fetch, Summarize};
use headrace_protocol::tag::{self, Token};

use super::actor::{Actor, part_of, payload};
use crate::world::Shared;

pub const PARTITION: &str = "pipeline";
pub const SCORE: &str = "score";
pub const UPDATE: &str = "update";
const FETCH: &str = "fetch";
/// Tells a row's score from its sample.
const SCORE_OFFSET: u64 = 1 << 32;
/// Likewise for the prompt, which the rows of a put share.
const PROMPT_OFFSET: u64 = 2 << 32;
pub const PUT_ROWS_MAX: u64 = 4;
/// Longer than all faults together, so that consumers have to make room in time.
const PUT_TIMEOUT: Duration = Duration::from_secs(200);

#[derive(Default)]
struct Progress {
    acknowledged: BTreeSet<u64>,
    /// For each, how many acknowledgements are under way, or were when their clients died.
    doubtful: BTreeMap<u64, i64>,
}

#[derive(Clone, Default)]
pub struct Terms {
    /// Those that a lifetime waits for.
    pub tasks: Vec<&'static str>,
    pub has_lifetime: bool,
    /// A trainer's marks keep rows past their lifetime.
    pub has_marks: bool,
    pub has_fetcher: bool,
    /// In rows.
    pub limit: Option<u64>,
    /// Scores are appended, in one step with their acknowledgement. So it is an error if a row is scored twice.
    pub scores_once: bool,
}

#[derive(Default)]
pub struct Pipeline {
    puts_left: u64,
    pub terms: Terms,
    /// The numbers of each put's rows, and whether it is known to have happened.
    puts: Vec<(Range<u64>, bool)>,
    progress: BTreeMap<&'static str, Progress>,
    is_sealed: bool,
}

impl Pipeline {
    pub fn new(puts_left: u64, terms: Terms) -> Self {
        Self { puts_left, terms, ..Self::default() }
    }

    pub fn has_acknowledged(&self, task: &str, row: u64) -> bool {
        self.progress.get(task).is_some_and(|it| it.acknowledged.contains(&row))
    }

    /// The rows that the lifetime must have cleared.
    fn count_finished(&self) -> u64 {
        let Terms { tasks, has_lifetime, has_marks, .. } = &self.terms;
        let is_finished = |row: &u64| tasks.iter().all(|task| self.has_acknowledged(task, *row));
        if *has_lifetime && !has_marks { self.rows().into_iter().filter(is_finished).count() as u64 } else { 0 }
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

    pub fn count_doubts(&mut self, task: &'static str, rows: &[u64], change: i64) {
        let doubtful = &mut self.progress.entry(task).or_default().doubtful;
        rows.iter().for_each(|&row| *doubtful.entry(row).or_default() += change);
        doubtful.retain(|_, count| *count > 0);
    }

    pub fn note_acknowledged(&mut self, task: &'static str, rows: &[u64]) {
        let progress = self.progress.entry(task).or_default();
        for row in rows {
            assert!(progress.acknowledged.insert(*row), "task {task} has acknowledged row {row} twice");
        }
    }
}

pub async fn produce(actor: Actor, pipeline: Shared<Pipeline>) {
    let (partition, mut dice) = (actor.client.partition(PARTITION), actor.dice());
    let (Terms { tasks, has_lifetime, limit, .. }, is_first) = {
        let pipeline = pipeline.get();
        (pipeline.terms.clone(), pipeline.puts.is_empty())
    };
    if is_first && has_lifetime {
        actor.insist(partition.set_lifetime(&tasks, None)).await;
    }
    if is_first && limit.is_some() {
        actor.insist(partition.set_limit(limit, None)).await;
    }
    while pipeline.get().puts_left > 0 {
        let rows = {
            let pipeline = &mut *pipeline.get();
            pipeline.puts_left -= 1;
            let rows = 10 * pipeline.puts_left..10 * pipeline.puts_left + dice.within(1..PUT_ROWS_MAX + 1);
            pipeline.puts.push((rows.clone(), false));
            rows
        };
        let put = Put::new().tags(rows.clone().map(|row| Tag::new().with("row", row as i64)));
        let prompts = Column::bytes([value("prompt", rows.start)]).repeat(rows.clone().count());
        let put = put.column("sample", Column::bytes(rows.clone().map(payload))).column("prompt", prompts);
        let outcome = actor.call(partition.put(limit.iter().fold(put, |put, _| put.timeout(PUT_TIMEOUT)))).await;
        actor.tell(format_args!("the put of {rows:?} gives {outcome:?}"));
        match outcome {
            Ok(()) => pipeline.get().note_seen(rows.start),
            Err(full) if full.kind() == ErrorKind::StoreFull && !full.to_string().contains("limit") => {
                _ = pipeline.get().puts.pop()
            }
            Err(error) => panic!("a client sees an error: {error}"),
        }
        if limit.is_some() {
            check_count(&actor, &pipeline).await;
        }
        actor.pause(150).await;
    }
    actor.insist(partition.seal()).await;
    pipeline.get().is_sealed = true;
}

pub fn value(field: &str, row: u64) -> Vec<u8> {
    payload(match field {
        "sample" => row,
        "prompt" => row / 10 + PROMPT_OFFSET,
        _ => row + SCORE_OFFSET,
    })
}

/// Checks a batch's values, which may have only a `slice` of each sample, and returns the numbers of its rows.
pub fn check(batch: &Batch, slice: Option<&Range<i64>>, pipeline: &Shared<Pipeline>) -> Vec<u64> {
    let rows = batch.rows().iter().enumerate().map(|(position, row)| {
        let Some(&TagValue::Int(row)) = row.tag.get("row") else { panic!("a row has lost its tag") };
        for field in batch.data().fields() {
            let expected = value(field, row as u64);
            let expected = slice.filter(|_| field == "sample").map_or(&expected[..], |it| part_of(&expected, it));
            let bytes = batch.data().field(field).and_then(|values| values.bytes(position));
            assert!(bytes == Ok(expected), "field {field} of row {row} has other bytes");
        }
        pipeline.get().note_seen(row as u64);
        row as u64
    });
    rows.collect()
}

/// Returns whether a call through a batch that was asked for at that time has succeeded.
pub fn holds(actor: &Actor, asked_ms: u64, outcome: Result<(), Error>) -> bool {
    let is_lease_lost =
        |error: &Error| actor.was_cut_off(asked_ms) && error.to_string().contains("lease ended with its connection");
    outcome.inspect_err(|error| assert!(is_lease_lost(error), "a client sees an error: {error}")).is_ok()
}

/// Fails if the partition has more rows than its limit and its lifetime allow.
pub async fn check_count(actor: &Actor, pipeline: &Shared<Pipeline>) {
    let finished = pipeline.get().count_finished();
    let stored = actor.insist(actor.client.partition(PARTITION).count(&Filter::new(), &[])).await;
    let Pipeline { puts, terms, .. } = &*pipeline.get();
    let put = puts.iter().map(|(rows, _)| rows.end - rows.start).sum::<u64>();
    assert!(stored <= terms.limit.unwrap_or(u64::MAX), "{stored} rows are stored, past a limit of {:?}", terms.limit);
    assert!(stored + finished <= put, "{stored} of {put} rows are stored, though {finished} have had their lifetime");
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
            Err(full) if full.kind() == ErrorKind::StoreFull => actor.pause(250).await,
            Err(error) => assert!(error.kind() == ErrorKind::Deadline, "a client sees an error: {error}"),
        }
    }
}

/// `spared` rows are kept for marks. Returns the distinct bytes of those that are stored.
pub async fn audit(actor: &Actor, pipeline: &Shared<Pipeline>, spared: u64) -> u64 {
    let Terms { tasks, has_lifetime, has_fetcher, .. } = pipeline.get().terms.clone();
    if tasks.is_empty() {
        return 0;
    }
    let partition = actor.client.partition(PARTITION);
    for task in &tasks {
        let left = actor.insist(partition.stream(Take::new(task, ["sample"], 1)).next_batch()).await;
        assert!(left.is_none(), "task {task} is offered a row after the end of its stream");
    }
    let summary = actor.insist(WireClient::of(&actor.client).ask(Summarize {})).await;
    let stored = summary.partitions.iter().find(|it| it.name == PARTITION).map_or(0, |it| it.rows);
    let take = Take::new("audit", ["sample", "prompt", "score"], 100);
    let all = actor.insist(partition.stream(take).next_batch()).await;
    let mut found = all.map(|batch| check(&batch, None, pipeline)).unwrap_or_default();
    found.sort_unstable();
    let pipeline = pipeline.get();
    let rows = pipeline.rows();
    assert!(found.len() as u64 == stored, "{stored} rows are stored, and {found:?} have all their fields");
    assert!(!has_lifetime || stored <= spared, "{stored} rows outlive their lifetime, and {spared} may");
    assert!(has_lifetime || found.iter().eq(&rows), "{found:?} are stored, and {rows:?} were put");
    let tasks = [(SCORE, true), (UPDATE, tasks.contains(&UPDATE)), (FETCH, has_fetcher)];
    for (task, _) in tasks.into_iter().filter(|&(_, is_there)| is_there) {
        let had =
            pipeline.progress.get(task).into_iter().flat_map(|it| it.acknowledged.iter().chain(it.doubtful.keys()));
        let had = BTreeSet::from_iter(had.copied());
        assert!(had == rows, "task {task} has had {had:?}, and {rows:?} were put");
    }
    let prompts = BTreeSet::from_iter(found.iter().map(|row| row / 10 * 10)).into_iter().map(|it| value("prompt", it));
    let own = found.iter().flat_map(|&row| [value("sample", row), value("score", row)]);
    own.chain(prompts).map(|bytes| bytes.len() as u64).sum()
}
