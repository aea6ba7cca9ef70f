//! Rows in the journal, as a flat list of numbers. `docs/formats/data-folder.md` gives their order.

use std::collections::HashSet;
use std::sync::Arc;

use headrace_protocol::limits::{FIELDS_PER_PARTITION_MAX, RANK_MAX};
use headrace_protocol::messages::journal::RowEntries;
use headrace_protocol::{Format, Result, RowId, Slice, tag};
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::changes::Part;
use super::feed::Feed;
use super::record::{Labels, Origin};
use super::row::Row;
use super::table::Table;
use crate::cell::{Cell, Draft, FieldIndex, Form, Place, Pool, Shape};
use crate::sets::malformed;

const HAS_ORIGIN: u64 = 1;
const HAS_LABELS: u64 = 2;
const HAS_POSITION: u64 = 4;
const WAS_TETHERED: u64 = 8;
/// Some of its cells are not plain, so all are written in the long way.
const HAS_LONG_CELLS: u64 = 16;

const IS_REMOVED: u64 = 1;
const IS_UNFINISHED: u64 = 2;
const IS_COPY: u64 = 4;
/// More than any store holds, and little enough that sums cannot overflow.
const OFFSET_MAX: u64 = 1 << 60;

/// The numbers that the next are written relative to, so that they are mostly one byte long.
#[derive(Default)]
struct Last {
    id: RowId,
    created_ms: u64,
    allocation: u64,
    end: u64,
}

#[derive(Default)]
pub struct Packer {
    entries: RowEntries,
    formats: IndexSet<Arc<Format>>,
    last: Last,
}

impl Packer {
    /// About how long it will be.
    pub fn bytes(&self) -> usize {
        self.entries.texts.len() + 2 * self.entries.numbers.len()
    }

    /// `parts` must be sorted.
    pub fn add(&mut self, id: RowId, row: &Row, parts: &[(RowId, Part)], table: &Table, feed: Option<&Feed>) {
        let (first, position) = (parts[0].1, feed.and_then(|feed| feed.position_of(id)));
        // Each with its field, and how many of its pieces are known.
        let mut cells: SmallVec<[(FieldIndex, u32, Option<&Cell>); 16]> =
            match first {
                Part::Whole => row.cells().iter().map(|cell| (cell.field(), 0, Some(cell))).collect(),
                _ => parts
                    .iter()
                    .filter_map(|&(_, it)| {
                        if let Part::Cell(field, kept) = it { Some((field, kept, row.cell(field))) } else { None }
                    })
                    .collect(),
            };
        cells.dedup_by_key(|(field, ..)| *field);
        let is_long = cells.iter().any(|&(_, kept, cell)| kept > 0 || !cell.is_some_and(Cell::is_plain));
        let flags = flags([
            (HAS_ORIGIN, first == Part::Whole),
            (HAS_LABELS, first <= Part::Labels),
            (HAS_POSITION, position.is_some()),
            (WAS_TETHERED, table.once_tethered.contains(id)),
            (HAS_LONG_CELLS, is_long),
        ]);
        self.entries.numbers.extend([id ^ std::mem::replace(&mut self.last.id, id), flags]);
        if first == Part::Whole {
            let created_ms = row.created_ms() ^ std::mem::replace(&mut self.last.created_ms, row.created_ms());
            let (position, size) = row.place_in_put();
            self.entries.numbers.extend([created_ms, position.into(), size.into()]);
            self.add_text(row.key_bytes());
        }
        if first <= Part::Labels {
            self.add_text(Some(row.tag()).filter(|&it| it != tag::EMPTY));
            self.add_text(row.group());
        }
        self.entries.numbers.extend(position.into_iter().chain([cells.len() as u64]));
        for (field, kept, cell) in cells {
            self.entries.numbers.push(field.into());
            match cell {
                None => self.entries.numbers.push(IS_REMOVED),
                Some(cell) if is_long => self.add_long_cell(cell, kept as usize),
                Some(cell) => {
                    self.add_form(cell.form());
                    self.add_piece(cell.pieces().next());
                }
            }
        }
    }

    pub fn finish(self) -> Option<RowEntries> {
        let formats = self.formats.iter().map(|format| (**format).clone()).collect();
        (!self.entries.numbers.is_empty()).then_some(RowEntries { formats, ..self.entries })
    }

