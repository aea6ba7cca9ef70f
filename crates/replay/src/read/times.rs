//! A column of times. One cell can be ambiguous, so each way to read it is tried on the whole column. The
//! libraries that find a date's form by themselves guess cell by cell, and do not say when they have guessed.

use chrono::{Datelike, FixedOffset, NaiveDate, NaiveTime};

use super::numbers::{DecimalMark, number, whole_microseconds};
use crate::text::quoted;

const IN_DIGITS: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%Y%m%d"];
const WITH_MONTH_NAMES: [&str; 7] =
    ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%d %B %y", "%d-%B-%y", "%a, %d %B %Y"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"];
const CLOCKS: [&str; 5] = ["%I:%M:%S%.f %p", "%H:%M:%S%.f", "%I:%M %p", "%H:%M", "%H%M%S%.f"];
/// An earlier year is a day, or a year of two digits, that was read by the wrong pattern.
const YEARS: std::ops::Range<i32> = 1900..10_000;
/// The years 2020 to 2049, as spreadsheets count them.
const SPREADSHEET_DAYS: std::ops::Range<i64> = 43_831..54_789;

#[derive(Clone, Copy)]
enum Reading {
    Seconds(DecimalMark),
    Dates(&'static [&'static str]),
}

impl Reading {
    fn microseconds(self, text: &str) -> Option<i64> {
        match self {
            Self::Seconds(mark) => whole_microseconds(number(text, mark)? * 1e6),
            Self::Dates(patterns) => {
                IN_DIGITS.iter().chain(&WITH_MONTH_NAMES).chain(patterns).find_map(|it| date(text, it))
            }
        }
    }

    /// Fails with the first row that it cannot read.
    fn column(self, cells: &[Box<str>]) -> Result<Vec<i64>, usize> {
        cells.iter().enumerate().map(|(row, cell)| self.microseconds(cell).ok_or(row)).collect()
    }
}

/// A time with no zone is taken as UTC, so that the result does not depend on the host.
fn date(text: &str, pattern: &str) -> Option<i64> {
    let (day, rest) = NaiveDate::parse_and_remainder(text, pattern).ok().filter(|it| YEARS.contains(&it.0.year()))?;
    let rest =
        rest.strip_prefix(|gap: char| gap.is_whitespace() || "Tt,_".contains(gap))?.trim_start().replace(',', ".");
    let (time, zone) = CLOCKS.iter().find_map(|clock| NaiveTime::parse_and_remainder(&rest, clock).ok())?;
    let seconds_east = match zone.trim() {
        "" | "Z" | "z" | "UTC" | "GMT" => 0,
        hours if hours.len() == 3 => format!("{hours}:00").parse::<FixedOffset>().ok()?.local_minus_utc(),
        offset => offset.parse::<FixedOffset>().ok()?.local_minus_utc(),
    };
    Some(day.and_time(time).and_utc().timestamp_micros() - i64::from(seconds_east) * 1_000_000)
}

/// Each cell's time in microseconds, or the row at fault and the cause. Semicolons separate the cells where the
/// comma is the decimal mark, so with those a point may set off thousands.
pub fn parse(cells: &[Box<str>], has_semicolons: bool) -> Result<Vec<i64>, (usize, String)> {
    let mut readings =
        vec![Reading::Seconds(DecimalMark::Point), Reading::Dates(&DAY_FIRST), Reading::Dates(&MONTH_FIRST)];
    if has_semicolons || cells.iter().any(|cell| cell.contains(',')) {
        readings.push(Reading::Seconds(DecimalMark::Comma));
    }
    let (mut accepted, mut furthest) = (None::<Vec<i64>>, 0);
    for reading in readings {
        match (reading.column(cells), &accepted) {
            (Err(row), _) => furthest = furthest.max(row),
            (Ok(times), None) => accepted = Some(times),
            (Ok(times), Some(others)) => {
                // Only the gaps matter, so a trace within one day reads the same both ways.
                if let Some(row) = (0..times.len()).find(|&row| times[row] - times[0] != others[row] - others[0]) {
                    return Err((row, ambiguity(&cells[row], reading)));
                }
            }
        }
    }
    accepted.ok_or_else(|| (furthest, unreadable(&cells[furthest], furthest == 0)))
}

/// Whether the cells, which were read as `times`, are all numbers that a spreadsheet would show as recent dates.
pub fn may_be_days(cells: &[Box<str>], times: &[i64]) -> bool {
    cells.first().is_some_and(|cell| !cell.contains(':'))
        && times.iter().all(|time| SPREADSHEET_DAYS.contains(&(time / 1_000_000)))
}

fn ambiguity(cell: &str, reading: Reading) -> String {
    let (doubt, remedy) = match reading {
        Reading::Seconds(_) => ("the mark may set off thousands or a fraction", "plain numbers, between commas"),
        Reading::Dates(_) => ("the day or the month may come first", "dates like 2023-11-16"),
    };
    format!("the timestamp {} is ambiguous, as {doubt}; save the times as {remedy}", quoted(cell))
}

fn unreadable(cell: &str, is_first: bool) -> String {
    match (cell, is_first) {
        ("", _) => "the timestamp is empty".into(),
        (_, true) => format!("the timestamp {} is neither seconds nor like 2023-11-16 18:17:03.97", quoted(cell)),
        (_, false) => format!("the timestamp {} is not a time like those above it", quoted(cell)),
    }
}
