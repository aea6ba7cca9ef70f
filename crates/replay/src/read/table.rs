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

#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub format: &'static str,
    /// Of the time, the prompt and the response.
    names: [&'static str; 3],
}

const AZURE: Layout = Layout { format: "Azure", names: ["TIMESTAMP", "ContextTokens", "GeneratedTokens"] };
const BURST_GPT: Layout = Layout { format: "BurstGPT", names: ["Timestamp", "Request tokens", "Response tokens"] };

pub struct Header {
    pub layout: Layout,
    separator: u8,
    names: Vec<String>,
    columns: [usize; 3],
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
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
    /// An error if the line is a header but for one column.
    pub fn find(line: &str) -> Option<Result<Self, String>> {
        // Setting up a reader is slow.
        let has_tokens = bare_name(line).contains("tokens");
        let separators = SEPARATORS.into_iter().filter(|separator| has_tokens && line.as_bytes().contains(separator));
        let layouts = separators.flat_map(|separator| [AZURE, BURST_GPT].map(|layout| (separator, layout)));
        layouts.filter_map(|(separator, layout)| Self::read(line, separator, layout)).min_by_key(Result::is_err)
    }

    fn read(line: &str, separator: u8, layout: Layout) -> Option<Result<Self, String>> {
        let names = Vec::from_iter(reader(line, separator).records().next()?.ok()?.iter().map(bare_name));
        match layout.names.map(|name| position(&names, name).ok_or(name)) {
            [Ok(time), Ok(prompt), Ok(response)] => {
                Some(Ok(Self { layout, separator, names, columns: [time, prompt, response] }))
            }
            [Err(name), Ok(_), Ok(_)] | [Ok(_), Err(name), Ok(_)] | [Ok(_), Ok(_), Err(name)] => {
                Some(Err(format!("the header of this {} trace has no column {name}", layout.format)))
            }
            _ => None,
        }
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
        if self.layout == AZURE && times::may_be_days(&stamps, &times) {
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
        let mut columns = self.layout.names.into_iter().zip(self.columns);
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
        let tokens = |part: usize| token_count(self.layout.names[part], cell(row, self.columns[part]));
        Ok(ServingRequest {
            arrival_us: 0,
            session: session.and_then(|column| session_digest(cell(row, column))),
            prompt_tokens: tokens(1)?,
            response_tokens: tokens(2)?,
        })
    }
}

/// Names the first line that is nearly a header, and what it lacks.
pub fn explain_missing_header(lines: &[(usize, &str)]) -> Error {
    let nearest = lines.iter().find_map(|&(number, line)| Some(at_line(number, Header::find(line)?.err()?)));
    nearest.unwrap_or_else(|| {
        let [azure, burst_gpt] = [AZURE, BURST_GPT].map(|layout| layout.names.join(","));
        let cause = format!(
            "this is not a trace: expected a Headrace recording, Mooncake's JSON lines, or a CSV header with {azure} \
             (Azure) or {burst_gpt} (BurstGPT). A compressed file or a workbook must be saved as text first"
        );
        at_line(lines.first().map_or(1, |&(number, _)| number), cause)
    })
}
