//! Reads traces. The kind of a file is told by its contents.

mod mooncake;
mod numbers;
mod recording;
mod table;
mod times;

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use headrace_protocol::{Error, Result, ensure, error};
use headrace_trace::EXTENSION;

pub use self::recording::Recording;

/// How many lines that are not empty may stand above a trace, such as a title.
const TITLE_LINES_MAX: usize = 50;

#[derive(Debug, PartialEq)]
pub enum Trace {
    Recorded(Recording),
    Served { format: &'static str, requests: Vec<Served> },
}

/// A request to a language model, from a public trace.
#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    /// From any origin.
    pub arrival_us: i64,
    /// A digest of its name.
    pub session: Option<u64>,
    pub prompt_tokens: u32,
    pub response_tokens: u32,
}

impl Trace {
    /// Several paths, or a folder, must be recordings. They are merged.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(files_at(path).map_err(|cause| cause.context(format_args!("{path:?}")))?);
        }
        let mut merged = Recording::default();
        for file in &files {
            let in_file = |cause: Error| cause.context(format_args!("{file:?}"));
            let bytes = fs::read(file).map_err(|cause| in_file(cause.into()))?;
            // A worker that made no call leaves an empty file.
            if bytes.is_empty() && files.len() > 1 {
                continue;
            }
            match Self::parse(&bytes).map_err(in_file)? {
                Self::Recorded(recording) => merged.extend(recording),
                served if files.len() == 1 => return Ok(served),
                _ => return Err(in_file(error!(InvalidInput, "only Headrace's recordings can be replayed together"))),
            }
        }
        ensure!(!merged.records.is_empty(), InvalidInput, "{:?}: the trace has no requests", paths[0]);
        Ok(Self::Recorded(merged))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        // Follows a byte-order mark. Bytes that are not text do no harm outside the columns that are read.
        let (mut text, _, _) = encoding_rs::UTF_8.decode(bytes);
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n").into();
        }
        let (mut rest, mut titles, mut lines_above) = (&text[..], Vec::<(usize, &str)>::new(), 0);
        for line in text.split_inclusive('\n') {
            let body = Body { text: rest, lines_above };
            if line.contains("\"headrace_trace\"") {
                return recording::parse(body).map(Self::Recorded);
            } else if looks_like_json(line) {
                return mooncake::parse(body).and_then(|requests| Self::served("Mooncake", requests));
            } else if let Some(header) = table::Header::find(line) {
                if let Some(&(number, _)) = titles.iter().find(|&&(_, title)| header.reads_a_request(line, title)) {
                    return Err(at_line(number, "a request stands above the header; move the header to the top"));
                }
                return header.parse(body).and_then(|requests| Self::served(header.format(), requests));
            }
            (rest, lines_above) = (&rest[line.len()..], lines_above + 1);
            if line.contains(char::is_alphanumeric) {
                titles.push((lines_above, line));
            }
            if titles.len() > TITLE_LINES_MAX {
                break;
            }
        }
        ensure!(!text.trim().is_empty(), InvalidInput, "the file is empty");
        Err(table::explain_missing_header(&titles))
    }

    fn served(format: &'static str, requests: Vec<Served>) -> Result<Self> {
        ensure!(!requests.is_empty(), InvalidInput, "the trace has no requests");
        Ok(Self::Served { format, requests })
    }

    pub fn format(&self) -> &'static str {
        match self {
            Self::Recorded(_) => "Headrace",
            Self::Served { format, .. } => format,
        }
    }
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION)));
    files.sort();
    ensure!(!files.is_empty(), InvalidInput, "the folder has no .{EXTENSION} files");
    Ok(files)
}

/// A file's text below its title.
#[derive(Clone, Copy)]
struct Body<'a> {
    text: &'a str,
    lines_above: usize,
}

impl<'a> Body<'a> {
    /// Those that are neither empty nor a comment, with their numbers. Joined files have byte-order marks within.
    fn json_lines(self) -> impl Iterator<Item = (usize, &'a str)> {
        let lines = self.text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
        (self.lines_above + 1..).zip(lines).filter(|(_, line)| !line.is_empty() && !is_comment(line))
    }
}

fn is_comment(line: &str) -> bool {
    ["//", "#", "```"].iter().any(|start| line.trim_start().starts_with(start))
}

/// A line that has lost its start counts too, so that it is not passed over as a title.
fn looks_like_json(line: &str) -> bool {
    let has_entries = line.contains("\":") && line.contains(['{', '}']);
    !is_comment(line) && (has_entries || line.trim_start().starts_with('{'))
}

fn at_line(line: usize, cause: impl Display) -> Error {
    error!(InvalidInput, "line {line}: {cause}")
}

/// The parser sees one line at a time, so its own line number would mislead. Its message may quote the input.
fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&message[..], |(cause, _)| cause);
    format!("{} at column {}", crate::text::printable(cause), error.column())
}

/// A name without its letter case, spaces and punctuation.
fn bare_name(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

fn session_digest(name: &str) -> Option<u64> {
    (!name.is_empty()).then(|| xxhash_rust::xxh3::xxh3_64(name.as_bytes()))
}
