//! Reads the journal as a controller does at its start, without taking it over.

use headrace_journal::{Chain, Folder};
use headrace_ledger::{Allowance, Ledger, Recovery};
use headrace_protocol::{Error, Result};

use super::damage::{DamagedFile, insist};

pub fn recover(folder: &Folder) -> Result<Ledger> {
    insist(|| {
        let mut recovery = Recovery::new(1, Allowance::Exactly(u64::MAX));
        Chain::find(folder, u64::MAX)?.replay(|entry| recovery.replay(entry))?;
        recovery.finish().map_err(|cause| cause.context(format_args!("the journal in {:?}", folder.controller())))
    })
}

/// Where it is, if the journal ends with one.
pub fn torn_write(folder: &Folder) -> Option<String> {
    let files = folder.journal_files().ok()?;
    let (path, survey) = files.iter().rev().find_map(|path| Some((path, folder.survey_log(path, u64::MAX).ok()??)))?;
    Some(format!("at byte {} of {path:?}", survey.torn_at?))
}

/// A recovery stops at the first, with `cause`.
pub fn damaged_files(folder: &Folder, cause: &Error) -> Vec<DamagedFile> {
    let files = folder.journal_files().unwrap_or_default().into_iter().filter_map(|path| {
        if cause.to_string().contains(&format!("{path:?}")) {
            return Some(DamagedFile::new(&path, cause));
        }
        let damage = insist(|| folder.survey_log(&path, u64::MAX)).err().filter(|_| path.exists())?;
        Some(DamagedFile::new(&path, damage))
    });
    files.collect()
}
