//! Links, which read their source rows and write their own.

use std::collections::{HashMap, HashSet};

use headrace_trace::{Operation, Record};
use indexmap::IndexSet;

use super::rows::RowName;
use super::writing::tag_bytes_of;
use super::{Origin, Planned, Planner};
use crate::plan::{Action, Batch, Cell, Column, Manner};

/// How long reads show linked cells to be. A link does not tell, so this sizes a source that has to be filled in.
#[derive(Default)]
pub struct LinkedSizes(HashMap<Place, HashMap<RowName, u64>>);

/// A deployment, a partition and a field.
type Place = (u64, Option<String>, String);

fn place(record: &Record, field: &str) -> Place {
    (record.deployment, record.partition.clone(), field.into())
}

impl LinkedSizes {
    pub fn among(records: &[Record]) -> Self {
        let links = records.iter().filter(|record| record.operation == Operation::Link);
        let places = HashSet::<_>::from_iter(links.flat_map(|link| link.fields.iter().map(|field| place(link, field))));
        let mut sizes = HashMap::<_, HashMap<_, u64>>::new();
        let is_read = |it: &&Record| it.error.is_none() && matches!(it.operation, Operation::Get | Operation::Take);
        for read in records.iter().take_while(|_| !places.is_empty()).filter(is_read) {
            for column in read.columns.iter().filter(|column| places.contains(&place(read, &column.field))) {
                let sizes = sizes.entry(place(read, &column.field)).or_default();
                for (position, name) in RowName::all_in(read).enumerate() {
                    let size = sizes.entry(name).or_default();
                    *size = column.end(position).max(*size);
                }
            }
        }
        Self(sizes)
    }

    /// For each row of a link. 0 for one that is never read.
    fn of(&self, link: &Record, field: &str) -> impl Iterator<Item = u64> {
        let sizes = self.0.get(&place(link, field));
        RowName::all_in(link).map(move |name| name.each().filter_map(|it| sizes?.get(&it).copied()).max().unwrap_or(0))
    }
}

impl Planner {
    pub(super) fn link(&mut self, origin: Origin, record: &Record) -> Planned {
        let Some(source) = &record.source else { return (Action::Ask, Vec::new()) };
        let (partition, step) = (self.partition(record.deployment, &source.partition), self.next_step());
        let rows = Box::from_iter(
            source.keys.iter().map(|&key| self.rows.find_or_create(partition, RowName::by_key(key), step)),
        );
        // For each linked row, the position of its source among the distinct ones.
        let mut distinct = IndexSet::new();
        let places =
            Vec::from_iter(rows.iter().cycle().take(record.row_count()).map(|&row| distinct.insert_full(row).0));
        let columns = record.fields.iter().map(|field| {
            let mut cells = vec![Cell::default(); distinct.len()];
            for (&place, bytes) in places.iter().zip(self.linked_sizes.of(record, field)) {
                cells[place].bytes = bytes.max(cells[place].bytes);
            }
            Column::new(self.field(field), cells)
        });
        let mut read = Batch { columns: columns.collect(), rows: distinct.into_iter().collect(), unfinished: false };
        let mut after = self.look_up(Origin { partition, ..origin }, &mut read);
        let step = self.next_step();
        self.partitions[partition as usize].steps.push(step);
        self.has_sharing = true;

        let columns =
            read.columns.iter().map(|it| Column::new(it.field, places.iter().map(|&at| it.cells[at]).collect()));
        let batch = Batch { columns: columns.collect(), ..self.batch(origin.partition, record) };
        let (action, disturbed) = self.write(batch, tag_bytes_of(record), Manner::Link { partition, rows });
        after.extend(disturbed);
        (action, after)
    }
}
