//! What only those who check a folder need to know of it. It changes nothing.

use std::io;
use std::path::{Path, PathBuf};

use headrace_protocol::Result;

use super::{Folder, JOURNAL_EXTENSION, LABEL, numbered};
use crate::files::File;
use crate::log::{Flaw, Reader};

/// Of a journal file, or of a segment's index.
pub struct LogSurvey {
    pub deployment: u64,
    /// The frames that are known to have been synced.
    pub receipted_frames: usize,
    /// Where a write begins that was cut short.
    pub torn_at: Option<u64>,
}

impl Folder {
    pub fn label_path(&self) -> PathBuf {
        self.path.join(LABEL)
    }

    /// Oldest first, with those that no longer count.
    pub fn journal_files(&self) -> Result<Vec<PathBuf>> {
        let numbers = self.numbers_in(&self.controller(), JOURNAL_EXTENSION)?;
        Ok(numbers.into_iter().map(|number| self.controller().join(numbered(number, JOURNAL_EXTENSION))).collect())
    }

    /// Of the log in a file's first `limit` bytes. `None` if it has no header, as when its first write was torn.
    pub fn survey_log(&self, path: &Path, limit: u64) -> Result<Option<LogSurvey>> {
        let survey = || self.survey_once(path, limit).map_err(|flaw| flaw.of(path));
        match survey()? {
            // A write that is under way looks torn, but not twice in the same place.
            Some(LogSurvey { torn_at: Some(first), .. }) => {
                Ok(survey()?.map(|again| LogSurvey { torn_at: again.torn_at.filter(|&it| it == first), ..again }))
            }
            other => Ok(other),
        }
    }

    fn survey_once(&self, path: &Path, limit: u64) -> Result<Option<LogSurvey>, Flaw> {
        let (file, mut magic) = (self.files.open(path, false)?, [0; 8]);
        // Any kind of log will do, and the header's checksum covers these bytes.
        if file.length()? >= magic.len() as u64 {
            file.read_at(&mut magic, 0)?;
        }
        let Some(mut reader) = Reader::open(self.files.open(path, false)?, magic)? else { return Ok(None) };
        let mut receipted_frames = 0;
        reader.limit = reader.limit.min(limit);
        while reader.next()?.is_some() {
            receipted_frames += usize::from(reader.tail.end <= reader.synced);
        }
        let torn_at = (!is_blank(&*file, reader.tail.end, reader.limit)?).then_some(reader.tail.end);
        Ok(Some(LogSurvey { deployment: reader.header.deployment.get(), receipted_frames, torn_at }))
    }
}

fn is_blank(file: &dyn File, start: u64, end: u64) -> io::Result<bool> {
    const STEP_BYTES: usize = 64 << 10;
    let (zeros, mut bytes) = (vec![0; STEP_BYTES], vec![0; STEP_BYTES]);
    for offset in (start..end).step_by(STEP_BYTES) {
        let length = (end - offset).min(STEP_BYTES as u64) as usize;
        file.read_at(&mut bytes[..length], offset)?;
        if bytes[..length] != zeros[..length] {
            return Ok(false);
        }
    }
    Ok(true)
}
