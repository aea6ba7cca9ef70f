//! Rows with keys, which are put, appended to, linked and cleared. Each lane of calls has keys of its own.

mod changes;
mod model;
mod reading;

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_client_core::api::{ErrorKind, Filter, Tag, TagValue};
use headrace_protocol::messages::{self, Limit};
use tempfile::TempDir;

use self::changes::Change;
pub use self::model::PARTITIONS;
use self::model::Rows;
use super::actor::Actor;
use crate::dice::Dice;
use crate::process::millis;
use crate::world::Shared;

const KEYS_PER_LANE: u64 = 5;
const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Clone, Default)]
struct Lane {
    calls_left: u64,
    rows: Rows,
    /// As they are if the last call has happened after all.
    doubt: Option<Rows>,
}

#[derive(Default)]
pub struct Keys {
    lanes: Vec<Lane>,
    /// Of the first partition.
    limit: Limit,
    /// The tags, as a follower of the feed knows them, and its cursor.
    mirror: (BTreeMap<String, u64>, Option<String>),
    /// On the real disk, and with the rows that it is known to have.
    checkpoint: Option<(TempDir, Option<Rows>)>,
}

impl Keys {
    pub fn new(lanes: usize, calls: u64, limit: Limit) -> Self {
        Self { lanes: vec![Lane { calls_left: calls, ..Lane::default() }; lanes], limit, ..Self::default() }
    }

    /// A load replaces everything, so there must be one lane and no other client.
    pub fn allow_checkpoints(&mut self) {
        self.checkpoint = Some((tempfile::tempdir().expect("there is a folder for temporary files"), None));
    }

    pub fn distinct_bytes(&self, partition: &str) -> u64 {
        self.lanes.iter().map(|lane| lane.rows.distinct_bytes(partition)).sum()
    }
}

fn key_names(lane: usize) -> Vec<String> {
    (0..KEYS_PER_LANE).map(|key| format!("{lane}-{key}")).collect()
}

fn by_key(keys: &[String]) -> messages::Rows {
    messages::Rows::by_key(keys.iter().collect())
}

fn number_in(tag: &Tag) -> u64 {
    let Some(&TagValue::Int(number)) = tag.get("tag") else { panic!("a row has lost its tag") };
    number as u64
}

pub async fn write(actor: Actor, keys: Shared<Keys>) {
    let (count, limit) = {
        let keys = keys.get();
        (keys.lanes.len(), keys.limit)
    };
    // Only once, so that a limit which a restart has lost stays lost.
    if limit != Limit::default() && keys.get().lanes.iter().all(|it| it.doubt.is_none() && it.rows.0.is_empty()) {
        actor.insist(actor.client.partition(PARTITIONS[0]).set_limit(limit.rows, limit.bytes)).await;
    }
    let lanes = (0..count).map(|lane| tokio::spawn(write_lane(actor.clone(), keys.clone(), lane)));
    for lane in Vec::from_iter(lanes) {
        _ = lane.await;
    }
}

async fn write_lane(actor: Actor, keys: Shared<Keys>, index: usize) {
    let mut dice = actor.dice();
    loop {
        let lane = keys.get().lanes[index].clone();
        if lane.doubt.is_some() || dice.percent(15) {
            verify(&actor, &keys, index, false).await;
            continue;
        }
        let Some(calls_left) = lane.calls_left.checked_sub(1) else { return };
        keys.get().lanes[index].calls_left = calls_left;
        if keys.get().checkpoint.is_some() && dice.percent(20) {
            save_or_load(&actor, &keys, lane.rows).await;
        } else {
            change(&actor, &keys, index, lane.rows, &mut dice).await;
        }
        actor.pause(60).await;
    }
}

async fn change(actor: &Actor, keys: &Shared<Keys>, index: usize, before: Rows, dice: &mut Dice) {
    let (change, foreseen) = loop {
        let change = Change::draw(index, &before, dice);
        let foreseen = change.foresee(before.clone());
        if foreseen.as_ref().is_ok_and(|rows| *rows != before) || dice.percent(8) {
            break (change, foreseen);
        }
    };
    let (limit, name) = (keys.get().limit, PARTITIONS[0]);
    let adds_rows = foreseen.as_ref().is_ok_and(|rows| rows.of(name).count() > before.of(name).count());
    // Only another lane could make room, and a long wait takes long to simulate.
    let is_hasty = dice.percent(15) || limit != Limit::default() && adds_rows;
    let call = change.call(&actor.client, is_hasty.then_some(SHORT_TIMEOUT));
    actor.tell(format_args!("lane {index} tries {change:?}"));
    keys.get().lanes[index].doubt = Some(foreseen.clone().unwrap_or(before));
    let patience = if dice.percent(10) { millis(dice.skewed(100)) } else { Duration::MAX };
    let outcome = tokio::time::timeout(patience, actor.call(call)).await;
    actor.tell(format_args!("lane {index} hears {outcome:?}"));
    let lane = &mut keys.get().lanes[index];
    match (outcome, foreseen) {
        (Ok(Ok(())), Ok(rows)) => {
            let is_within = !adds_rows || limit.bytes.is_none_or(|most| rows.distinct_bytes(name) <= most);
            assert!(is_within, "{change:?} has gone past {limit:?}");
            (lane.rows, lane.doubt) = (rows, None);
            actor.count(change.name());
        }
        (Ok(Ok(())), Err(kind)) => panic!("{change:?} is not refused as {kind:?}"),
        (Ok(Err(refusal)), Err(kind)) if refusal.kind() == kind => {
            lane.doubt = None;
            actor.count("keys: calls refused by the rules");
        }
        (Ok(Err(full)), foreseen) if full.kind() == ErrorKind::StoreFull => {
            if full.to_string().contains("limit of") {
                assert!(adds_rows || foreseen.is_err(), "a write to existing rows meets the limit: {full}");
                actor.count("keys: calls refused by a limit");
            }
            lane.doubt = None;
        }
        (Ok(Err(error)), _) => assert!(error.to_string().contains("waited 0.3 s"), "a client sees an error: {error}"),
        (Err(_), _) => actor.count("calls cancelled"),
    }
}

