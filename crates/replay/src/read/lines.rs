//! A trace's lines, and errors that name them.

use std::fmt::Display;

use headrace_protocol::{Error, error};

/// A file's text below its title.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub text: &'a str,
    pub lines_above: usize,
}

impl<'a> Body<'a> {
    /// Those that are neither empty nor a comment, with their numbers. Joined files have byte-order marks within.
    pub fn json_lines(self) -> impl Iterator<Item = (usize, &'a str)> {
        let lines = self.text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
        (self.lines_above + 1..).zip(lines).filter(|(_, line)| !line.is_empty() && !is_comment(line))
    }
}

pub fn is_comment(line: &str) -> bool {
    ["//", "#", "```"].iter().any(|start| line.trim_start().starts_with(start))
}

/// A line that has lost its start counts too, so that it is not passed over as a title.
pub fn looks_like_json(line: &str) -> bool {
    let has_entries = line.contains("\":") && line.contains(['{', '}']);
    !is_comment(line) && (has_entries || line.trim_start().starts_with('{'))
}

pub fn at_line(line: usize, cause: impl Display) -> Error {
    let cause = cause.to_string();
    let remedy = if cause.contains(char::REPLACEMENT_CHARACTER) { "; save the file as UTF-8" } else { "" };
    error!(InvalidInput, "line {line}: {cause}{remedy}")
}

/// The parser sees one line at a time, so its own line number would mislead. Its message may quote the input.
pub fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&message[..], |(cause, _)| cause);
    format!("{} at column {}", crate::text::printable(cause), error.column())
}
