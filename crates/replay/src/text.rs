//! Text on its way to a terminal or a picture.

use std::fmt::Display;
use std::io::{self, Write};

use headrace_observe::output::shorten;

const WIDTH_MAX: usize = 120;

/// Cuts it short, and escapes what could steer a terminal or is not allowed in XML.
pub fn printable(text: &str) -> String {
    shorten(text, WIDTH_MAX)
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text))
}

/// Unlike `eprintln`, it does not panic when the terminal is gone, so the replay still cleans up.
pub fn warn(message: impl Display) {
    _ = writeln!(io::stderr(), "headrace: {message}");
}
