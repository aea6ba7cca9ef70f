//! A unit's files: segments, each of which has an index and then cells.
//!
//! An heir moves its ancestors' files into its own folder, and removes theirs. An ancestor that is still running can
//! then neither add a file nor remove one. That takes no lock.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use headrace_protocol::messages::journal::Batch;
use headrace_protocol::spans::INDEX_BYTES;
use headrace_protocol::{Result, UnitId};
use prost::Message;

use crate::files::{File, failure_of};
use crate::folder::{Folder, number_of, numbered};
use crate::log::{Flaw, Header, Reader, Tail};

const MAGIC: [u8; 8] = *b"HRSEGMNT";
const EXTENSION: &str = ".cells";
const DRAFT_EXTENSION: &str = ".draft";

/// Where in its file a segment has the byte at that offset among its cells.
pub fn cells_offset(offset: u64) -> u64 {
    INDEX_BYTES + offset
}

#[derive(Default)]
pub struct SegmentIndex {
    /// Of its cells.
    pub length: u64,
    /// Up to the damage, if there is any.
    pub batches: Vec<Batch>,
    pub damage: Option<String>,
}

impl Folder {
    pub fn unit(&self, unit: UnitId) -> PathBuf {
        self.units().join(numbered(unit.into(), ""))
    }

    /// Those that have files here.
    pub fn visible_units(&self) -> Result<Vec<UnitId>> {
        Ok(self.numbers_in(&self.units(), "")?.into_iter().filter_map(|number| number.try_into().ok()).collect())
    }

    pub fn segments_of(&self, unit: UnitId) -> Result<Vec<PathBuf>> {
        let numbers = self.numbers_in(&self.unit(unit), EXTENSION)?;
        Ok(numbers.into_iter().map(|number| self.unit(unit).join(numbered(number, EXTENSION))).collect())
    }

    pub fn read_index(&self, path: &Path, deployment: u64) -> io::Result<SegmentIndex> {
        let file = self.files.open(path, false)?;
        let mut index = SegmentIndex { length: file.length()?.saturating_sub(INDEX_BYTES), ..SegmentIndex::default() };
        match read_batches(file, deployment, &mut index.batches) {
            Ok(()) => Ok(index),
            Err(Flaw::Damage(how)) => Ok(SegmentIndex { damage: Some(how), ..index }),
            Err(Flaw::Io(cause)) => Err(cause),
        }
    }

    /// Fails if the index of one of their segments is damaged. It changes nothing.
    pub fn check_indexes(&self, units: &[UnitId], deployment: u64) -> Result<()> {
        for &unit in units {
            for path in self.segments_of(unit)? {
                let damage = match self.read_index(&path, deployment) {
                    // Its unit may still be running.
                    Err(cause) if cause.kind() == ErrorKind::NotFound => None,
                    index => index.map_err(failure_of("read", &path))?.damage,
                };
                let advice = |how| Flaw::Damage(format!("{how}; to go on without its cells, remove it")).of(&path);
                damage.map_or(Ok(()), |how| Err(advice(how)))?;
            }
        }
        Ok(())
    }
}

fn read_batches(file: Box<dyn File>, deployment: u64, batches: &mut Vec<Batch>) -> Result<(), Flaw> {
    let Some(mut reader) = Reader::open(file, MAGIC)? else { return Ok(()) };
    if reader.header.deployment != deployment {
        return Err(Flaw::Damage("it is another deployment's".into()));
    }
    let mut end = 0;
    reader.limit = reader.limit.min(INDEX_BYTES);
    while let Some(body) = reader.next()? {
        let batch = Batch::decode(body).ok().filter(|batch| batch.offset >= end);
        let sound = batch.and_then(|batch| Some((batch.end()?, batch)));
        let (batch_end, batch) = sound.ok_or_else(|| Flaw::Damage("its index is malformed".into()))?;
        end = batch_end;
        batches.push(batch);
    }
    Ok(())
}

/// The folder of one running unit.
#[derive(Clone)]
pub struct UnitFolder {
    pub folder: Folder,
    pub path: PathBuf,
    unit: UnitId,
    deployment: u64,
}

/// A segment that gets its name only once it is on disk. It is removed if it is dropped before that.
pub struct Draft<'a> {
    owner: &'a UnitFolder,
    number: u64,
    pub file: Box<dyn File>,
    /// To remove.
    path: Option<PathBuf>,
}

impl UnitFolder {
    pub fn create(folder: &Folder, deployment: u64, unit: UnitId) -> Result<Self> {
        folder.check_belongs_to(deployment)?;
        folder.create(&folder.units())?;
        folder.label(deployment, unit.into())?;
        folder.create(&folder.unit(unit))?;
        Ok(Self { folder: folder.clone(), path: folder.unit(unit), unit, deployment })
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.path.join(numbered(number, EXTENSION))
    }