    fn add_text(&mut self, text: Option<&[u8]>) {
        self.entries.numbers.push(text.map_or(0, |text| text.len() as u64 + 1));
        self.entries.texts.extend_from_slice(text.unwrap_or_default());
    }

    fn add_long_cell(&mut self, cell: &Cell, kept: usize) {
        self.entries.numbers.push(flags([(IS_UNFINISHED, cell.is_unfinished()), (IS_COPY, cell.is_copy())]));
        self.add_form(cell.form());
        self.add_text(cell.tether().map(|key| key.as_bytes()));
        self.entries.numbers.push(kept as u64);
        cell.pieces_from(kept).for_each(|place| self.add_piece(Some(place)));
        self.add_piece(None);
    }

    fn add_form(&mut self, form: &Form) {
        // A few formats are usual, and are then found without hashing.
        let known = self.formats.iter().take(16).position(|format| Arc::ptr_eq(format, &form.format));
        let format = known.unwrap_or_else(|| self.formats.insert_full(Arc::clone(&form.format)).0);
        self.entries.numbers.extend([format as u64, form.shape.len() as u64]);
        self.entries.numbers.extend_from_slice(&form.shape);
    }

    fn add_piece(&mut self, place: Option<Place>) {
        let Some((unit, slice)) = place else { return self.entries.numbers.push(0) };
        let allocation = slice.allocation ^ std::mem::replace(&mut self.last.allocation, slice.allocation);
        let offset = slice.offset ^ std::mem::replace(&mut self.last.end, slice.range().end);
        self.entries.numbers.extend([slice.length, unit.into(), allocation, offset]);
    }
}

fn flags<const COUNT: usize>(all: [(u64, bool); COUNT]) -> u64 {
    all.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).sum()
}

/// Lets equal formats share their memory, from one entry to the next.
#[derive(Default)]
pub struct Unpacker {
    formats: HashSet<Arc<Format>>,
}

struct Input<'a> {
    numbers: std::slice::Iter<'a, u64>,
    texts: &'a [u8],
    formats: Vec<Arc<Format>>,
    last: Last,
}

impl<'a> Input<'a> {
    fn number(&mut self) -> Option<u64> {
        self.numbers.next().copied()
    }

    fn small(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    fn text(&mut self) -> Option<Option<&'a [u8]>> {
        match self.number()?.checked_sub(1) {
            Some(length) => self.texts.split_off(..length as usize).map(Some),
            None => Some(None),
        }
    }

    fn piece(&mut self) -> Option<Option<Place>> {
        let length @ 1.. = self.number()? else { return Some(None) };
        let unit = self.small().filter(|&unit| unit != 0)?;
        self.last.allocation ^= self.number()?;
        let slice = Slice { allocation: self.last.allocation, offset: self.last.end ^ self.number()?, length };
        self.last.end = Some(slice.range().end).filter(|&end| end <= OFFSET_MAX && slice.allocation < u64::MAX)?;
        Some(Some((unit, slice)))
    }

    fn row(&mut self, table: &mut Table, feed: Option<&mut Feed>) -> Option<()> {
        self.last.id ^= self.number()?;
        let (id, flags) = (self.last.id, self.number()?);
        let Table { rows, once_tethered, pool, .. } = table;
        _ = if flags & WAS_TETHERED != 0 { once_tethered.insert(id) } else { once_tethered.remove(id) };
        let start = if flags & HAS_ORIGIN != 0 { Some(self.key_and_origin()?) } else { None };
        let labels = if flags & HAS_LABELS != 0 { Some(self.labels()?) } else { None };
        if flags & HAS_POSITION != 0 {
            feed?.replay_write(id, self.number()?);
        }
        let is_long = flags & HAS_LONG_CELLS != 0;
        if let Some((key, origin)) = start {
            let mut row = Row::new(key, origin, labels.unwrap_or(Labels::NONE));
            return self.cells(Some(&mut row), is_long, pool).map(|()| rows.insert(id, row));
        }
        let mut row = rows.get_mut(&id);
        row.iter_mut().zip(labels).for_each(|(row, labels)| row.set_labels(labels));
        self.cells(row, is_long, pool)
    }

