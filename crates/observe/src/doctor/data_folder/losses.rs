//! Works out whose cells were not found.

use std::collections::BTreeSet;

use headrace_journal::{Flaw, Folder};
use headrace_ledger::StoredCell;
use headrace_protocol::{Result, RowId, UnitId, quote_some};
use serde::Serialize;

use super::coverage::Coverage;
use super::damage::DamagedFile;
use super::journal;
use super::segments::Sweep;
use crate::doctor::finding::Finding;
use crate::output::counted;

const ROWS_SHOWN: usize = 20;

/// `--json` shows these names.
#[derive(Serialize)]
pub struct LostRow {
    partition: String,
    id: RowId,
    key: Option<String>,
    fields: Vec<String>,
}

#[derive(Default)]
pub struct Losses {
    pub rows: Vec<LostRow>,
    /// Apart from those whose index is damaged.
    pub files: Vec<DamagedFile>,
    pub units_elsewhere: BTreeSet<UnitId>,
    cells_elsewhere: u64,
}

impl Losses {
    /// Reads the journal again. Space is never reused, so a cell that is still live has been all along, and any other
    /// may have been freed under the sweep.
    pub fn of(folder: &Folder, live: &Coverage, sweep: &Sweep) -> Result<Self> {
        let mut losses = Self::default();
        if live.is_whole() {
            return Ok(losses);
        }
        // The journal hears of a unit before that has a folder.
        let (units, ledger) = (folder.visible_units()?, journal::recover(folder)?);
        let keepers = BTreeSet::from_iter(units.iter().map(|&unit| ledger.keeper_of(unit)));
        // A unit's folder goes only once its heir has one beside it.
        let were_removed = units.is_empty() && folder.units().exists();
        let mut lost = Vec::new();
        for cell in ledger.stored_cells().filter(|cell| live.lacks(cell.slice)) {
            let keeper = ledger.keeper_of(cell.unit);
            if were_removed || keepers.contains(&keeper) {
                lost.push(cell.slice);
                losses.add(&cell);
            } else {
                losses.units_elsewhere.insert(keeper);
                losses.cells_elsewhere += 1;
            }
        }
        let lost = Coverage::of(lost.into_iter());
        losses.files.extend(sweep.bad_spans.iter().filter_map(|file| file.describe(|span| lost.lacks(span))));
        let headless = sweep.headless.iter().filter(|_| !lost.is_whole());
        losses.files.extend(headless.map(|it| DamagedFile::new(it, Flaw::Damage("it has no index".into()).of(it))));
        Ok(losses)
    }

    pub fn judge(&self) -> Finding {
        let elsewhere = match self.cells_elsewhere {
            0 => String::new(),
            cells => format!(
                "; not checked: {} of the units {}, whose files are on other hosts' disks, or else are lost",
                counted(cells, "cell"),
                quote_some(&Vec::from_iter(&self.units_elsewhere))
            ),
        };
        if self.rows.is_empty() {
            let all = if elsewhere.is_empty() { "all are there, and" } else { "those of this folder's units" };
            return Finding::fine(format!("{all} pass their checksums{elsewhere}"));
        }
        let rows = self.rows.iter().take(ROWS_SHOWN).map(|LostRow { partition, id, key, fields }| {
            let row = key.as_ref().map_or_else(|| format!("row {id}"), |key| format!("key {key:?}"));
            format!("{row} of {partition:?} has lost {}", quote_some(fields))
        });
        let more = self.rows.len().saturating_sub(ROWS_SHOWN);
        let more = (more > 0).then(|| format!("and {more} more, which --json lists"));
        let cause = format!("damaged or in no file, in {}{elsewhere}", counted(self.rows.len() as u64, "row"));
        Finding::broken(cause, "restore the files from a copy, or start the servers and write or clear those rows")
            .with(self.files.iter().map(|file| file.damage.clone()).chain(rows).chain(more))
    }

    fn add(&mut self, &StoredCell { partition, row: id, key, field, .. }: &StoredCell<'_>) {
        match self.rows.last_mut().filter(|last| last.id == id && last.partition == partition) {
            Some(last) if last.fields.last().is_some_and(|known| known == field) => {}
            Some(last) => last.fields.push(field.into()),
            None => {
                let (partition, key) = (partition.into(), key.map(Into::into));
                self.rows.push(LostRow { partition, id, key, fields: vec![field.into()] });
            }
        }
    }
}
