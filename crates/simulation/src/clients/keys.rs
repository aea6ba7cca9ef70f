//! Rows with keys, which are written, overwritten, tagged and cleared. Each lane of calls has keys of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use headrace_client_core::api::{Column, ErrorKind, Filter, Partition, Put, Tag, TagValue};

use super::actor::{Actor, payload};
use crate::dice::Dice;
use crate::process::millis;
use crate::world::Shared;

pub const PARTITION: &str = "keys";
const FIELDS: [&str; 2] = ["a", "b"];
const KEYS_PER_LANE: u64 = 5;

/// The number of each field's value, and of the tag.
type Rows = BTreeMap<String, BTreeMap<&'static str, u64>>;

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
    /// The tags, as a follower of the feed knows them, and its cursor.
    mirror: (BTreeMap<String, u64>, Option<String>),
}

impl Keys {
    pub fn new(lanes: usize, calls: u64) -> Self {
        Self { lanes: vec![Lane { calls_left: calls, ..Lane::default() }; lanes], ..Self::default() }
    }
}

fn number_in(tag: &Tag) -> u64 {
    let Some(&TagValue::Int(number)) = tag.get("tag") else { panic!("a row has lost its tag") };
    number as u64
}

pub async fn write(actor: Actor, keys: Shared<Keys>) {
    let count = keys.get().lanes.len();
    let lanes = (0..count).map(|lane| tokio::spawn(write_lane(actor.clone(), keys.clone(), lane)));
    for lane in Vec::from_iter(lanes) {
        _ = lane.await;
    }
}

async fn write_lane(actor: Actor, keys: Shared<Keys>, index: usize) {
    let (partition, mut dice) = (actor.client.partition(PARTITION), actor.dice());
    loop {
        let lane = keys.get().lanes[index].clone();
        if lane.doubt.is_some() || dice.percent(15) {
            verify(&actor, &keys, index).await;
            continue;
        }
        let Some(calls_left) = lane.calls_left.checked_sub(1) else { return };
        let (call, rows) = plan(&partition, index, lane.rows.clone(), &mut dice);
        actor.tell(format_args!("lane {index} tries for {rows:?}"));
        keys.get().lanes[index] = Lane { calls_left, rows: lane.rows, doubt: Some(rows) };
        let patience = if dice.percent(10) { millis(dice.skewed(100)) } else { Duration::MAX };
        let outcome = tokio::time::timeout(patience, actor.call(call)).await;
        actor.tell(format_args!("lane {index} hears {outcome:?}"));
        match (outcome, &mut keys.get().lanes[index]) {
            (Ok(Ok(())), lane) => lane.rows = lane.doubt.take().expect("it was just set"),
            (Ok(Err(full)), lane) if full.kind() == ErrorKind::StoreFull => lane.doubt = None,
            (Ok(Err(error)), _) => {
                assert!(error.to_string().contains("waited 0.3 s"), "a client sees an error: {error}")
            }
            (Err(_), _) => actor.count("calls cancelled"),
        }
        actor.pause(60).await;
    }
}

/// A call, and the rows after it. Each put changes the tags, so that those tell whether it has happened.
fn plan(
    partition: &Partition,
    lane: usize,
    mut rows: Rows,
    dice: &mut Dice,
) -> (headrace_client_core::api::Call<()>, Rows) {
    let first = dice.within(0..KEYS_PER_LANE);
    let names = Vec::from_iter((first..=dice.within(first..KEYS_PER_LANE)).map(|key| format!("{lane}-{key}")));
    if dice.percent(25) {
        names.iter().for_each(|name| _ = rows.remove(name));
        return (partition.clear(names), rows);
    }
    let mut put = Put::new().keys(&names);
    for field in ["tag"].into_iter().chain(FIELDS.into_iter().filter(|_| dice.percent(70)).collect::<Vec<_>>()) {
        let numbers = Vec::from_iter(names.iter().map(|_| dice.within(0..1 << 30)));
        names.iter().zip(&numbers).for_each(|(name, &it)| _ = rows.entry(name.clone()).or_default().insert(field, it));
        put = match field {
            "tag" => put.tags(numbers.into_iter().map(|number| Tag::new().with(field, number as i64))),
            _ => put.column(field, Column::bytes(numbers.into_iter().map(payload))),
        };
    }
    (partition.put(if dice.percent(15) { put.timeout(millis(300)) } else { put }), rows)
}

async fn verify(actor: &Actor, keys: &Shared<Keys>, index: usize) {
    let partition = actor.client.partition(PARTITION);
    let listed =
        actor.insist(partition.list()).await.into_iter().filter(|(key, _)| key.starts_with(&format!("{index}-")));
    let found: BTreeMap<_, _> = listed.map(|(key, tag)| (key, number_in(&tag))).collect();
    let rows = {
        let lane = &mut keys.get().lanes[index];
        let fits = |rows: &Rows| rows.iter().map(|(key, row)| (key, &row["tag"])).eq(&found);
        lane.rows = lane.doubt.take().filter(fits).unwrap_or_else(|| lane.rows.clone());
        assert!(fits(&lane.rows), "the tags are {found:?}, and the model has {:?}", lane.rows);
        lane.rows.clone()
    };
    let mut by_fields = BTreeMap::<_, Vec<_>>::new();
    for (key, row) in &rows {
        by_fields.entry(Vec::from_iter(FIELDS.into_iter().filter(|it| row.contains_key(it)))).or_default().push(key);
    }
    for (fields, names) in by_fields {
        let data = actor.insist(partition.get(&names)).await;
        assert!(data.fields().eq(fields.iter().copied()), "{names:?} have other fields than {fields:?}");
        for (field, (position, name)) in
            fields.iter().flat_map(|field| std::iter::repeat(field).zip(names.iter().enumerate()))
        {
            let bytes = data.field(field).and_then(|values| values.bytes(position));
            assert!(bytes == Ok(&payload(rows[*name][field])[..]), "field {field} of {name} has other bytes");
        }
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
        actor.insist(actor.client.partition(PARTITION).changes(cursor.as_deref(), &Filter::new(), timeout)).await;
    let (tags, cursor) = &mut keys.get().mirror;
    changes.cleared.iter().for_each(|key| _ = tags.remove(key));
    tags.extend(changes.changed.iter().map(|row| (row.key.clone().unwrap_or_default(), number_in(&row.tag))));
    *cursor = Some(changes.cursor);
}

pub async fn audit(actor: &Actor, keys: &Shared<Keys>) {
    let count = keys.get().lanes.len();
    for lane in 0..count {
        verify(actor, keys, lane).await;
    }
    catch_up(actor, keys, Duration::ZERO).await;
    let Keys { lanes, mirror: (tags, _) } = &*keys.get();
    let expected = lanes.iter().flat_map(|lane| &lane.rows).map(|(key, row)| (key, &row["tag"]));
    assert!(expected.eq(tags), "the feed has led to {tags:?}");
}
