//! The controller's journal: a chain of numbered files, of which only the newest is written to.
//!
//! A controller creates the next file *before* it reads the others, and looks for a next file *after* each sync. So of
//! two that both believe the journal theirs, the earlier never confirms what the later has not read. That takes no lock.

mod chain;

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use headrace_protocol::messages::journal::Entry;
use headrace_protocol::{Error, Result, error};

pub use self::chain::Chain;
use self::chain::{MAGIC, path_of};
use crate::files::{File, failure_of, is_out_of_room};
use crate::folder::{Folder, JOURNAL_EXTENSION as EXTENSION};
use crate::log::{FRAMES_OFFSET, Header, Tail};

/// Zeros that are kept written ahead, so that takes and clears can go on when the disk is full. They also spare each
/// sync the file system's own bookkeeping.
pub const RESERVE_BYTES: u64 = 512 << 10;
const EXTENSION_BYTES: u64 = RESERVE_BYTES / 2;

struct Current {
    number: u64,
    file: Box<dyn File>,
    /// Behind what is synced.
    tail: Tail,
    length: u64,
}

pub struct Journal {
    folder: Folder,
    deployment: u64,
    salt: u64,
    /// The oldest file that is needed.
    first: u64,
    /// Of the entries in the files from `first` on, and of those since the restatement began.
    bytes: u64,
    restatement: Option<(u64, u64)>,
    current: Option<Current>,
    /// The file that takes over. Once there is one, nothing more may be written to the current one.
    next: Option<(u64, Box<dyn File>)>,
    /// The current file is no longer trusted, or has served its purpose.
    wants_next: bool,
    shortage: Option<Error>,
    is_deposed: bool,
    obsolete: Vec<PathBuf>,
}

impl Journal {
    /// Takes the journal over, and has `read` replay it. If there is none, a new deployment is named `nonce`. If it is
    /// damaged or `read` fails, nothing is changed.
    pub fn open<T>(folder: &Folder, nonce: u64, read: impl FnOnce(&mut Chain) -> Result<T>) -> Result<(Self, T)> {
        folder.identify()?;
        folder.create(&folder.controller())?;
        let (number, file) = fence(folder)?;
        let outcome = Chain::find(folder, number).and_then(|mut chain| Ok((read(&mut chain)?, chain.into_last()?)));
        let (state, last) = outcome.inspect_err(|_| _ = folder.files.remove(&path_of(folder, number)))?;
        let mut journal = Self {
            folder: folder.clone(),
            deployment: last.as_ref().map_or(nonce, |last| last.deployment),
            salt: nonce,
            first: last.as_ref().map_or(number, |last| last.first),
            bytes: last.as_ref().map_or(0, |last| last.bytes),
            restatement: None,
            current: last.map(|last| adopt(folder, &last)).transpose()?,
            next: Some((number, file)),
            wants_next: true,
            shortage: None,
            is_deposed: false,
            obsolete: Vec::new(),
        };
        journal.go_on_to_next()?;
        folder.label(journal.deployment, nonce)?;
        Ok((journal, state))
    }

    pub fn deployment(&self) -> u64 {
        self.deployment
    }

    /// Of the entries that a recovery would read.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// That a recovery would read.
    pub fn file_count(&self) -> u64 {
        self.newest() - self.first + 1
    }

    /// Why it is living on its reserve, if it is.
    pub fn shortage(&self) -> Option<&Error> {
        self.shortage.as_ref()
    }

    /// What is left of the zeros that are written ahead.
    pub fn reserve_bytes(&self) -> u64 {
        self.current.as_ref().map_or(0, |it| it.length.saturating_sub(it.tail.end))
    }

    /// Whether another controller has taken over, after which all calls fail.
    pub fn is_deposed(&self) -> bool {
        self.is_deposed
    }

