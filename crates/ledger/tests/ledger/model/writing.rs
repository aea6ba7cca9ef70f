//! The steps that put, append and link, and what each has to be answered.

use std::collections::BTreeSet;

use headrace_protocol::messages::{PUBLIC_PARTITION, Publish};
use headrace_protocol::{Error, ErrorKind, RowId, Ticket};

use super::space::distinct_bytes;
use super::state::{Byte, Cell, Row};
use super::{FIELDS, GROUP_SIZE, KEYS, PARTITIONS, ROWS_MAX, TASKS, TIDY, World};
use crate::support::{Entry, Name, Source, Write};

/// It holds no leases.
pub const PRODUCER: u64 = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Final(ErrorKind),
    /// It may ask for its turn.
    OverLimit,
}

/// A write as it is sent.
pub struct Attempt {
    pub write: Write,
    pub publish: Publish,
    pub connection: u64,
    /// `None` for a row to create.
    pub targets: Vec<Option<RowId>>,
    /// What its lease says to it.
    pub allowed: Result<(), ErrorKind>,
}

impl From<ErrorKind> for Refusal {
    fn from(kind: ErrorKind) -> Self {
        Self::Final(kind)
    }
}

pub fn require(holds: bool, refusal: ErrorKind) -> Result<(), ErrorKind> {
    holds.then_some(()).ok_or(refusal)
}

impl World {
    pub fn write(&mut self, partition: Name) {
        let write = self.random_write(partition);
        self.write_by_key(write, None);
    }

    pub fn write_by_key(&mut self, write: Write, admission: Option<Ticket>) {
        let (partition, fields, targets) = (write.partition, write.fields.clone(), self.targets_of(&write));
        let publish = Publish { admission: admission.map(|ticket| ticket.request), ..write.publish() };
        let (connection, adds_rows) = (admission.map_or(PRODUCER, |it| it.connection), targets.contains(&None));
        let Some(ids) = self.attempt(Attempt { write, publish, connection, targets, allowed: Ok(()) }) else { return };
        let holds_first = |task: &Name| !adds_rows && self.is_held(self.row(ids[0]).unwrap(), task);
        if let [task] = Vec::from_iter(TASKS.into_iter().filter(holds_first))[..] {
            self.note_writer(partition, task, &fields);
        }
    }

    /// Returns the rows if it has succeeded. The writer may have died before its publish arrives.
    pub fn attempt(&mut self, attempt: Attempt) -> Option<Vec<RowId>> {
        let (publish, is_late) = (self.bench.place(attempt.publish.clone()), self.dice.percent(5));
        let expected = self.foresee(&attempt, is_late && !publish.stripes.is_empty());
        let carried = self.occupy(&publish.columns, &publish.stripes);
        if is_late {
            self.bench.abandon(&publish.stripes[publish.stripes.len().saturating_sub(1)..]);
        }
        let outcome = self.bench.hold(attempt.connection, publish.clone()).1.map(drop);
        let refusal = |it: Error| if it == Error::over_limit() { Refusal::OverLimit } else { it.kind().into() };
        assert_eq!(outcome.clone().map_err(refusal), expected, "{outcome:?} for {:?}", attempt.write);
        self.bench.abandon(&publish.stripes);
        expected.ok().map(|()| self.apply(attempt, carried))
    }

    pub fn note_writer(&mut self, partition: Name, task: Name, fields: &[Name]) {
        for &field in fields {
            self.store.writers.insert((partition, field, task), self.inputs[&(partition, task)].clone());
        }
    }

