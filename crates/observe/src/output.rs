//! Printing reports so that no name in them can steer a terminal.

use std::io::{self, Write};

use headrace_protocol::Result;
use headrace_protocol::messages::{Limit, PartitionStatistics};
use headrace_protocol::size;
use serde_json::{Value, json};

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

/// Empty if there is none.
pub fn describe_limit(Limit { rows, bytes }: Limit) -> String {
    Vec::from_iter(rows.map(|rows| counted(rows, "row")).into_iter().chain(bytes.map(size::display))).join(" and ")
}

/// Adds to a partition's report whatever may keep its takes and puts waiting.
pub fn add_holdups(report: &mut Value, partition: &PartitionStatistics) {
    for (name, field) in partition.fields.iter().filter(|(_, field)| field.unfinished_rows > 0) {
        report["unfinished"][name] = field.unfinished_rows.into();
    }
    if partition.limit != Limit::default() {
        let Limit { rows, bytes } = partition.limit;
        report["limit"] = json!({"rows": rows, "bytes": bytes, "waiting_puts": partition.waiting_puts});
    }
    if partition.has_blocked_writes {
        report["writes_blocked"] = true.into();
    }
}
