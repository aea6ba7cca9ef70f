//! Headrace's own traces.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use headrace_protocol::limits::{check_batch, check_name};
use headrace_protocol::{Result, ensure, error};
use headrace_trace::{MARKER, Operation, Record, VERSION};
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
        version == VERSION,
        InvalidInput,
        "the trace has format version {version}, and this release of Headrace reads version {VERSION}"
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
    for column in &record.columns {
        let (field, count) = (&column.field, column.bytes.len());
        check_name("field", field)?;
        ensure!(count == rows, InvalidInput, "field {field:?} has {count} sizes for {rows} rows");
    }
    if record.operation == Operation::Put {
        ensure!(is_distinct(&record.ids) && is_distinct(&record.keys), InvalidInput, "the put repeats a row");
        let fields = record.columns.iter().map(|column| &column.field);
        ensure!(is_distinct(fields), InvalidInput, "the put repeats a field");
    }
    Ok(())
}

fn is_distinct<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.into_iter().all(|item| seen.insert(item))
}
