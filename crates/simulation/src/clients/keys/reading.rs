//! Compares what is stored with a lane's model.

use std::collections::BTreeMap;
use std::ops::Range;

use headrace_client_core::EncodedPartition;
use headrace_client_core::api::{Filter, Get};
use headrace_protocol::messages::ListFields;

use super::model::{FIELDS, Outline, PARTITIONS, Row, Rows};
use super::{by_key, key_names, number_in};
use crate::clients::actor::{Actor, draw_range, part_of};

const WHOLE: Range<i64> = 0..i64::MAX;

/// Of the partitions in which `expected` has a row, and always of the first.
pub async fn outline(actor: &Actor, lane: usize, expected: &[&Rows]) -> Outline {
    let (keys, mut outline) = (key_names(lane), Outline::new());
    let is_used = |name| name == PARTITIONS[0] || expected.iter().any(|rows| rows.of(name).next().is_some());
    for name in Vec::from_iter(PARTITIONS.into_iter().filter(|&name| is_used(name))) {
        let partition = actor.client.partition(name);
        let tags = BTreeMap::from_iter(actor.insist(partition.list()).await);
        let asking = EncodedPartition::of(&partition).ask(|partition| ListFields { partition, rows: by_key(&keys) });
        for (key, fields) in keys.iter().zip(actor.insist(asking).await.rows) {
            assert_eq!(fields.exists, tags.contains_key(key), "two lists disagree on {key} of {name}");
            outline.extend(tags.get(key).map(|tag| ((name, key.clone()), (number_in(tag), fields))));
        }
    }
    outline
}

/// Unless it `is_thorough`, it reads in one of the several ways.
pub async fn check_values(actor: &Actor, rows: &Rows, is_thorough: bool) {
    let mut dice = actor.dice();
    for name in PARTITIONS {
        let (with_unfinished, is_sliced) = (is_thorough || dice.percent(60), !is_thorough && dice.percent(40));
        let mut by_fields = BTreeMap::<_, Vec<(&String, &Row)>>::new();
        for (key, row) in rows.of(name) {
            let visible = row.cells.iter().filter(|(_, cell)| with_unfinished || !cell.is_unfinished);
            by_fields.entry(Vec::from_iter(visible.map(|(&field, _)| field))).or_default().push((key, row));
        }
        for (fields, alike) in by_fields {
            let ranges = Vec::from_iter(alike.iter().map(|_| if is_sliced { draw_range(&mut dice) } else { WHOLE }));
            let get = Get::new(alike.iter().map(|(key, _)| key));
            let get = fields.iter().filter(|_| is_sliced).fold(get, |get, field| get.slices(field, ranges.clone()));
            let get = if with_unfinished { get.unfinished() } else { get };
            let data = actor.insist(actor.client.partition(name).read(get)).await;
            assert!(data.fields().eq(fields.iter().copied()), "{alike:?} of {name} have other fields than {fields:?}");
            for field in fields {
                let values = data.field(field).expect("it is listed");
                for (position, ((key, row), range)) in alike.iter().zip(&ranges).enumerate() {
                    let whole = row.cells[field].bytes();
                    let part = part_of(&whole, range);
                    let shape = Vec::from_iter((field == FIELDS[1]).then_some(part.len()));
                    let is_right = (values.bytes(position), values.shape(position)) == (Ok(part), Ok(&shape[..]));
                    assert!(is_right, "field {field} of {key} in {name} has another value in {range:?}");
                }
            }
        }
    }
}

/// No two lanes have a tag in common.
pub async fn check_count(actor: &Actor, rows: &Rows) {
    let (name, field) = (actor.dice().pick(&PARTITIONS), actor.dice().pick(&FIELDS));
    let own = Filter::new().one_of("tag", rows.0.values().map(|row| row.tag as i64));
    let ready = rows.of(name).filter(|(_, row)| row.has_ready(&[field])).count();
    let counted = actor.insist(actor.client.partition(name).count(&own, &[field])).await;
    assert_eq!(counted, ready as u64, "{name} counts other rows with field {field}");
}