    /// Adds a batch to a segment, which is new unless it has a `tail`. `write_cells` is given its file.
    /// After a failure, nothing more may be added to it.
    pub fn append(
        &self,
        number: u64,
        tail: Option<Tail>,
        batch: &Batch,
        write_cells: impl FnOnce(&dyn File) -> io::Result<()>,
    ) -> io::Result<Tail> {
        let (files, path) = (&self.folder.files, self.segment(number));
        let file = if tail.is_some() { files.open(&path, true) } else { files.create(&path) }?;
        let next = tail.map_or_else(|| self.header(number).write(&*file), Ok)?.write(&*file, batch)?;
        write_cells(&*file)?;
        file.sync()?;
        if tail.is_none() {
            files.sync_folder(&self.path)?;
        }
        next.write_receipt(&*file, false).map(|()| next)
    }

    pub fn draft(&self, number: u64) -> io::Result<Draft<'_>> {
        let path = self.path.join(numbered(number, DRAFT_EXTENSION));
        Ok(Draft { owner: self, number, file: self.folder.files.create(&path)?, path: Some(path) })
    }

    /// Moves in the files of those of the units that have any here. Returns each segment's new number and its index.
    /// `numbers` are those that it has given out, for another attempt after a failure.
    pub fn take_over(
        &self,
        units: &[UnitId],
        numbers: &mut Vec<u64>,
        mut new_number: impl FnMut() -> u64,
    ) -> Result<Vec<(u64, SegmentIndex)>> {
        let files = &self.folder.files;
        for unit in self.folder.visible_units()?.into_iter().filter(|unit| units.binary_search(unit).is_ok()) {
            self.empty(unit, &mut || {
                numbers.push(new_number());
                numbers[numbers.len() - 1]
            })?;
        }
        // Before a copy is removed, the name of the other has to be on disk.
        for folder in [&self.path, &self.folder.units()] {
            files.sync_folder(folder).map_err(failure_of("sync", folder))?;
        }
        let indexes = numbers.iter().filter_map(|&number| {
            match self.folder.read_index(&self.segment(number), self.deployment) {
                // Its unit had removed it first.
                Err(cause) if cause.kind() == ErrorKind::NotFound => None,
                index => Some(index.map(|index| (number, index)).map_err(failure_of("read", &self.segment(number)))),
            }
        });
        let indexes = indexes.collect::<Result<_>>()?;
        // Otherwise it is its own heir that has taken some of them.
        files.list(&self.path).map(|_| indexes).map_err(failure_of("list", &self.path))
    }

    fn empty(&self, unit: UnitId, new_number: &mut impl FnMut() -> u64) -> Result<()> {
        let (files, ancestor) = (&self.folder.files, &self.folder.unit(unit));
        loop {
            let mut names = self.folder.list(ancestor)?;
            names.sort_unstable();
            for name in names {
                let path = ancestor.join(&name);
                let moved = match name {
                    _ if number_of(&name, EXTENSION).is_some() => files.rename(&path, &self.segment(new_number())),
                    _ if number_of(&name, DRAFT_EXTENSION).is_some() => files.remove(&path),
                    // It is not Headrace's to remove.
                    _ => files.rename(&path, &self.folder.units().join(format!("stray-{unit}-{name}"))),
                };
                match moved {
                    Err(cause)
                        if cause.kind() == ErrorKind::NotFound && self.folder.visible_units()?.contains(&self.unit) => {
                    }
                    moved => moved.map_err(failure_of("move", &path))?,
                }
            }
            // A power cut could otherwise take a move back, be it an earlier heir's, into a folder that is gone.
            files.sync_folder(&self.path).map_err(failure_of("sync", &self.path))?;
            match files.sync_folder(ancestor).and_then(|()| files.remove_folder(ancestor)) {
                Err(cause) if cause.kind() == ErrorKind::DirectoryNotEmpty => {}
                Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(failure_of("remove", ancestor)(cause)),
                _ => return Ok(()),
            }
        }
    }

    fn header(&self, number: u64) -> Header {
        Header::new(MAGIC, self.deployment, (u64::from(self.unit) << 40) ^ number, [0; 3])
    }
}

impl Draft<'_> {
    /// `batch` says which cells have been written to its file.
    pub fn publish(mut self, batch: &Batch) -> io::Result<()> {
        let (files, named) = (&self.owner.folder.files, self.owner.segment(self.number));
        // Nobody reads a draft, so its receipt need not wait for the sync.
        self.owner
            .header(self.number)
            .write(&*self.file)?
            .write(&*self.file, batch)?
            .write_receipt(&*self.file, false)?;
        self.file.sync()?;
        self.path.iter().try_for_each(|draft| files.rename(draft, &named))?;
        self.path = Some(named);
        files.sync_folder(&self.owner.path).map(|()| self.path = None)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.path.iter().for_each(|path| _ = self.owner.folder.files.remove(path));
    }
}
