//! Checks a data folder. It only reads, and takes no lock, so servers may be changing the folder meanwhile.

mod coverage;
mod damage;
mod journal;
mod losses;
mod segments;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use headrace_journal::{Folder, LocalFiles};
use headrace_ledger::Ledger;
use headrace_protocol::{Error, ErrorKind, Result, size};
use serde::Serialize;

use self::coverage::Coverage;
use self::damage::{DamagedFile, note_torn};
use self::losses::{Losses, LostRow};
use self::segments::Sweep;
use super::finding::Finding;
use crate::output::counted;

const RESTORE: &str = "restore the folder from a copy, or remove it and load a checkpoint";

/// `--json` shows these names.
#[derive(Default, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub findings: Vec<(&'static str, Finding)>,
    deployment: Option<String>,
    /// `None` without a journal to tell.
    partitions: Option<BTreeMap<String, Holding>>,
    damaged_files: Vec<DamagedFile>,
    lost_rows: Vec<LostRow>,
    /// Those that have cells, and no files in this folder.
    units_elsewhere: Vec<u32>,
}

#[derive(Serialize)]
struct Holding {
    rows: u64,
    bytes: u64,
}

/// `None` if it is no data folder.
pub fn examine(path: &Path) -> Option<Report> {
    let folder = Folder { files: Arc::new(LocalFiles), path: path.to_owned() };
    let has_journal = folder.journal_files().is_ok_and(|files| !files.is_empty());
    let has_segments = || segments::list(&folder).is_ok_and(|files| !files.is_empty());
    if !(folder.label_path().exists() || has_journal || has_segments()) {
        return None;
    }
    let mut report = Report::default();
    if let Ok(deployment) = report.check_label(&folder) {
        let ledger = report.check_journal(&folder);
        if let Err(cause) = report.check_cells(&folder, deployment, ledger) {
            report.findings.push(("cells", Finding::broken(cause, "run this again, as the folder's user")));
        }
    }
    Some(report)
}

impl Report {
    /// After a failure, nothing is known of the other files' format.
    fn check_label(&mut self, folder: &Folder) -> Result<Option<u64>> {
        let (deployment, label) = (folder.identify(), folder.label_path());
        let finding = match &deployment {
            Ok(Some(id)) => Finding::fine(format!("the data folder of deployment {id:016x}")),
            Ok(None) => {
                Finding::warning(format!("{label:?} is missing"), "start the controller, which writes it again")
            }
            Err(cause) if cause.kind() == ErrorKind::CorruptData => {
                self.damaged_files.push(DamagedFile::new(&label, cause));
                Finding::broken(cause, "copy it from another host; or remove it, and the controller writes it again")
            }
            Err(cause) => Finding::broken(cause, "see to that, and check again"),
        };
        self.deployment = deployment.iter().flatten().next().map(|id| format!("{id:016x}"));
        self.findings.push(("label", finding));
        deployment
    }

    fn check_journal(&mut self, folder: &Folder) -> Option<Ledger> {
        if !folder.controller().exists() && folder.units().exists() {
            self.findings.push(("journal", Finding::fine("none here; the folder on the controller's host has it")));
            return None;
        }
        let mut ledger = journal::recover(folder);
        let finding = match &mut ledger {
            Ok(ledger) => self.describe(ledger, journal::torn_write(folder)),
            Err(cause) => self.blame_journal(folder, cause),
        };
        self.findings.push(("journal", finding));
        ledger.ok()
    }

    fn describe(&mut self, ledger: &mut Ledger, torn_write: Option<String>) -> Finding {
        let holdings = ledger.statistics().partitions.into_iter();
        let holdings =
            self.partitions.insert(holdings.map(|it| (it.name, Holding { rows: it.rows, bytes: it.bytes })).collect());
        let rows = counted(holdings.values().map(|it| it.rows).sum(), "row");
        let items = holdings.iter().map(|(name, Holding { rows, bytes })| {
            format!("partition {name:?}: {}, {}", counted(*rows, "row"), size::display(*bytes))
        });
        let detail = format!("whole; it has {rows} in {}", counted(holdings.len() as u64, "partition"));
        Finding::fine(detail + &note_torn(torn_write.as_slice())).with(items)
    }

    fn blame_journal(&mut self, folder: &Folder, cause: &Error) -> Finding {
        let files = journal::damaged_files(folder, cause);
        let others = Vec::from_iter(files.iter().map(|it| it.damage.clone()).filter(|it| *it != cause.to_string()));
        self.damaged_files.extend(files);
        let remedy = if cause.kind() == ErrorKind::CorruptData { RESTORE } else { "see to that, and check again" };
        Finding::broken(cause, remedy).with(others)
    }

    fn check_cells(&mut self, folder: &Folder, deployment: Option<u64>, ledger: Option<Ledger>) -> Result<()> {
        let mut live = ledger.map(|ledger| Coverage::of(ledger.stored_cells().map(|cell| cell.slice)));
        let mut sweep = Sweep::of(folder, deployment, live.as_mut())?;
        // A listing can miss a file that is being renamed.
        if live.as_ref().is_some_and(|live| !live.is_whole()) {
            sweep = Sweep::of(folder, deployment, live.as_mut())?;
        }
        self.findings.push(("segments", sweep.judge_indexes()));
        self.damaged_files.append(&mut sweep.bad_indexes);
        let (finding, files) = match live {
            Some(live) => {
                let losses = Losses::of(folder, &live, &sweep)?;
                let finding = losses.judge();
                (self.lost_rows, self.units_elsewhere) = (losses.rows, Vec::from_iter(losses.units_elsewhere));
                (finding, losses.files)
            }
            None => sweep.judge_cells_alone(),
        };
        self.findings.push(("cells", finding));
        self.damaged_files.extend(files);
        Ok(())
    }
}