    /// Returns once the entry would survive a power cut. After a failure, only the same entry may be appended next.
    pub fn append(&mut self, entry: &Entry) -> Result<()> {
        self.go_on_to_next()?;
        let current = self.current.as_mut().expect("an open journal has a file");
        let path = path_of(&self.folder, current.number);
        // Only a write that finds no room is known to have left the file sound.
        let tail = current.tail.write(&*current.file, entry).inspect_err(|it| self.wants_next = !is_out_of_room(it));
        let tail = tail.map_err(failure_of("write", &path))?;
        current.length = current.length.max(tail.end);
        let extended = if self.shortage.is_none() { current.extend(tail.end) } else { Ok(None) };
        let synced = extended.and_then(|shortage| current.file.sync().map(|()| shortage));
        let shortage = synced.inspect_err(|_| self.wants_next = true).map_err(failure_of("write", &path))?;
        self.shortage = self.shortage.take().or(shortage.map(failure_of("extend", &path)));
        self.check_is_newest()?;
        let current = self.current.as_mut().expect("an open journal has a file");
        let added = tail.end - std::mem::replace(&mut current.tail, tail).end;
        self.wants_next = tail.write_receipt(&*current.file, false).is_err();
        self.bytes += added;
        self.restatement.iter_mut().for_each(|(_, bytes)| *bytes += added);
        Ok(())
    }

    /// For a quiet moment: notices a successor, and room on a disk that was full.
    pub fn look_around(&mut self) -> Result<()> {
        self.go_on_to_next()?;
        self.check_is_newest()?;
        if let Some(current) = self.current.as_mut().filter(|_| self.shortage.is_some()) {
            // Some file systems tell of a lack of room only at the sync.
            match current.extend(current.tail.end).and_then(|shortage| current.file.sync().map(|()| shortage)) {
                Ok(None) => self.shortage = None,
                Ok(Some(_)) => {}
                Err(_) => self.wants_next = true,
            }
        }
        Ok(())
    }

    /// The entries from the next on are going to make all before them needless.
    pub fn begin_restatement(&mut self) {
        (self.restatement, self.wants_next) = (Some((self.number_of_next(), 0)), true);
    }

    /// They have. That takes effect with the next call that writes.
    pub fn end_restatement(&mut self) {
        if let Some(restatement) = self.restatement.take() {
            ((self.first, self.bytes), self.wants_next) = (restatement, true);
        }
    }

