//! Lines, tables and figures for people to read.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output::printable;

/// In columns of the terminal. `--json` has the whole name.
const NAME_WIDTH_MAX: usize = 28;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Heading,
    Alert,
}

/// It has nothing in it that could steer a terminal.
#[derive(Clone)]
pub struct Line {
    pub text: String,
    pub style: Style,
}

impl Line {
    pub fn new(style: Style, text: &str) -> Self {
        Self { text: printable(text.trim_end()), style }
    }
}

/// A blank line, the headings and the rows, or nothing if there are none. The first `names` columns align left.
pub fn table<const N: usize>(
    headings: [&str; N],
    names: usize,
    rows: impl Iterator<Item = (Style, [String; N])>,
) -> Vec<Line> {
    let rows: Vec<_> = [(Style::Heading, headings.map(String::from))].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return Vec::new();
    }
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|(_, row)| row[column].width()).max().unwrap_or(0));
    let lines = rows.iter().map(|(style, row)| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let padding = " ".repeat(width - cell.width());
            if column < names { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
        });
        Line::new(*style, &cells.collect::<Vec<_>>().join("  "))
    });
    [Line::new(Style::Plain, "")].into_iter().chain(lines).collect()
}

/// A user's name, for a cell.
pub fn name(text: &str) -> String {
    shorten(&printable(text), NAME_WIDTH_MAX)
}

pub fn shorten(text: &str, width_max: usize) -> String {
    if text.width() <= width_max {
        return text.into();
    }
    let mut width = 0;
    let fitting = text.chars().take_while(|character| {
        width += character.width().unwrap_or(0);
        width < width_max
    });
    fitting.chain(['…']).collect()
}

/// Breaks a line between words.
pub fn wrap(line: &Line, width_max: usize) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for word in line.text.split(' ') {
        match lines.last_mut() {
            Some(last) if last.text.width() + 1 + word.width() <= width_max => last.text.extend([" ", word]),
            _ => lines.push(Line { text: word.into(), style: line.style }),
        }
    }
    lines
}

pub fn figure(value: f64) -> String {
    if value == 0.0 || value >= 100.0 { format!("{value:.0}") } else { format!("{value:.1}") }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(shorten("训练数据", 8), "训练数据");
        assert_eq!(shorten("训练数据", 6), "训练…");
        let rows = [["训练", "1"], ["a", "22"]].into_iter().map(|row| (Style::Plain, row.map(String::from)));
        let lines: Vec<_> = table(["N", "X"], 1, rows).into_iter().map(|line| line.text).collect();
        assert_eq!(lines, ["", "N      X", "训练   1", "a     22"]);
    }
}
