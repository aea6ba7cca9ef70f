//! Reads every segment's index, and checks the spans that it names, one at a time.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use headrace_journal::{Flaw, Folder, LogSurvey, cells_offset, failure_of};
use headrace_protocol::spans::{INDEX_BYTES, SpanRecord};
use headrace_protocol::{Result, Slice, size};
use headrace_store::DISK_BLOCK_BYTES;

use super::coverage::Coverage;
use super::damage::{DamagedFile, insist, note_torn};
use crate::doctor::finding::Finding;
use crate::output::counted;

/// Servers may add files as fast as they are read.
const LISTINGS_MAX: usize = 16;
const READ_BYTES: usize = 1 << 20;

pub fn list(folder: &Folder) -> Result<Vec<PathBuf>> {
    let each = folder.visible_units()?.into_iter().map(|unit| folder.segments_of(unit));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

/// The spans of one file that have failed their check.
pub struct BadSpans {
    path: PathBuf,
    /// With where each is in the file.
    spans: Vec<(Slice, u64)>,
}

impl BadSpans {
    /// `None` if none of them matters.
    pub fn describe(&self, matters: impl Fn(Slice) -> bool) -> Option<DamagedFile> {
        let mut spans = self.spans.iter().filter(|(slice, _)| matters(*slice)).peekable();
        let (&&(_, first), path) = (spans.peek()?, &self.path);
        let bytes = size::display(spans.map(|(slice, _)| slice.length).sum());
        let how = format!("{bytes} of cells, from byte {first} on, cannot be read or fail their checksums");
        Some(DamagedFile::new(path, Flaw::Damage(how).of(path)))
    }
}

#[derive(Default)]
pub struct Sweep {
    files: u64,
    intact_bytes: u64,
    torn_writes: Vec<String>,
    /// Either their first write was torn, or their start has been wiped.
    pub headless: Vec<PathBuf>,
    pub bad_indexes: Vec<DamagedFile>,
    pub bad_spans: Vec<BadSpans>,
}

impl Sweep {
    /// Checks the spans that `live` lacks, or without it, all that were not freed.
    pub fn of(folder: &Folder, deployment: Option<u64>, mut live: Option<&mut Coverage>) -> Result<Self> {
        let (mut sweep, mut seen) = (Self::default(), BTreeSet::new());
        // What is moved out of a file meanwhile turns up under a new name.
        for _ in 0..LISTINGS_MAX {
            let mut paths = insist(|| list(folder))?;
            paths.retain(|path| seen.insert(path.clone()));
            for path in &paths {
                match insist(|| sweep.check(folder, path, deployment, live.as_deref_mut())) {
                    Ok(()) => {}
                    Err(_) if path.symlink_metadata().is_err() => continue,
                    Err(damage) => sweep.bad_indexes.push(DamagedFile::new(path, damage)),
                }
                sweep.files += 1;
            }
            if paths.is_empty() || live.as_ref().is_none_or(|live| live.is_whole()) {
                break;
            }
        }
        Ok(sweep)
    }

    pub fn judge_indexes(&self) -> Finding {
        let files = counted(self.files, "file");
        if self.bad_indexes.is_empty() {
            return Finding::fine(format!("{files}, with no damaged index{}", note_torn(&self.torn_writes)));
        }
        let cause =
            format!("the index is damaged in {} of {files}, which stops a unit's start", self.bad_indexes.len());
        Finding::broken(cause, "restore those files from a copy, or remove them to go on without their cells")
            .with(self.bad_indexes.iter().map(|file| file.damage.clone()))
    }

    /// With no journal to say which cells are needed.
    pub fn judge_cells_alone(&self) -> (Finding, Vec<DamagedFile>) {
        let files = Vec::from_iter(self.bad_spans.iter().filter_map(|file| file.describe(|_| true)));
        let finding = if files.is_empty() {
            let bytes = size::display(self.intact_bytes);
            Finding::fine(format!("{bytes} pass their checksums; only a journal can tell whether any are missing"))
        } else {
            let cause =
                format!("some are damaged in {}; only a journal can tell whose", counted(files.len() as u64, "file"));
            Finding::broken(cause, "restore those files from a copy, or write again the cells that reads fail on")
        };
        (finding.with(files.iter().map(|file| file.damage.clone())), files)
    }

    /// Fails if the index is damaged, and has then noted nothing.
    fn check(
        &mut self,
        folder: &Folder,
        path: &Path,
        deployment: Option<u64>,
        mut live: Option<&mut Coverage>,
    ) -> Result<()> {
        let Some(LogSurvey { deployment: own, receipted_frames, mut torn_at }) =
            folder.survey_log(path, INDEX_BYTES)?
        else {
            self.headless.push(path.to_owned());
            return Ok(());
        };
        let index = folder.read_index(path, deployment.unwrap_or(own)).map_err(failure_of("read", path))?;
        index.damage.map_or(Ok(()), |how| Err(Flaw::Damage(how).of(path)))?;
        let mut cells = Cells::open(path).map_err(failure_of("read", path))?;
        let mut spans = Vec::new();
        for (number, batch) in index.batches.iter().enumerate() {
            for (offset, record) in batch.spans() {
                if live.as_ref().is_some_and(|live| !live.lacks(record.slice)) {
                    continue;
                }
                let place = cells_offset(offset);
                match (cells.check(place, record), &mut live) {
                    (Span::Intact, Some(live)) => live.note_found(record.slice),
                    (Span::Intact, None) => self.intact_bytes += record.slice.length,
                    (Span::Punched, None) => {}
                    (Span::Bad, None) if number >= receipted_frames => torn_at = torn_at.or(Some(place)),
                    (Span::Bad | Span::Punched, _) => spans.push((record.slice, place)),
                }
            }
        }
        // On NFS, a file that another host has removed can no longer be read.
        if !spans.is_empty() && path.exists() {
            self.bad_spans.push(BadSpans { path: path.to_owned(), spans });
        }
        self.torn_writes.extend(torn_at.map(|place| format!("at byte {place} of {path:?}")));
        Ok(())
    }
}

enum Span {
    Intact,
    /// It fails its checksum, and has a block of zeros, as one that was freed may.
    Punched,
    Bad,
}

struct Cells {
    file: BufReader<File>,
    /// `None` after a failure.
    position: Option<u64>,
    blocks: Vec<u8>,
}

impl Cells {
    fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::with_capacity(READ_BYTES, File::open(path)?), position: None, blocks: Vec::new() })
    }

    fn check(&mut self, place: u64, record: SpanRecord) -> Span {
        match self.check_once(place, record) {
            // It may have been read while its block was being punched out.
            Span::Bad => {
                self.position = None;
                self.check_once(place, record)
            }
            other => other,
        }
    }

    /// A unit reads whole blocks too.
    fn check_once(&mut self, place: u64, SpanRecord { slice, checksum, .. }: SpanRecord) -> Span {
        let start = place / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
        if self.read(start, (place + slice.length).next_multiple_of(DISK_BLOCK_BYTES)).is_err() {
            return Span::Bad;
        }
        let mut blocks = self.blocks.chunks(DISK_BLOCK_BYTES as usize);
        if crc_fast::crc32_iscsi(&self.blocks[(place - start) as usize..][..slice.length as usize]) == checksum {
            Span::Intact
        } else if blocks.any(|block| block == [0; DISK_BLOCK_BYTES as usize]) {
            Span::Punched
        } else {
            Span::Bad
        }
    }

    fn read(&mut self, start: u64, end: u64) -> io::Result<()> {
        match self.position.take() {
            Some(position) => self.file.seek_relative(start as i64 - position as i64)?,
            None => _ = self.file.seek(SeekFrom::Start(start))?,
        }
        self.blocks.resize((end - start) as usize, 0);
        self.file.read_exact(&mut self.blocks).map(|()| self.position = Some(end))
    }
}
