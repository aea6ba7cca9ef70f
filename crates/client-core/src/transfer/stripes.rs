//! Cuts a put into stripes of whole rows.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use headrace_protocol::messages::WrittenColumn;

/// The bytes of one stripe, column after column.
pub struct Stripe<'a> {
    columns: &'a [WrittenColumn],
    /// If there are no columns.
    piece_lengths: &'a [u64],
    pub rows: Range<usize>,
    pub length: u64,
    pub parts: Vec<Bytes>,
}

impl<'a> Stripe<'a> {
    /// Bytes that are of no put.
    pub fn bare(parts: Vec<Bytes>, piece_lengths: &'a [u64]) -> Self {
        Self {
            columns: &[],
            piece_lengths,
            rows: 0..0,
            length: parts.iter().map(|part| part.len() as u64).sum(),
            parts,
        }
    }

    /// As in a `Reserve`.
    pub fn cell_runs(&self) -> Vec<u64> {
        let mut runs = Vec::from_iter(runs_of(self.piece_lengths));
        for column in self.columns {
            let pieces = column.pieces().filter(|(row, _, share)| self.rows.contains(row) && share.has_bytes());
            let lengths: Cow<'_, [u64]> = match column.pieces {
                Some(_) => pieces.map(|(_, length, _)| length).collect(),
                None => column.cells.lengths()[self.rows.clone()].into(),
            };
            runs.extend(runs_of(&lengths));
        }
        runs
    }
}

fn runs_of(lengths: &[u64]) -> impl Iterator<Item = u64> {
    lengths.chunk_by(u64::eq).flat_map(|run| [run.len() as u64, run[0]])
}

/// A stripe ends with the row that brings it to `stripe_bytes`, and none is empty. `parts` must match the columns.
pub fn cut(columns: &[WrittenColumn], parts: Vec<Bytes>, stripe_bytes: u64) -> Vec<Stripe<'_>> {
    let (length, rows) = (WrittenColumn::total_bytes(columns), columns.first().map_or(0, |column| column.cells.len()));
    if length <= stripe_bytes {
        return vec![Stripe { columns, piece_lengths: &[], rows: 0..rows, length, parts }];
    }
    let mut stripes = vec![Stripe { columns, piece_lengths: &[], rows: 0..0, length: 0, parts: Vec::new() }];
    let carried: Vec<_> = columns.iter().map(WrittenColumn::carried_lengths).collect();
    for row in 0..rows {
        let bytes = carried.iter().map(|lengths| lengths[row]).sum();
        // A row that is large by itself goes alone, since a unit may have no room for more.
        let takes_it = |last: &&mut Stripe| {
            bytes == 0 || last.length == 0 || (last.length < stripe_bytes && bytes <= stripe_bytes)
        };
        match stripes.last_mut().filter(takes_it) {
            Some(last) => (last.rows.end, last.length) = (row + 1, last.length + bytes),
            None => stripes.push(Stripe {
                columns,
                piece_lengths: &[],
                rows: row..row + 1,
                length: bytes,
                parts: Vec::new(),
            }),
        }
    }

    let mut parts = VecDeque::from(parts);
    for lengths in carried {
        for stripe in &mut stripes {
            let mut wanted = lengths[stripe.rows.clone()].iter().sum::<u64>() as usize;
            while let Some(part) = parts.front_mut().filter(|_| wanted > 0) {
                let taken = part.split_to(wanted.min(part.len()));
                wanted -= taken.len();
                stripe.parts.push(taken);
                if part.is_empty() {
                    parts.pop_front();
                }
            }
        }
    }
    stripes
}

#[cfg(test)]
mod tests {
    use headrace_protocol::{CellsBuilder, Format, Kind};

    use super::*;

    fn column(lengths: &[u64]) -> WrittenColumn {
        let mut cells = CellsBuilder::default();
        let format = cells.format(&Format::plain(Kind::Bytes));
        lengths.iter().for_each(|&length| cells.push(format, &[], length));
        WrittenColumn { cells: cells.finish(), ..WrittenColumn::default() }
    }

    #[test]
    fn each_stripe_has_its_rows_of_every_column() {
        let columns = [column(&[0, 1, 1, 5, 1, 0]), column(&[0, 1, 1, 0, 1, 0])];
        let parts = ["a", "", "bccc", "ccdA", "BD"].map(Bytes::from).to_vec();
        let stripes = cut(&columns, parts, 3);
        let told = stripes.iter().map(|it| (it.rows.start, it.length, String::from_utf8(it.parts.concat()).unwrap()));
        assert_eq!(told.collect::<Vec<_>>(), [(0, 4, "abAB".into()), (3, 5, "ccccc".into()), (4, 2, "dD".into())]);
        assert_eq!(stripes[0].cell_runs(), [1, 0, 2, 1, 1, 0, 2, 1]);
    }
}
