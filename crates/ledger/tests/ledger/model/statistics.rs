//! The counts that the ledger keeps up to date, against a recount.

use super::{FIELDS, PARTITIONS, World};

impl World {
    pub fn check_statistics(&mut self) {
        let statistics = self.bench.ledger.statistics();
        for partition in PARTITIONS {
            let told = statistics.partitions.iter().find(|it| it.name == partition).cloned().unwrap_or_default();
            let cells = self.rows_of(partition).flat_map(|row| row.cells.values());
            let lost = cells.filter(|cell| self.is_lost(cell));
            assert_eq!(told.lost_cells, lost.count() as u64, "lost cells");
            assert_eq!(told.bare_rows, self.rows_of(partition).filter(|row| row.cells.is_empty()).count() as u64);
            assert_eq!((told.limit, told.waiting_puts), (self.limit_of(partition), self.waiting_puts(partition)));
            for field in FIELDS {
                let told = told.fields.get(field).map_or([0; 2], |it| [it.rows, it.unfinished_rows]);
                let ready = self.rows_of(partition).filter(|row| self.has_fields(row, &[field]));
                let growing =
                    self.rows_of(partition).filter_map(|row| row.cells.get(field)).filter(|it| it.is_unfinished);
                assert_eq!(told, [ready.count(), growing.count()].map(|it| it as u64), "rows of {field}");
            }
        }
        let with_bytes = self.store.rows.iter().filter(|row| row.cells.values().any(|cell| !cell.bytes.is_empty()));
        assert_eq!(statistics.rows_by_unit.values().sum::<u64>(), with_bytes.count() as u64, "rows in units");
    }
}
