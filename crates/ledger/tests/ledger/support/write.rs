//! Puts, appends and links.

use headrace_protocol::messages::{Admit, Link, PUBLIC_PARTITION, Publish, Rows, WrittenColumn};
use headrace_protocol::{CellsBuilder, Format, Kind, Layout};

use super::{Dice, Entry, Name, encode_group, encode_tag, strings};

/// Of nearly all cells.
const DTYPE: Name = "int8";

#[derive(Clone, Debug, Default)]
pub struct Write {
    pub partition: Name,
    pub entries: Vec<Entry>,
    pub fields: Vec<Name>,
    pub dtype: Name,
    /// The position of each row whose values are those of an earlier row, and that row's.
    pub repeats: Vec<(usize, usize)>,
    pub appends: bool,
    pub finishes: bool,
    /// Of a link.
    pub source: Option<Source>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub partition: Name,
    pub keys: Vec<String>,
    pub is_tethered: bool,
}

impl Write {
    pub fn put(partition: Name, entries: Vec<Entry>, fields: Vec<Name>) -> Self {
        Self { partition, entries, fields, dtype: DTYPE, ..Self::default() }
    }

    pub fn with_random_repeats(mut self, dice: &mut Dice) -> Self {
        let (mut firsts, chance) = (vec![0], dice.pick(&[0, 50, 100]));
        for position in 1..self.entries.len() {
            match dice.maybe(chance, |dice| dice.pick(&firsts)) {
                Some(first) => {
                    self.entries[position].length = self.entries[first].length;
                    self.repeats.push((position, first));
                }
                None => firsts.push(position),
            }
        }
        self
    }

    pub fn into_random_append(self, dice: &mut Dice) -> Self {
        Self { appends: true, finishes: dice.percent(35), dtype: if dice.percent(6) { "uint8" } else { DTYPE }, ..self }
    }

    /// To one of the keys, or to one for each row.
    pub fn into_random_link(self, dice: &mut Dice, partition: Name, keys: &[String]) -> Self {
        let count = dice.pick(&[1, self.entries.len()]);
        let keys = (0..count).map(|_| dice.pick(keys)).collect();
        let is_tethered = dice.percent(if partition == PUBLIC_PARTITION { 75 } else { 3 });
        Self { source: Some(Source { partition, keys, is_tethered }), repeats: Vec::new(), ..self }
    }

    /// It has yet to be given its space.
    pub fn publish(&self) -> Publish {
        let (Self { entries, fields, appends, finishes, .. }, mut cells) = (self, CellsBuilder::default());
        let format = cells.format(&Format::new(Kind::Tensor, Layout::Jagged, self.dtype, 1));
        entries.iter().for_each(|entry| cells.push(format, &[entry.length], entry.length));
        let cells = cells.finish();
        let column = |(index, &field): (usize, &Name)| {
            WrittenColumn::new(field.into(), cells.clone(), None).with_repeats(index, &self.repeats)
        };
        let link = self.source.as_ref().map(|Source { partition, keys, is_tethered }| Link {
            partition: (*partition).into(),
            keys: keys.iter().collect(),
            fields: strings(fields),
            is_tethered: *is_tethered,
        });
        Publish {
            partition: self.partition.into(),
            row_count: entries.len() as u64,
            rows: Rows::by_key(entries.iter().filter_map(|entry| entry.key.as_ref()).collect()),
            tags: entries.iter().map(|entry| encode_tag(&entry.tag)).collect(),
            groups: entries.iter().map(|entry| encode_group(entry.group)).collect(),
            columns: fields.iter().take_while(|_| link.is_none()).enumerate().map(column).collect(),
            appends: *appends,
            finishes: *finishes,
            link,
            ..Publish::default()
        }
    }

    pub fn admit(&self, timeout_ms: u64) -> Admit {
        let publish = self.publish();
        let (bytes, Publish { partition, row_count, rows, link, .. }) = (publish.total_bytes(), publish);
        Admit { partition, row_count, bytes, rows, link, timeout_ms }
    }
}
