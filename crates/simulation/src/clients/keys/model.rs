//! What one lane's rows are, and the rules by which calls change them.

use std::collections::{BTreeMap, BTreeSet};

use headrace_client_core::api::ErrorKind::{self, InvalidInput, NotFound};
use headrace_protocol::messages::{FieldList, PUBLIC_PARTITION};

use crate::clients::actor::payload;

/// The first is followed, and may have a limit.
pub const PARTITIONS: [&str; 3] = ["keys", "others", PUBLIC_PARTITION];
/// The first has bytes, and the second tensors.
pub const FIELDS: [&str; 2] = ["a", "b"];

/// A partition and a key.
pub type Name = (&'static str, String);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    /// The number of each one's payload. Those with the same number are stored once.
    pub pieces: Vec<u64>,
    pub is_unfinished: bool,
    tether: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// Each write changes it, so that it tells whether that has happened.
    pub tag: u64,
    pub cells: BTreeMap<&'static str, Cell>,
    was_tethered: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows(pub BTreeMap<Name, Row>);

/// All that can be seen without reading a value: each row's tag and fields.
pub type Outline = BTreeMap<Name, (u64, FieldList)>;

/// A call that is refused leaves the rows half changed.
pub type Verdict = Result<(), ErrorKind>;

fn require(holds: bool) -> Verdict {
    if holds { Ok(()) } else { Err(InvalidInput) }
}

impl Cell {
    pub fn bytes(&self) -> Vec<u8> {
        Vec::from_iter(self.pieces.iter().copied().map(payload)).concat()
    }
}

impl Row {
    pub fn has_ready(&self, fields: &[&str]) -> bool {
        fields.iter().all(|&field| self.cells.get(field).is_some_and(|cell| !cell.is_unfinished))
    }
}

impl Rows {
    pub fn of(&self, partition: &str) -> impl Iterator<Item = (&String, &Row)> {
        self.0.iter().filter(move |((other, _), _)| *other == partition).map(|((_, key), row)| (key, row))
    }

    pub fn distinct_bytes(&self, partition: &str) -> u64 {
        let pieces = self.of(partition).flat_map(|(_, row)| row.cells.values()).flat_map(|cell| &cell.pieces);
        BTreeSet::from_iter(pieces).into_iter().map(|&number| payload(number).len() as u64).sum()
    }

    pub fn outline(&self) -> Outline {
        let list = |row: &Row| {
            let mut list = FieldList { exists: true, ..FieldList::default() };
            for (&field, cell) in &row.cells {
                if cell.is_unfinished { &mut list.unfinished } else { &mut list.ready }.push(field.into());
                list.tethered.extend(cell.tether.clone().map(|key| (field.into(), key)));
            }
            list
        };
        self.0.iter().map(|(name, row)| (name.clone(), (row.tag, list(row)))).collect()
    }

    pub fn tag(&mut self, name: &Name, tag: u64) -> Verdict {
        self.0.entry(name.clone()).or_default().tag = tag;
        require(!self.is_tethered_to(name))
    }

    pub fn put(&mut self, name: &Name, field: &'static str, piece: u64) -> Verdict {
        self.store(name, field, Cell { pieces: vec![piece], ..Cell::default() })
    }

    pub fn append(&mut self, name: &Name, field: &'static str, piece: u64, finishes: bool) -> Verdict {
        let known = self.cell(name, field);
        require(known.is_none_or(|cell| cell.is_unfinished))?;
        let pieces = known.into_iter().flat_map(|cell| cell.pieces.iter().copied()).chain([piece]).collect();
        self.store(name, field, Cell { pieces, is_unfinished: !finishes, tether: None })
    }

    /// What a link to it would get.
    pub fn copy(&mut self, source: &Name, field: &str, is_tethered: bool) -> Result<Cell, ErrorKind> {
        let row = self.0.get_mut(source).ok_or(NotFound)?;
        row.was_tethered |= is_tethered;
        let cell = row.cells.get(field).filter(|cell| !cell.is_unfinished).ok_or(NotFound)?;
        Ok(Cell { tether: is_tethered.then(|| source.1.clone()), ..cell.clone() })
    }

    pub fn store(&mut self, name: &Name, field: &'static str, cell: Cell) -> Verdict {
        require(self.cell(name, field).is_none_or(|known| known.tether.is_some() == cell.tether.is_some()))?;
        let row = self.0.entry(name.clone()).or_default();
        row.cells.insert(field, cell);
        row.was_tethered = false;
        Ok(())
    }

    /// With no `fields`, the whole row.
    pub fn clear(&mut self, name: &Name, fields: Option<&[&str]>) -> Verdict {
        match (fields, self.0.get_mut(name)) {
            (Some(fields), Some(row)) => row.cells.retain(|field, _| !fields.contains(field)),
            _ => _ = self.0.remove(name),
        }
        require(!self.is_tethered_to(name))
    }

    pub fn clear_untethered(&mut self, stale: &[String]) {
        let before = self.clone();
        let is_due = |name: &Name, row: &Row| row.was_tethered || name.0 == PUBLIC_PARTITION && stale.contains(&name.1);
        self.0.retain(|name, row| !is_due(name, row) || before.is_tethered_to(name));
    }

    fn cell(&self, name: &Name, field: &str) -> Option<&Cell> {
        self.0.get(name)?.cells.get(field)
    }

    fn is_tethered_to(&self, (partition, key): &Name) -> bool {
        let mut cells = self.0.values().flat_map(|row| row.cells.values());
        *partition == PUBLIC_PARTITION && cells.any(|cell| cell.tether.as_ref() == Some(key))
    }
}