async fn save_or_load(actor: &Actor, keys: &Shared<Keys>, rows: Rows) {
    let (folder, saved) = keys.get().checkpoint.as_ref().map(|(it, rows)| (it.path().to_owned(), rows.clone())).unzip();
    let path = folder.expect("checkpoints are allowed").join("checkpoint");
    let note_saved = |rows| keys.get().checkpoint.iter_mut().for_each(|(_, saved)| saved.clone_from(&rows));
    // If the outlines were the same, nothing could settle a doubt.
    let Some(saved) = saved.flatten().filter(|saved| saved.outline() != rows.outline() && actor.dice().percent(70))
    else {
        note_saved(None);
        actor.insist(actor.client.save_checkpoint(path)).await;
        actor.tell(format_args!("has saved {rows:?}"));
        actor.count("checkpoints saved");
        return note_saved(Some(rows));
    };
    keys.get().lanes[0].doubt = Some(saved.clone());
    let outcome = actor.call(actor.client.load_checkpoint(path)).await;
    actor.tell(format_args!("the load gives {outcome:?}"));
    let lane = &mut keys.get().lanes[0];
    lane.doubt = None;
    match outcome {
        Ok(()) => {
            lane.rows = saved;
            actor.count("checkpoints loaded");
        }
        Err(error) => assert!(error.kind() == ErrorKind::StoreFull, "a client sees an error: {error}"),
    }
}

/// Settles any doubt.
async fn verify(actor: &Actor, keys: &Shared<Keys>, index: usize, is_thorough: bool) {
    let Lane { rows, doubt, .. } = keys.get().lanes[index].clone();
    let found = reading::outline(actor, index, &Vec::from_iter(doubt.iter().chain([&rows]))).await;
    let rows = doubt.filter(|rows| rows.outline() == found).unwrap_or(rows);
    assert!(rows.outline() == found, "{found:?} are stored, and the model has {rows:?}");
    let limit = {
        let keys = &mut *keys.get();
        (keys.lanes[index].rows, keys.lanes[index].doubt) = (rows.clone(), None);
        keys.limit
    };
    reading::check_values(actor, &rows, is_thorough).await;
    reading::check_count(actor, &rows).await;
    if let Some(most) = limit.rows {
        let stored = actor.insist(actor.client.partition(PARTITIONS[0]).count(&Filter::new(), &[])).await;
        assert!(stored <= most, "{stored} rows are stored, past a limit of {most}");
    }
}

pub async fn follow(actor: Actor, keys: Shared<Keys>) {
    while keys.get().lanes.iter().any(|lane| lane.calls_left > 0) {
        catch_up(&actor, &keys, millis(2000)).await;
        actor.pause(100).await;
    }
}

async fn catch_up(actor: &Actor, keys: &Shared<Keys>, timeout: Duration) {
    let cursor = keys.get().mirror.1.clone();
    // Without a cursor there is no waiting for changes, so a timeout would only cut short the wait for a restart.
    let timeout = cursor.as_ref().map_or(Duration::ZERO, |_| timeout);
    let changes =
        actor.insist(actor.client.partition(PARTITIONS[0]).changes(cursor.as_deref(), &Filter::new(), timeout)).await;
    let (tags, cursor) = &mut keys.get().mirror;
    changes.cleared.iter().for_each(|key| _ = tags.remove(key));
    tags.extend(changes.changed.iter().map(|row| (row.key.clone().unwrap_or_default(), number_in(&row.tag))));
    *cursor = Some(changes.cursor);
}

pub async fn audit(actor: &Actor, keys: &Shared<Keys>) {
    let count = keys.get().lanes.len();
    for lane in 0..count {
        verify(actor, keys, lane, true).await;
    }
    catch_up(actor, keys, Duration::ZERO).await;
    let Keys { lanes, mirror: (tags, _), .. } = &*keys.get();
    let expected = lanes.iter().flat_map(|lane| lane.rows.of(PARTITIONS[0])).map(|(key, row)| (key, &row.tag));
    assert!(expected.eq(tags), "the feed has led to {tags:?}");
}
