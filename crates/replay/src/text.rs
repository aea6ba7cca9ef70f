//! Text on its way to a terminal or a picture.

use std::fmt::Display;
use std::io::{self, Write};

const SHOWN_CHARACTERS_MAX: usize = 120;

/// Cuts it short, and escapes what could steer a terminal or is not allowed in XML.
pub fn printable(text: &str) -> String {
    let end = text.char_indices().nth(SHOWN_CHARACTERS_MAX).map(|(end, _)| end);
    headrace_observe::output::printable(&text[..end.unwrap_or(text.len())]) + end.map_or("", |_| "...")
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text))
}

/// Unlike `eprintln`, it does not panic when the terminal is gone, so the replay still cleans up.
pub fn warn(message: impl Display) {
    _ = writeln!(io::stderr(), "headrace: {message}");
}