    pub fn random_write(&mut self, partition: Name) -> Write {
        let has_keys = self.dice.percent(90);
        let mut keys: Vec<_> = self.dice.some(&KEYS, 1, 4).iter().map(u64::to_string).collect();
        let mut fields = self.dice.some(&FIELDS, 0, 3);
        let growing =
            self.rows_of(partition).flat_map(|row| row.cells.iter().map(move |(&field, cell)| (row, field, cell)));
        let growing: Vec<_> =
            growing.filter(|it| it.2.is_unfinished).filter_map(|it| Some((it.0.key.clone()?, it.1))).collect();
        // Random keys would seldom all be ones that can grow.
        let goes_on = !growing.is_empty() && self.dice.percent(25);
        if goes_on {
            let (_, field) = self.dice.pick(&growing);
            let alike: Vec<_> = growing.into_iter().filter(|it| it.1 == field).map(|it| it.0).collect();
            (keys, fields) = (self.dice.some(&alike, 1, alike.len() as u64), vec![field]);
        }
        let entries = keys.into_iter().map(|key| self.random_entry(partition, has_keys.then_some(key))).collect();
        let write = Write::put(partition, entries, fields).with_random_repeats(&mut self.dice);
        if goes_on { write.into_random_append(&mut self.dice) } else { self.vary(write) }
    }

    /// Makes an append or a link of some puts.
    pub fn vary(&mut self, mut write: Write) -> Write {
        match self.dice.below(10) {
            0 | 1 => write.into_random_append(&mut self.dice),
            2..5 => {
                let partition = self.dice.pick(&PARTITIONS);
                write.fields.truncate(2);
                let is_any = self.dice.percent(15);
                let fit = self.rows_of(partition).filter(|row| is_any || self.has_fields(row, &write.fields));
                let mut keys: Vec<_> = fit.filter_map(|row| row.key.clone()).collect();
                keys.extend(is_any.then(|| "0".into()));
                if keys.is_empty() { write } else { write.into_random_link(&mut self.dice, partition, &keys) }
            }
            _ => write,
        }
    }

    pub fn targets_of(&self, write: &Write) -> Vec<Option<RowId>> {
        write.entries.iter().map(|entry| Some(self.find(write.partition, entry.key.as_ref()?)?.id)).collect()
    }

    /// By field, a link's cell for each of its keys.
    pub fn linked_cells(&self, write: &Write) -> Result<Vec<Vec<Cell>>, ErrorKind> {
        let Some(Source { partition, keys, is_tethered }) = &write.source else { return Ok(Vec::new()) };
        let rows: Vec<_> =
            keys.iter().map(|key| self.find(partition, key)).collect::<Option<_>>().ok_or(ErrorKind::NotFound)?;
        let copy = |row: &Row, field| {
            let cell = row.cells.get(field).filter(|cell| !cell.is_unfinished).ok_or(ErrorKind::NotFound)?;
            require(!self.is_lost(cell), ErrorKind::Unavailable)?;
            Ok(Cell { tether: row.key.clone().filter(|_| *is_tethered), ..cell.clone() })
        };
        write.fields.iter().map(|field| rows.iter().map(|row| copy(row, field)).collect()).collect()
    }

    /// Those that its partition would gain, if nothing were replaced.
    pub fn new_bytes(&self, write: &Write) -> Result<u64, ErrorKind> {
        let linked: BTreeSet<_> = self.linked_cells(write)?.into_iter().flatten().flat_map(|cell| cell.bytes).collect();
        let firsts = (0..).zip(&write.entries).filter(|(position, _)| write.repeats.iter().all(|it| it.0 != *position));
        Ok(match write.source {
            Some(_) => linked.difference(&distinct_bytes(self.rows_of(write.partition))).count() as u64,
            None => firsts.map(|(_, entry)| entry.length * write.fields.len() as u64).sum(),
        })
    }

