//! Rows in the journal, as a flat list of numbers. `docs/formats/data-folder.md` gives their order.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use headrace_protocol::limits::{FIELDS_PER_PARTITION_MAX, RANK_MAX};
use headrace_protocol::messages::journal::RowEntries;
use headrace_protocol::{Format, Result, RowId, Slice, tag};
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::changes::Part;
use super::feed::Feed;
use super::row::Row;
use crate::cell::{Cell, Form, Shape};
use crate::sets::malformed;

const HAS_ORIGIN: u64 = 1;
const HAS_LABELS: u64 = 2;
const HAS_POSITION: u64 = 4;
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
    pub fn add(&mut self, id: RowId, row: &Row, parts: &[(RowId, Part)], feed: Option<&Feed>) {
        let (first, position) = (parts[0].1, feed.and_then(|feed| feed.position_of(id)));
        let flags = [
            (HAS_ORIGIN, first == Part::Whole),
            (HAS_LABELS, first <= Part::Labels),
            (HAS_POSITION, position.is_some()),
        ];
        let RowEntries { numbers, texts, .. } = &mut self.entries;
        numbers.extend([
            id ^ std::mem::replace(&mut self.last.id, id),
            flags.iter().filter(|it| it.1).map(|it| it.0).sum(),
        ]);
        let mut push_text = |numbers: &mut Vec<u64>, text: Option<&[u8]>| {
            numbers.push(text.map_or(0, |text| text.len() as u64 + 1));
            texts.extend_from_slice(text.unwrap_or_default());
        };
        if first == Part::Whole {
            let created_ms = row.created_ms ^ std::mem::replace(&mut self.last.created_ms, row.created_ms);
            numbers.extend([created_ms, row.put_position.into(), row.put_size.into()]);
            push_text(numbers, row.key.as_deref().map(str::as_bytes));
        }
        if first <= Part::Labels {
            push_text(numbers, Some(row.tag()).filter(|&it| it != tag::EMPTY));
            push_text(numbers, row.group.as_deref());
        }
        numbers.extend(position);
        let cells: SmallVec<[&Cell; 16]> = match first {
            Part::Whole => row.cells().iter().collect(),
            _ => parts
                .iter()
                .filter_map(|(_, it)| if let Part::Cell(field) = it { row.cell(*field) } else { None })
                .collect(),
        };
        numbers.push(cells.len() as u64);
        cells.into_iter().for_each(|cell| self.add_cell(cell));
    }

    pub fn finish(self) -> Option<RowEntries> {
        let formats = self.formats.iter().map(|format| (**format).clone()).collect();
        (!self.entries.numbers.is_empty()).then_some(RowEntries { formats, ..self.entries })
    }

    fn add_cell(&mut self, &Cell { field, unit, slice, ref form }: &Cell) {
        // A few formats are usual, and are then found without hashing.
        let known = self.formats.iter().take(16).position(|format| Arc::ptr_eq(format, &form.format));
        let format = known.unwrap_or_else(|| self.formats.insert_full(Arc::clone(&form.format)).0);
        let numbers = &mut self.entries.numbers;
        numbers.extend([field.into(), format as u64, form.shape.len() as u64]);
        numbers.extend_from_slice(&form.shape);
        numbers.push(slice.length);
        if slice.length > 0 {
            let allocation = slice.allocation ^ std::mem::replace(&mut self.last.allocation, slice.allocation);
            let offset = slice.offset ^ std::mem::replace(&mut self.last.end, slice.range().end);
            numbers.extend([unit.into(), allocation, offset]);
        }
    }
}

/// Lets equal formats and forms share their memory, from one entry to the next.
#[derive(Default)]
pub struct Unpacker {
    formats: HashSet<Arc<Format>>,
    /// The last one of each field, of whichever partition.
    forms: Vec<Option<Arc<Form>>>,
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
}

impl Unpacker {
    /// Parts of rows that are not there are passed over: a compaction has yet to restate those rows.
    pub fn unpack(
        &mut self,
        entries: RowEntries,
        rows: &mut BTreeMap<RowId, Box<Row>>,
        mut feed: Option<&mut Feed>,
    ) -> Result<()> {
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
            self.unpack_row(&mut input, rows, feed.as_deref_mut()).ok_or_else(|| malformed("a row"))?;
        }
        Ok(())
    }

    fn unpack_row(
        &mut self,
        input: &mut Input<'_>,
        rows: &mut BTreeMap<RowId, Box<Row>>,
        feed: Option<&mut Feed>,
    ) -> Option<()> {
        input.last.id ^= input.number()?;
        let (id, flags, mut absent) = (input.last.id, input.number()?, Row::default());
        let row = if flags & HAS_ORIGIN != 0 {
            input.last.created_ms ^= input.number()?;
            let (position, size, key) = (input.small()?, input.small()?, input.text()?.map(str::from_utf8));
            let (key, row) = (key.transpose().ok().filter(|_| position < size)?, &mut **rows.entry(id).or_default());
            *row = Row::new(key, input.last.created_ms, position, size);
            row
        } else {
            rows.get_mut(&id).map_or(&mut absent, |row| row)
        };
        if flags & HAS_LABELS != 0 {
            match input.text()? {
                Some(encoded) => row.set_tag(tag::for_each_entry(encoded, |_, _| {}).ok().map(|()| encoded.into())?),
                None if row.tag() != tag::EMPTY => row.set_tag(tag::EMPTY.into()),
                None => {}
            }
            row.group = input.text()?.map(Arc::from);
        }
        if flags & HAS_POSITION != 0 {
            feed?.replay_write(id, input.number()?);
        }
        let cells = (0..input.number()?).map(|_| self.unpack_cell(input)).collect::<Option<SmallVec<[_; 16]>>>()?;
        cells.is_sorted_by(|a, b| a.field < b.field).then(|| row.store(cells.into_iter(), |_| {}))
    }

    fn unpack_cell(&mut self, input: &mut Input<'_>) -> Option<Cell> {
        let field = input.small().filter(|&field| (field as usize) < FIELDS_PER_PARTITION_MAX)?;
        let (format, rank) = (input.number()?, input.number().filter(|&rank| rank <= RANK_MAX as u64)?);
        let shape = (0..rank).map(|_| input.number()).collect::<Option<Shape>>()?;
        let (mut unit, mut slice) = (0, Slice { allocation: 0, offset: 0, length: input.number()? });
        if slice.length > 0 {
            unit = input.small().filter(|&unit| unit != 0)?;
            input.last.allocation ^= input.number()?;
            (slice.allocation, slice.offset) = (input.last.allocation, input.last.end ^ input.number()?);
            input.last.end = Some(slice.range().end).filter(|&end| end <= OFFSET_MAX && slice.allocation < u64::MAX)?;
        }
        let format = input.formats.get(format as usize)?;
        if self.forms.len() <= field as usize {
            self.forms.resize(field as usize + 1, None);
        }
        let last = &mut self.forms[field as usize];
        last.take_if(|form| !Arc::ptr_eq(&form.format, format) || form.shape != shape);
        let form = last.get_or_insert_with(|| Arc::new(Form { format: Arc::clone(format), shape }));
        Some(Cell { field, unit, slice, form: Arc::clone(form) })
    }
}
