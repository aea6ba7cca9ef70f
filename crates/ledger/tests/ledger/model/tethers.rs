//! Public keys, and the cells that are tethered to them.

use headrace_protocol::ErrorKind;
use headrace_protocol::messages::{ClearUntethered, FieldList, ListFields, PUBLIC_PARTITION, Retag};

use super::World;
use super::state::Row;
use super::writing::require;
use crate::support::{Name, Tag, by_key, encode_tag, kind};

impl World {
    /// Whether it is public, and a cell is tethered to it.
    pub fn is_tethered(&self, row: &Row) -> bool {
        let mut cells = self.store.rows.iter().flat_map(|row| row.cells.values());
        row.partition == PUBLIC_PARTITION && row.key.is_some() && cells.any(|cell| cell.tether == row.key)
    }

    pub fn list_fields(&mut self, partition: Name) {
        let keys = self.random_keys();
        let told = self.bench.ask(ListFields { partition: partition.into(), rows: by_key(&keys) }).unwrap();
        let list = |row: &Row| {
            let names =
                |test: &dyn Fn(Name) -> bool| row.cells.keys().filter(|it| test(it)).map(|&it| it.into()).collect();
            FieldList {
                exists: true,
                ready: names(&|field| self.has_fields(row, &[field])),
                unfinished: names(&|field| row.cells[field].is_unfinished),
                tethered: row
                    .cells
                    .iter()
                    .filter_map(|(&field, cell)| Some((field.into(), cell.tether.clone()?)))
                    .collect(),
            }
        };
        assert_eq!(
            told.rows,
            Vec::from_iter(keys.iter().map(|key| self.find(partition, key).map(list).unwrap_or_default()))
        );
    }

    pub fn clear_untethered(&mut self) {
        let stale = if self.dice.percent(50) { self.random_keys() } else { Vec::new() };
        let is_due = |row: &&Row| row.was_tethered || row.key.as_ref().is_some_and(|key| stale.contains(key));
        let due = self.rows_of(PUBLIC_PARTITION).filter(is_due).filter(|row| !self.is_tethered(row));
        let ids: Vec<_> = due.map(|row| row.id).collect();
        assert_eq!(self.bench.ask(ClearUntethered { stale: by_key(&stale) }).unwrap().ids, ids);
        self.store.rows.retain(|row| !ids.contains(&row.id));
    }

    /// A tag is written too, so that of a linked key stays.
    pub fn retag(&mut self, partition: Name) {
        let (keys, tag) = (self.random_keys(), Tag::from([("tokens".into(), self.dice.below(4) as i64)]));
        let rows = || keys.iter().filter_map(|key| self.find(partition, key));
        let ids: Vec<_> = rows().map(|row| row.id).collect();
        let expected = require(!rows().any(|row| self.is_tethered(row)), ErrorKind::InvalidInput);
        let tags = keys.iter().map(|_| encode_tag(&tag)).collect();
        assert_eq!(
            kind(self.bench.ask(Retag { partition: partition.into(), rows: by_key(&keys), tags })).map(drop),
            expected
        );
        let changed = self.store.rows.iter_mut().filter(|row| expected.is_ok() && ids.contains(&row.id));
        changed.for_each(|row| row.tag = tag.clone());
    }
}
