//! Headrace's own traces.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::{Result, ensure, error};
use headrace_trace::{Column, MARKER, Operation, Record, VERSION};
use serde_json::Value;

use super::lines::{Body, at_line, json_cause};

#[derive(Debug, Default, PartialEq)]
pub struct Recording {
    pub records: Vec<Record>,
    /// How many records break off, because their process was killed or its disk was full.
    pub torn: u64,
}

impl Recording {
    pub(super) fn extend(&mut self, other: Self) {
        self.records.extend(other.records);
        self.torn += other.torn;
    }

    /// How many records the gaps in the workers' numbers call for.
    pub fn missing(&self) -> u64 {
        let mut workers = HashMap::new();
        for Record { worker, number, .. } in &self.records {
            let (first, last, count) = workers.entry(worker).or_insert((*number, *number, 0));
            (*first, *last, *count) = (*number.min(first), *number.max(last), *count + 1);
        }
        let gaps = workers.values().map(|&(first, last, count)| (last - first).saturating_sub(count - 1));
        gaps.fold(0, u64::saturating_add)
    }
}

pub(super) fn parse(body: Body<'_>) -> Result<Recording> {
    let mut recording = Recording::default();
    for (number, line) in body.json_lines() {
        // The record that follows a torn one is on the same line.
        let mut start = 0;
        for end in line.match_indices(MARKER).map(|(at, _)| at).filter(|&at| at > 0).chain([line.len()]) {
            match parse_record(&line[start..end]).map_err(|cause| at_line(number, cause))? {
                Some(record) => recording.records.push(record),
                None => recording.torn += 1,
            }
            start = end;
        }
    }
    Ok(recording)
}

/// `None` if it is torn.
fn parse_record(text: &str) -> Result<Option<Record>> {
    match serde_json::from_str::<Record>(text) {
        Ok(record) => check(&record).map(|()| Some(record)),
        Err(cause) if cause.is_eof() => Ok(None),
        Err(cause) => {
            let version = serde_json::from_str::<Value>(text).ok().and_then(|it| it["headrace_trace"].as_u64());
            version.into_iter().try_for_each(check_version)?;
            Err(error!(InvalidInput, "the record is damaged: {}", json_cause(&cause)))
        }
    }
}

fn check_version(version: u64) -> Result<()> {
    ensure!(
        (1..=VERSION).contains(&version),
        InvalidInput,
        "the trace has format version {version}, and this release of Headrace reads versions 1 to {VERSION}"
    );
    Ok(())
}

fn check(record: &Record) -> Result<()> {
    check_version(record.version)?;
    // A call that failed may have been malformed, and its rows are not used.
    if record.error.is_some() {
        return Ok(());
    }
    let rows = record.row_count();
    check_batch(rows, record.columns.len())?;
    for (what, count) in [("ids", record.ids.len()), ("keys", record.keys.len())] {
        ensure!(count == 0 || count == rows, InvalidInput, "the record has {count} {what} for {rows} rows");
    }
    record.columns.iter().try_for_each(|column| check_column(column, rows))?;
    if record.operation.writes_cells() {
        ensure!(is_distinct(&record.ids) && is_distinct(&record.keys), InvalidInput, "the put repeats a row");
        let fields = record.columns.iter().map(|column| &column.field);
        ensure!(is_distinct(fields.chain(&record.fields)), InvalidInput, "the put repeats a field");
    }
    match record.operation {
        Operation::Append => ensure!(!record.columns.is_empty(), InvalidInput, "the append has no column"),
        Operation::Link => check_link(record, rows)?,
        _ => {}
    }
    Ok(())
}

fn check_column(Column { field, bytes, starts, repeats }: &Column, rows: usize) -> Result<()> {
    check_name("field", field)?;
    ensure!(bytes.len() == rows, InvalidInput, "field {field:?} has {} sizes for {rows} rows", bytes.len());
    let count = starts.len();
    ensure!(count == 0 || count == rows, InvalidInput, "field {field:?} has {count} starts for {rows} rows");
    let is_repeat = |row| repeats.binary_search_by_key(&row, |&(position, _)| position).is_ok();
    let is_sound = |&(position, first): &(usize, usize)| {
        first < position && position < rows && bytes[first] == bytes[position] && !is_repeat(first)
    };
    let are_sound = repeats.is_sorted_by(|a, b| a.0 < b.0) && repeats.iter().all(is_sound);
    ensure!(are_sound, InvalidInput, "the repeats of field {field:?} do not match its rows");
    Ok(())
}

fn check_link(Record { source, fields, .. }: &Record, rows: usize) -> Result<()> {
    let count = source.as_ref().map_or(0, |source| source.keys.len());
    ensure!(count == 1 || count == rows, InvalidInput, "the link has {count} source keys for {rows} rows");
    ensure!(!fields.is_empty(), InvalidInput, "the link has no field");
    check_batch(rows, fields.len())?;
    fields.iter().try_for_each(|field| check_name("field", field))
}

fn is_distinct<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.into_iter().all(|item| seen.insert(item))
}
