//! The CSV traces of Azure and BurstGPT.

use csv::{ReaderBuilder, StringRecord};
use headrace_protocol::{Error, Result};

use super::lines::{Body, at_line};
use super::numbers::token_count;
use super::serving::{ServingRequest, bare_name, session_digest};
use super::times;
use crate::text::quoted;

const SEPARATORS: [u8; 4] = *b",;\t|";
const SESSION: &str = "Session ID";

/// A format's name, and its columns for the time, the prompt and the response.
type Layout = (&'static str, [&'static str; 3]);
const LAYOUTS: [Layout; 2] = [
    ("Azure", ["TIMESTAMP", "ContextTokens", "GeneratedTokens"]),
    ("BurstGPT", ["Timestamp", "Request tokens", "Response tokens"]),
];

pub struct Header {
    layout: Layout,
    separator: u8,
    names: Vec<String>,
    columns: [usize; 3],
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// The line's bare names under each separator that it has, if it could be a header. Setting up a reader is slow.
fn splittings(line: &str) -> impl Iterator<Item = (u8, Vec<String>)> {
    let has_tokens = bare_name(line).contains("tokens");
    let separators = SEPARATORS.into_iter().filter(move |separator| has_tokens && line.as_bytes().contains(separator));
    separators.filter_map(|separator| {
        let row = reader(line, separator).records().next()?.ok()?;
        Some((separator, row.iter().map(bare_name).collect()))
    })
}

fn position(names: &[String], name: &str) -> Option<usize> {
    let wanted = bare_name(name);
    names.iter().position(|name| *name == wanted)
}

/// Quotes that follow a space are not the CSV reader's to remove.
fn cell(row: &StringRecord, column: usize) -> &str {
    let cell = row.get(column).unwrap_or_default().trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

impl Header {
    pub fn find(line: &str) -> Option<Self> {
        splittings(line).find_map(|(separator, names)| {
            LAYOUTS.into_iter().find_map(|layout| {
                let [time, prompt, response] = layout.1.map(|name| position(&names, name));
                Some(Self { layout, separator, columns: [time?, prompt?, response?], names: names.clone() })
            })
        })
    }

    pub fn format(&self) -> &'static str {
        self.layout.0
    }

    /// The body starts with the header.
    pub(super) fn parse(&self, body: Body<'_>) -> Result<Vec<ServingRequest>> {
        self.check_names().map_err(|cause| at_line(body.lines_above + 1, cause))?;
        let (mut requests, mut stamps, mut lines) = (Vec::new(), Vec::<Box<str>>::new(), Vec::new());
        let (mut rows, mut row) = (reader(body.text, self.separator), StringRecord::new());
        let session = position(&self.names, SESSION);
        while rows.read_record(&mut row).expect("any text in memory is rows of some length") {
            // A row's position is where the last one ended, above any empty lines.
            let start = row.position().expect("it has been read");
            let source = &body.text[start.byte() as usize..rows.position().byte() as usize];
            let line = body.lines_above + start.line() as usize + source.len() - source.trim_start_matches('\n').len();
            if row.as_slice().contains('\n') && self.has_stray_quotes(source) {
                return Err(at_line(line, "a quote is not closed"));
            }
            if self.holds_a_request(&row) {
                requests.push(self.request(&row, session).map_err(|cause| at_line(line, cause))?);
                stamps.push(cell(&row, self.columns[0]).into());
                lines.push(line);
            }
        }
        let times = times::parse(&stamps, self.separator == b';').map_err(|(row, cause)| at_line(lines[row], cause))?;
        // Azure's times are dates, and a spreadsheet saves a date whose format was lost as a count of days.
        if self.layout == LAYOUTS[0] && times::may_be_days(&stamps, &times) {
            let cause = "may be seconds or a spreadsheet's days; save the times as dates like 2023-11-16 18:17:03.97";
            return Err(at_line(lines[0], format!("the timestamp {} {cause}", quoted(&stamps[0]))));
        }
        requests.iter_mut().zip(times).for_each(|(request, time)| request.arrival_us = time);
        Ok(requests)
    }

    /// Whether `line` would be a request if it stood below `header`, the line that this was found in.
    pub(super) fn reads_a_request(&self, header: &str, line: &str) -> bool {
        let text = format!("{header}\n{line}");
        self.parse(Body { text: &text, lines_above: 0 }).is_ok_and(|requests| !requests.is_empty())
    }

    /// For a row of several lines. Two stray quotes would make one cell of the requests between them. A first line
    /// that is too short for a request has only the start of a text, and the row's own counts follow that.
    fn has_stray_quotes(&self, source: &str) -> bool {
        let mut rows = source
            .trim_start_matches('\n')
            .lines()
            .map(|line| StringRecord::from_iter(line.split(char::from(self.separator))));
        let starts_whole = rows.next().is_some_and(|row| self.columns.iter().all(|&column| column < row.len()));
        source.matches('"').count() % 2 == 1 || (starts_whole && rows.any(|row| self.request(&row, None).is_ok()))
    }

    fn check_names(&self) -> Result<(), String> {
        let mut columns = self.layout.1.into_iter().zip(self.columns);
        match columns.find(|&(_, column)| self.names[column + 1..].contains(&self.names[column])) {
            Some((name, _)) => Err(format!("there are two columns named {name}")),
            None => Ok(()),
        }
    }

    /// Not an empty row, a comment, or the header, which joined files repeat.
    fn holds_a_request(&self, row: &StringRecord) -> bool {
        let is_header = self.columns.iter().all(|&column| bare_name(cell(row, column)) == self.names[column]);
        let is_comment = row.len() == 1 && ["#", "```"].iter().any(|start| row[0].starts_with(start));
        !(is_header || is_comment || row.as_slice().trim().is_empty())
    }

    fn request(&self, row: &StringRecord, session: Option<usize>) -> Result<ServingRequest, String> {
        let width = self.names.iter().rposition(|name| !name.is_empty()).unwrap_or(0) + 1;
        let is_too_long = (self.names.len()..row.len()).any(|column| !cell(row, column).is_empty());
        if is_too_long || self.columns.iter().any(|&column| column >= row.len()) {
            return Err(format!("the row has {} cells where the header has {width}", row.len()));
        }
        let tokens = |part: usize| token_count(self.layout.1[part], cell(row, self.columns[part]));
        Ok(ServingRequest {
            arrival_us: 0,
            session: session.and_then(|column| session_digest(cell(row, column))),
            prompt_tokens: tokens(1)?,
            response_tokens: tokens(2)?,
        })
    }
}

/// Names the line that comes nearest to a header, and what it lacks.
pub fn explain_missing_header(lines: &[(usize, &str)]) -> Error {
    let candidates = lines.iter().flat_map(|&(number, line)| {
        splittings(line).flat_map(move |(_, names)| {
            LAYOUTS.map(|(format, columns)| {
                (number, format, Vec::from_iter(columns.into_iter().filter(|name| position(&names, name).is_none())))
            })
        })
    });
    match candidates.min_by_key(|(_, _, missing)| missing.len()) {
        Some((number, format, missing)) if missing.len() == 1 => {
            at_line(number, format_args!("the header of this {format} trace has no column {}", missing[0]))
        }
        _ => at_line(
            lines.first().map_or(1, |&(number, _)| number),
            format_args!(
                "this is not a trace: expected a Headrace recording, Mooncake's JSON lines, or a CSV header with {} \
                 (Azure) or {} (BurstGPT). A compressed file or a workbook must be saved as text first",
                LAYOUTS[0].1.join(","),
                LAYOUTS[1].1.join(",")
            ),
        ),
    }
}