    /// Files that are no longer needed. They must be removed in this order, which can take long.
    pub fn take_obsolete(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.obsolete)
    }

    fn newest(&self) -> u64 {
        self.next.as_ref().map(|(number, _)| *number).or(self.current.as_ref().map(|it| it.number)).unwrap_or(0)
    }

    fn number_of_next(&self) -> u64 {
        self.newest() + u64::from(self.next.is_none())
    }

    /// It lists the folder, since a successor's first file may be gone again, and NFS remembers names that were absent.
    pub fn check_is_newest(&mut self) -> Result<()> {
        let numbers = self.folder.numbers_in(&self.folder.controller(), EXTENSION)?;
        self.is_deposed |= numbers.last() != Some(&self.newest());
        if self.is_deposed { Err(self.deposition()) } else { Ok(()) }
    }

    fn deposition(&self) -> Error {
        error!(Unavailable, "another controller has taken over {:?}, or it has been removed", self.folder.path)
    }

    /// All of the new file is written anew at each attempt, so none rests on one that has failed.
    fn go_on_to_next(&mut self) -> Result<()> {
        if !self.wants_next {
            return Ok(());
        }
        let (number, path) = (self.number_of_next(), path_of(&self.folder, self.number_of_next()));
        if self.next.is_none() {
            self.create_next(number)?;
        }
        self.check_is_newest()?;
        let (predecessor, length) = self.current.as_ref().map_or((0, 0), |it| (it.number, it.tail.end));
        let header = Header::new(MAGIC, self.deployment, self.salt ^ number, [self.first, predecessor, length]);
        let (_, file) = self.next.as_ref().expect("it was just created");
        let begin = || {
            let (tail, mut length) = (header.write(&**file)?, FRAMES_OFFSET);
            let shortage = extend(&**file, &mut length, tail.end)?;
            file.sync()?;
            self.folder.files.sync_folder(&self.folder.controller()).map(|()| (tail, length, shortage))
        };
        let mut begun = begin();
        // Only then is the old reserve given up this early: until the new header is there, a successor may read past it.
        if begun.as_ref().map_or_else(is_out_of_room, |(.., shortage)| shortage.is_some()) {
            self.current.iter().for_each(|current| _ = current.file.truncate(length));
            begun = begin();
        }
        let (tail, length, shortage) = begun.map_err(failure_of("write", &path))?;
        self.shortage = shortage.map(failure_of("extend", &path));
        self.check_is_newest()?;
        let (_, file) = self.next.take().expect("it was just written");
        _ = tail.write_receipt(&*file, false);
        if let Some(Current { file, tail, .. }) = self.current.replace(Current { number, file, tail, length }) {
            _ = tail.write_receipt(&*file, true).and_then(|()| file.truncate(tail.end)).and_then(|()| file.sync());
        }
        self.wants_next = false;
        let numbers = self.folder.numbers_in(&self.folder.controller(), EXTENSION).unwrap_or_default();
        self.obsolete = numbers.into_iter().filter(|&it| it < self.first).map(|it| path_of(&self.folder, it)).collect();
        Ok(())
    }

    fn create_next(&mut self, number: u64) -> Result<()> {
        let path = path_of(&self.folder, number);
        match self.folder.files.create(&path) {
            Err(cause) if matches!(cause.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => {
                self.is_deposed = true
            }
            created => self.next = Some((number, created.map_err(failure_of("create", &path))?)),
        }
        if self.is_deposed { Err(self.deposition()) } else { Ok(()) }
    }
}

impl Current {
    fn extend(&mut self, end: u64) -> io::Result<Option<io::Error>> {
        extend(&*self.file, &mut self.length, end)
    }
}

/// Keeps the reserve behind `end`. Returns why it cannot, if that is for want of room.
fn extend(file: &dyn File, length: &mut u64, end: u64) -> io::Result<Option<io::Error>> {
    const STEP_BYTES: usize = 64 << 10;
    static ZEROS: [u8; STEP_BYTES] = [0; STEP_BYTES];
    if *length < end + RESERVE_BYTES {
        while *length < end + RESERVE_BYTES + EXTENSION_BYTES {
            match file.write_at(&ZEROS, *length) {
                Err(cause) if is_out_of_room(&cause) => return Ok((*length < end + RESERVE_BYTES).then_some(cause)),
                written => *length += written.map(|()| STEP_BYTES as u64)?,
            }
        }
    }
    Ok(None)
}

/// Creates the file after the newest.
fn fence(folder: &Folder) -> Result<(u64, Box<dyn File>)> {
    let newest = || Ok::<_, Error>(folder.numbers_in(&folder.controller(), EXTENSION)?.last().copied().unwrap_or(0));
    loop {
        let number = newest()? + 1;
        let path = path_of(folder, number);
        match folder.files.create(&path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            Err(cause) => return Err(failure_of("create", &path)(cause)),
            Ok(file) if newest()? == number => return Ok((number, file)),
            Ok(_) => {}
        }
    }
}

/// What was read past the receipt may be in a cache alone, even after a sync. So it is written again.
fn adopt(folder: &Folder, last: &chain::Last) -> Result<Current> {
    let path = path_of(folder, last.number);
    let adopt = || {
        let (file, start) = (folder.files.open(&path, true)?, last.synced.min(last.tail.end));
        let mut unsure = vec![0; (last.tail.end - start) as usize];
        file.read_at(&mut unsure, start)?;
        file.write_at(&unsure, start)?;
        folder.files.sync_folder(&folder.controller())?;
        file.sync().map(|()| Current { number: last.number, file, tail: last.tail, length: last.tail.end })
    };
    adopt().map_err(failure_of("sync", &path))
}
