//! The counts that the ledger keeps up to date, against a recount.

use super::{PARTITIONS, World};

impl World {
    pub fn check_statistics(&mut self) {
        let statistics = self.bench.ledger.statistics();
        for partition in PARTITIONS {
            let told = statistics.partitions.iter().find(|it| it.name == partition).cloned().unwrap_or_default();
            let cells = self.rows_of(partition).flat_map(|row| row.cells.values());
            let lost = cells.filter(|bytes| bytes.first().is_some_and(|byte| byte.0 != self.bench.unit));
            assert_eq!(told.lost_cells, lost.count() as u64, "lost cells");
            assert_eq!(told.bare_rows, self.rows_of(partition).filter(|row| row.cells.is_empty()).count() as u64);
        }
        let with_bytes = self.store.rows.iter().filter(|row| row.cells.values().any(|bytes| !bytes.is_empty()));
        assert_eq!(statistics.rows_by_unit.values().sum::<u64>(), with_bytes.count() as u64, "rows in units");
    }
}
