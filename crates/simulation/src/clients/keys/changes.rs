//! Makes up a lane's next call, and works out what it has to lead to.

use std::time::Duration;

use headrace_client_core::api::{Call, Client, Column, ErrorKind, Link, Put, Tag};
use headrace_client_core::{EncodedPartition, EncodedPut, WireClient, encode_each, map};
use headrace_protocol::messages::{self, ClearUntethered, GivenTags, PUBLIC_PARTITION};
use headrace_protocol::tag::Token;

use super::model::{FIELDS, Name, PARTITIONS, Rows, Verdict};
use super::{by_key, key_names};
use crate::clients::actor::payload;
use crate::dice::Dice;

#[derive(Debug)]
enum Kind {
    Put,
    Append { finishes: bool },
    Link { sources: Vec<Name>, is_tethered: bool },
    Clear,
    ClearFields,
    ClearUntethered,
}

#[derive(Debug)]
pub struct Change {
    kind: Kind,
    partition: &'static str,
    keys: Vec<String>,
    tag: u64,
    /// With the payloads that a put or an append brings: one for each key, or one that is repeated.
    columns: Vec<(&'static str, Vec<u64>)>,
}

impl Change {
    pub fn draw(lane: usize, rows: &Rows, dice: &mut Dice) -> Self {
        // Any lane's call to clear untethered keys would clear the others' too.
        let partition = dice.pick(if lane == 0 { &[0, 0, 0, 1, 2, 2][..] } else { &[0, 0, 1] });
        let (partition, names) = (PARTITIONS[partition], key_names(lane));
        let first = dice.within(0..names.len() as u64);
        let keys = names[first as usize..=dice.within(first..names.len() as u64) as usize].to_vec();
        let fields = dice.pick(&[&FIELDS[..1], &FIELDS[1..], &FIELDS[..]]);
        let kind = match dice.within(0..100) {
            0..18 => Kind::Put,
            18..38 => Kind::Append { finishes: dice.percent(35) },
            38..76 => {
                let is_tethered = lane == 0 && partition != PUBLIC_PARTITION && dice.percent(60);
                let source = if is_tethered { PUBLIC_PARTITION } else { dice.pick(&PARTITIONS) };
                let stored = Vec::from_iter(
                    rows.of(source).filter(|(_, row)| row.has_ready(fields)).map(|(key, _)| key.clone()),
                );
                let (known, count) = (if stored.is_empty() { names } else { stored }, dice.pick(&[1, keys.len()]));
                Kind::Link { sources: (0..count).map(|_| (source, dice.pick(&known))).collect(), is_tethered }
            }
            76..86 => Kind::Clear,
            96.. if lane == 0 => Kind::ClearUntethered,
            _ => Kind::ClearFields,
        };
        let is_tag_only = matches!(kind, Kind::Put) && dice.percent(10);
        let numbers = |field| (field, (0..dice.pick(&[1, keys.len()])).map(|_| dice.number()).collect());
        let columns = fields.iter().copied().filter(|_| !is_tag_only).map(numbers).collect();
        Self { kind, partition, keys, tag: dice.number() >> 1, columns }
    }

    pub fn name(&self) -> &'static str {
        match self.kind {
            Kind::Put => "keys: puts",
            Kind::Append { .. } => "keys: appends",
            Kind::Link { is_tethered: false, .. } => "keys: links",
            Kind::Link { is_tethered: true, .. } => "keys: tethered links",
            Kind::Clear => "keys: clears",
            Kind::ClearFields => "keys: clears of fields",
            Kind::ClearUntethered => "keys: clears of untethered keys",
        }
    }

    /// The rows after it, or why it is refused.
    pub fn foresee(&self, mut rows: Rows) -> Result<Rows, ErrorKind> {
        self.apply(&mut rows).map(|()| rows)
    }

