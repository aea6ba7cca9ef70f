//! Lines, tables and figures for people to read.

use console::{Alignment, measure_text_width, pad_str};
use textwrap::{Options, WordSplitter};

use crate::output::{printable, shorten};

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
        std::array::from_fn(|column| rows.iter().map(|(_, row)| measure_text_width(&row[column])).max().unwrap_or(0));
    let lines = rows.iter().map(|(style, row)| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            pad_str(cell, width, if column < names { Alignment::Left } else { Alignment::Right }, None)
        });
        Line::new(*style, &cells.collect::<Vec<_>>().join("  "))
    });
    [Line::new(Style::Plain, "")].into_iter().chain(lines).collect()
}

/// A user's name, for a cell.
pub fn name(text: &str) -> String {
    shorten(text, NAME_WIDTH_MAX)
}

pub fn wrap(line: &Line, width_max: usize) -> impl Iterator<Item = Line> {
    // A hyphen is no place to break, since names have them.
    let options = Options::new(width_max).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&line.text, options).into_iter().map(|text| Line { text: text.into(), style: line.style })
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
        let wrapped = Vec::from_iter(wrap(&Line::new(Style::Plain, "训练 a-b"), 7).map(|line| line.text));
        assert_eq!(wrapped, ["训练", "a-b"]);
    }
}