    fn foresee(
        &self,
        Attempt { write, publish, targets, allowed, .. }: &Attempt,
        is_late: bool,
    ) -> Result<(), Refusal> {
        use ErrorKind::*;
        let Write { partition, fields, source, appends, .. } = write;
        let is_tethering = source.as_ref().is_some_and(|source| source.is_tethered);
        let is_from_public = source.as_ref().is_some_and(|source| source.partition == PUBLIC_PARTITION);
        require(!fields.is_empty() || (!appends && source.is_none()), InvalidInput)?;
        require(!appends || !publish.rows.is_empty(), InvalidInput)?;
        require(!is_tethering || (is_from_public && *partition != PUBLIC_PARTITION), InvalidInput)?;
        allowed.and(require(!is_late, Unavailable))?;
        let bytes = self.new_bytes(write)?;

        let rows: Vec<_> = targets.iter().flatten().map(|&id| self.row(id)).collect::<Option<_>>().ok_or(NotFound)?;
        let new_rows = targets.len() - rows.len();
        require(new_rows == 0 || !self.store.sealed.contains(partition), InvalidInput)?;
        let cells = || fields.iter().flat_map(|field| rows.iter().filter_map(move |row| row.cells.get(field)));
        require(cells().all(|cell| cell.tether.is_some() == is_tethering), InvalidInput)?;
        for cell in cells().filter(|_| *appends) {
            require(cell.is_unfinished && cell.dtype == write.dtype, InvalidInput)?;
            require(!self.is_lost(cell), Unavailable)?;
        }
        require(!rows.iter().any(|row| self.is_tethered(row)), InvalidInput)?;
        require(new_rows == 0 || self.store.rows.len() + new_rows <= ROWS_MAX, StoreFull)?;
        self.foresee_limit(partition, [new_rows as u64, bytes], publish.admission.is_some())
    }

    fn apply(&mut self, Attempt { write, targets, .. }: Attempt, carried: Vec<Vec<Vec<Byte>>>) -> Vec<RowId> {
        let mut columns = self.linked_cells(&write).unwrap();
        for mut column in carried {
            write.repeats.iter().for_each(|&(position, first)| column[position] = column[first].clone());
            let (dtype, is_unfinished) = (write.dtype, write.appends && !write.finishes);
            columns.push(column.into_iter().map(|bytes| Cell { bytes, dtype, is_unfinished, tether: None }).collect());
        }
        let tethers: Vec<_> = columns.iter().flatten().filter_map(|cell| cell.tether.clone()).collect();
        for row in self.store.rows.iter_mut().filter(|row| row.partition == PUBLIC_PARTITION) {
            row.was_tethered |= row.key.as_ref().is_some_and(|key| tethers.contains(key));
        }
        let rows = write.entries.iter().zip(targets).enumerate().map(|(position, (entry, target))| {
            let row = self.label(write.partition, entry.clone(), target);
            for (&field, cells) in write.fields.iter().zip(&columns) {
                let start = row.cells.remove(field).filter(|_| write.appends).unwrap_or_default();
                let end = cells[position % cells.len()].clone();
                row.cells.insert(field, Cell { bytes: [start.bytes, end.bytes].concat(), ..end });
                row.was_tethered = false;
            }
            row.id
        });
        rows.collect()
    }

    fn random_entry(&mut self, partition: Name, key: Option<String>) -> Entry {
        let names = self.dice.some(&["version", "score"], 0, 2).into_iter().chain(["tokens"]);
        let tag = names.map(|name| (name.into(), self.dice.below(4) as i64)).collect();
        let tidy_label = key.as_ref().map(|key| key.parse::<u64>().unwrap() / GROUP_SIZE);
        let label = if partition == TIDY { tidy_label } else { Some(self.dice.below(3)) };
        let group = label.filter(|_| self.dice.percent(85)).map(|label| label as i64);
        Entry { key, tag, group, length: self.dice.below(4) }
    }

    /// Creates the row if need be.
    fn label(&mut self, partition: Name, Entry { key, tag, group, .. }: Entry, found: Option<RowId>) -> &mut Row {
        let id = found.unwrap_or(self.next_row);
        if found.is_none() {
            self.store.rows.push(Row { id, partition, key, created_ms: self.bench.now_ms, ..Row::default() });
            self.next_row += 1;
        }
        let row = self.store.rows.iter_mut().find(|row| row.id == id).unwrap();
        row.tag.extend(tag);
        row.group = group.or(row.group);
        row
    }
}
