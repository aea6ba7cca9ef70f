//! Numbers as people and spreadsheets write them.

use crate::text::quoted;

/// Times further from 0 than this, about 30,000 years, are refused, so that no difference of two overflows.
const MICROSECONDS_MAX: f64 = 1e18;

#[derive(Clone, Copy, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

/// A finite number. Its thousands may be set off by the other mark, by spaces or by apostrophes.
pub fn number(text: &str, mark: DecimalMark) -> Option<f64> {
    let (decimal, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let is_gap = |character: char| character == other || character == '\'' || character.is_whitespace();
    let parsed = if mark == DecimalMark::Point && !whole.contains(is_gap) {
        text.parse()
    } else {
        let groups: Vec<_> = whole.split(is_gap).collect();
        let leads = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
        if groups.len() > 1 && !(leads && groups[1..].iter().all(|group| group.len() == 3)) {
            return None;
        }
        let point = if fraction.is_empty() { "" } else { "." };
        format!("{}{point}{fraction}", groups.concat()).parse()
    };
    parsed.ok().filter(|number: &f64| number.is_finite())
}

/// `name` is the column's, for the message.
pub fn token_count(name: &str, text: &str) -> Result<u32, String> {
    if let Ok(count) = text.parse() {
        return Ok(count);
    }
    // `1,234` can only be thousands, since a count is whole. `1.234` may well be an average.
    let [by_point, by_comma] = [DecimalMark::Point, DecimalMark::Comma].map(|mark| number(text, mark));
    let problem = match by_point.or(by_comma) {
        None if text.is_empty() => return Err(format!("{name} is empty")),
        None => "is not a number",
        Some(count) if text.contains('.') && by_comma.is_some_and(|other| other != count) => {
            "may be thousands or a fraction; write it without the point"
        }
        Some(count) if count.fract() != 0.0 => "is not a whole number",
        Some(count) if count < 0.0 => "is negative",
        Some(count) if count > f64::from(u32::MAX) => "is over the limit of 4294967295 tokens",
        Some(count) => return Ok(count as u32),
    };
    Err(format!("{name} {} {problem}", quoted(text)))
}

pub fn whole_microseconds(microseconds: f64) -> Option<i64> {
    (microseconds.abs() <= MICROSECONDS_MAX).then(|| microseconds.round() as i64)
}
