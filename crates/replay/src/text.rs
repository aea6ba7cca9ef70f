//! Users' text on its way to a terminal or a picture.

const SHOWN_CHARACTERS_MAX: usize = 120;

/// Cuts it short, and escapes what could steer a terminal or is not allowed in XML.
pub fn printable(text: &str) -> String {
    let end = text.char_indices().nth(SHOWN_CHARACTERS_MAX).map(|(end, _)| end);
    headrace_observe::output::printable(&text[..end.unwrap_or(text.len())]) + end.map_or("", |_| "...")
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text))
}