    pub fn call(&self, client: &Client, timeout: Option<Duration>) -> Call<()> {
        let (partition, fields) = (client.partition(self.partition), self.fields());
        let put = Put::new().keys(&self.keys).tag(&Tag::new().with("tag", self.tag as i64));
        let put = timeout.into_iter().fold(put, Put::timeout);
        match &self.kind {
            Kind::Put => partition.put(self.fill(put)),
            Kind::Append { finishes } => partition.append(self.fill(put), *finishes),
            Kind::Link { sources, is_tethered: false } => {
                partition.link(put, Link::new(fields, sources.iter().map(|(_, key)| key)).partition(sources[0].0))
            }
            Kind::Link { sources, is_tethered: true } => {
                self.tether(EncodedPartition::of(&partition), sources, timeout)
            }
            Kind::Clear => partition.clear(&self.keys),
            Kind::ClearFields => partition.clear_fields(&self.keys, &fields),
            Kind::ClearUntethered => {
                map(WireClient::of(client).ask(ClearUntethered { stale: by_key(&self.keys[1..]) }), drop)
            }
        }
    }

    fn fields(&self) -> Vec<&'static str> {
        self.columns.iter().map(|&(field, _)| field).collect()
    }

    fn apply(&self, rows: &mut Rows) -> Verdict {
        let names = Vec::from_iter(self.keys.iter().map(|key| (self.partition, key.clone())));
        let mut cells = self.columns.iter().flat_map(|(field, numbers)| {
            names.iter().zip(numbers.iter().cycle()).map(|(name, &number)| (name, *field, number))
        });
        match &self.kind {
            Kind::Put => cells.try_for_each(|(name, field, number)| rows.put(name, field, number))?,
            Kind::Append { finishes } => {
                cells.try_for_each(|(name, field, number)| rows.append(name, field, number, *finishes))?
            }
            Kind::Link { sources, is_tethered } => {
                // A row can be a source and a target at once.
                let copies = cells.zip(sources.iter().cycle());
                let copies =
                    copies.map(|((name, field, _), it)| Ok((name, field, rows.copy(it, field, *is_tethered)?)));
                let copies = copies.collect::<Result<Vec<_>, ErrorKind>>()?;
                copies.into_iter().try_for_each(|(name, field, cell)| rows.store(name, field, cell))?
            }
            Kind::Clear => return names.iter().try_for_each(|name| rows.clear(name, None)),
            Kind::ClearFields => return names.iter().try_for_each(|name| rows.clear(name, Some(&self.fields()))),
            Kind::ClearUntethered => {
                rows.clear_untethered(&self.keys[1..]);
                return Ok(());
            }
        }
        names.iter().try_for_each(|name| rows.tag(name, self.tag))
    }

    fn fill(&self, put: Put) -> Put {
        self.columns.iter().fold(put, |put, (field, numbers)| {
            let values = numbers.iter().copied().map(payload);
            let column = if *field == FIELDS[0] { Column::bytes(values) } else { Column::ragged(values) };
            put.column(field, column.repeat(self.keys.len() / numbers.len()))
        })
    }

    /// Only `transfer_queue` has such links, so the public API does not.
    fn tether(&self, partition: &EncodedPartition, sources: &[Name], timeout: Option<Duration>) -> Call<()> {
        let keys = sources.iter().map(|(_, key)| key).collect();
        let fields = self.fields().into_iter().map(Into::into).collect();
        let link = Some(messages::Link { partition: PUBLIC_PARTITION.into(), keys, fields, is_tethered: true });
        let tag = encode_each([self.tag], |writer, _, tag| {
            [Token::Map(1), Token::Text("tag"), Token::Int(tag as i64)].into_iter().try_for_each(|it| writer.push(it))
        });
        let (rows, tags) = (Some(by_key(&self.keys)), Some(GivenTags::ForAll(tag.expect("it is small"))));
        let linking = partition.put(EncodedPut { rows, tags, link, timeout, ..EncodedPut::default() });
        map(linking.expect("it is well-formed"), drop)
    }
}
