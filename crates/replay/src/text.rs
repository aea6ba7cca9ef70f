//! Users' text on its way to a terminal or a picture.

const SHOWN_CHARACTERS_MAX: usize = 120;

/// Cuts it short, and escapes what could steer a terminal or is not allowed in XML.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for (position, character) in text.chars().enumerate() {
        match character {
            _ if position == SHOWN_CHARACTERS_MAX => return shown + "...",
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text))
}
