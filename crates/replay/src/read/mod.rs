//! Reads traces. The kind of a file is told by its contents.

mod lines;
mod mooncake;
mod numbers;
mod recording;
mod serving;
mod table;
mod times;

use std::fs;
use std::path::{Path, PathBuf};

use headrace_protocol::{Error, Result, ensure, error};
use headrace_trace::EXTENSION;

use self::lines::{Body, at_line, looks_like_json};
pub use self::recording::Recording;
pub use self::serving::ServingRequest;

/// How many lines that are not empty may stand above a trace, such as a title.
const TITLE_LINES_MAX: usize = 50;

#[derive(Debug, PartialEq)]
pub enum Trace {
    Recorded(Recording),
    Serving { format: &'static str, requests: Vec<ServingRequest> },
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
                public if files.len() == 1 => return Ok(public),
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
                return mooncake::parse(body).and_then(|requests| Self::serving("Mooncake", requests));
            } else if let Some(Ok(header)) = table::Header::find(line) {
                if let Some(&(number, _)) = titles.iter().find(|&&(_, title)| header.reads_a_request(line, title)) {
                    return Err(at_line(number, "a request stands above the header; move the header to the top"));
                }
                return header.parse(body).and_then(|requests| Self::serving(header.layout.format, requests));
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

    fn serving(format: &'static str, requests: Vec<ServingRequest>) -> Result<Self> {
        ensure!(!requests.is_empty(), InvalidInput, "the trace has no requests");
        Ok(Self::Serving { format, requests })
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