    fn key_and_origin(&mut self) -> Option<(Option<&'a str>, Origin)> {
        self.last.created_ms ^= self.number()?;
        let origin = Origin { created_ms: self.last.created_ms, position: self.small()?, put_size: self.small()? };
        let key = self.text()?.map(str::from_utf8).transpose().ok()?;
        (origin.position < origin.put_size).then_some((key, origin))
    }

    fn labels(&mut self) -> Option<Labels<'a>> {
        let tag = self.text()?.unwrap_or(tag::EMPTY);
        if tag != tag::EMPTY {
            tag::for_each_entry(tag, |_, _| {}).ok()?;
        }
        Some(Labels { tag, group: self.text()? })
    }

    /// `row` is `None` if it is not there.
    fn cells(&mut self, mut row: Option<&mut Row>, is_long: bool, pool: &mut Pool) -> Option<()> {
        let mut cells = SmallVec::<[_; 16]>::new();
        for _ in 0..self.number()? {
            let field = self.small().filter(|&field| (field as usize) < FIELDS_PER_PARTITION_MAX)?;
            if !is_long {
                let mut draft = Draft::new(field, self.form()?);
                self.piece()?.into_iter().for_each(|place| draft.push(place));
                cells.push(pool.admit(draft));
                continue;
            }
            let known = row.as_mut().and_then(|row| row.take_cell(field)).map(|cell| pool.redraft(cell));
            match self.number()? {
                IS_REMOVED => {}
                marks => match self.long_cell(field, marks, known)? {
                    None if row.is_some() => return None,
                    draft => cells.extend(draft.map(|draft| pool.admit(draft))),
                },
            }
        }
        let fits = |cell: &Cell| {
            let Form { format, shape } = cell.form();
            (!format.has_shape() || format.bytes_of(shape) == Some(cell.length()))
                && (!cell.is_unfinished() || format.is_sequence(shape))
        };
        let is_sound = cells.is_sorted_by(|a, b| a.field() < b.field()) && cells.iter().all(fits);
        if let Some(row) = row.filter(|_| is_sound) {
            row.store(cells.into_iter(), |replaced| pool.release(replaced));
        }
        is_sound.then_some(())
    }

    /// `Some(None)` if it goes on from pieces that the `known` cell does not have.
    fn long_cell(&mut self, field: FieldIndex, marks: u64, known: Option<Draft>) -> Option<Option<Draft>> {
        let (form, tether) = (self.form()?, self.text()?.map(str::from_utf8).transpose().ok()?);
        let mut cell = match self.number()? as usize {
            0 => Some(Draft::new(field, form)),
            kept => known.filter(|cell| cell.piece_count() >= kept).map(|mut cell| {
                cell.truncate(kept);
                cell.set_form(form);
                cell
            }),
        };
        while let Some(place) = self.piece()? {
            cell.iter_mut().for_each(|cell| cell.push(place));
        }
        if let Some(cell) = &mut cell {
            cell.set_tether(tether.map(Arc::from));
            cell.set_unfinished(marks & IS_UNFINISHED != 0);
            (marks & IS_COPY != 0).then(|| cell.note_copy());
        }
        Some(cell)
    }

    fn form(&mut self) -> Option<Form> {
        let (format, rank) = (self.number()?, self.number().filter(|&rank| rank <= RANK_MAX as u64)?);
        let (shape, rest) = self.numbers.as_slice().split_at_checked(rank as usize)?;
        self.numbers = rest.iter();
        Some(Form { format: Arc::clone(self.formats.get(format as usize)?), shape: Shape::from_slice(shape) })
    }
}

impl Unpacker {
    /// Parts of rows that are not there are passed over: a compaction has yet to restate those rows.
    pub fn unpack(&mut self, entries: RowEntries, table: &mut Table, mut feed: Option<&mut Feed>) -> Result<()> {
        let formats = entries.formats.into_iter().map(|format| {
            self.formats.get(&format).cloned().unwrap_or_else(|| {
                let format = Arc::new(format);
                self.formats.insert(Arc::clone(&format));
                format
            })
        });
        let (numbers, formats) = (entries.numbers.iter(), formats.collect());
        let mut input = Input { numbers, texts: &entries.texts, formats, last: Last::default() };
        while input.numbers.len() > 0 {
            input.row(table, feed.as_deref_mut()).ok_or_else(|| malformed("a row"))?;
        }
        Ok(())
    }
}
