//! Printing reports so that no name in them can steer a terminal.

use std::io::{self, Write};

use headrace_protocol::Result;
use serde_json::Value;

/// A reader that has had enough is no failure.
pub fn print(report: &str) -> Result<()> {
    match writeln!(io::stdout(), "{report}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}

/// A count with its noun.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// JSON allows raw control and direction marks, so all but printable ASCII is escaped.
pub fn to_ascii(value: &Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(printable @ b' '..=b'~') => char::from(printable).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.to_string().encode_utf16().map(escape).collect()
}

/// Escapes what cannot be printed, and leaves quotes and backslashes as they are.
pub fn printable(text: &str) -> String {
    let escape = |it: char| if matches!(it, '"' | '\'' | '\\') { it.into() } else { it.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

/// [`printable`], and cut to this many columns of a terminal.
pub fn shorten(text: &str, width_max: usize) -> String {
    console::truncate_str(&printable(text), width_max, "…").into()
}
