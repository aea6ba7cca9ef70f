//! Cuts a put into stripes of whole rows.

use std::collections::VecDeque;

use bytes::Bytes;
use headrace_protocol::messages::WrittenColumn;

/// The bytes of one stripe, column after column.
#[derive(Default)]
pub struct Load {
    pub first_row: u64,
    pub length: u64,
    pub parts: Vec<Bytes>,
    /// As in a `Reserve`.
    pub cell_runs: Vec<u64>,
}

/// A stripe ends with the row that brings it to `stripe_bytes`, and none is empty. `parts` must match the columns.
pub fn cut(columns: &[WrittenColumn], parts: Vec<Bytes>, stripe_bytes: u64, lists_cells: bool) -> Vec<Load> {
    let length = WrittenColumn::total_bytes(columns);
    if length <= stripe_bytes && !lists_cells {
        return vec![Load { length, parts, ..Load::default() }];
    }
    let mut row_bytes = vec![0; columns.first().map_or(0, |column| column.cells.len())];
    for column in columns {
        row_bytes.iter_mut().zip(column.cells.iter()).for_each(|(bytes, cell)| *bytes += cell.length);
    }
    let mut loads = vec![Load::default()];
    for (row, &bytes) in (0..).zip(&row_bytes).filter(|&(_, &bytes)| bytes > 0) {
        match loads.last_mut() {
            // A row that is large by itself goes alone, since a unit may have no room for more.
            Some(last) if last.length == 0 || (last.length < stripe_bytes && bytes <= stripe_bytes) => {
                last.length += bytes
            }
            _ => loads.push(Load { first_row: row, length: bytes, ..Load::default() }),
        }
    }

    let ends: Vec<_> = loads[1..].iter().map(|load| load.first_row).chain([row_bytes.len() as u64]).collect();
    let mut parts = VecDeque::from(parts);
    for column in columns {
        let mut lengths = column.cells.iter().map(|cell| cell.length);
        for (load, end) in loads.iter_mut().zip(&ends) {
            let mut wanted = 0;
            for length in lengths.by_ref().take((end - load.first_row) as usize) {
                wanted += length as usize;
                match load.cell_runs.last_chunk_mut() {
                    Some([count, last]) if *last == length => *count += 1,
                    _ => load.cell_runs.extend([1, length].into_iter().filter(|_| lists_cells)),
                }
            }
            while let Some(part) = parts.front_mut().filter(|_| wanted > 0) {
                let taken = part.split_to(wanted.min(part.len()));
                wanted -= taken.len();
                load.parts.push(taken);
                if part.is_empty() {
                    parts.pop_front();
                }
            }
        }
    }
    loads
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
        let loads = cut(&columns, parts, 3, true);
        let told = loads.iter().map(|it| (it.first_row, it.length, String::from_utf8(it.parts.concat()).unwrap()));
        assert_eq!(told.collect::<Vec<_>>(), [(0, 4, "abAB".into()), (3, 5, "ccccc".into()), (4, 2, "dD".into())]);
        assert_eq!(loads[0].cell_runs, [1, 0, 2, 1, 1, 0, 2, 1]);
    }
}
