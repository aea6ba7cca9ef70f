//! Finds the files of a journal that count, and reads them. It changes nothing.

use std::io::ErrorKind;
use std::path::PathBuf;

use headrace_protocol::messages::journal::Entry;
use headrace_protocol::{Result, ensure, error};
use prost::Message;

use crate::folder::{Folder, JOURNAL_EXTENSION as EXTENSION, numbered};
use crate::log::{FRAMES_OFFSET, Flaw, Reader, Tail};

pub const MAGIC: [u8; 8] = *b"HRJOURNL";

pub fn path_of(folder: &Folder, number: u64) -> PathBuf {
    folder.controller().join(numbered(number, EXTENSION))
}

pub struct Chain {
    folder: Folder,
    /// Newest first, with their numbers.
    unread: Vec<(u64, Reader)>,
    last: Option<Last>,
}

/// The end of a journal that has been read.
pub struct Last {
    pub deployment: u64,
    pub first: u64,
    /// Of all entries.
    pub bytes: u64,
    pub number: u64,
    pub synced: u64,
    pub tail: Tail,
}

fn open(folder: &Folder, number: u64) -> Result<Option<Reader>> {
    let path = path_of(folder, number);
    match folder.files.open(&path, false) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Err(error!(CorruptData, "{path:?} is missing")),
        file => file.map_err(Flaw::Io).and_then(|file| Reader::open(file, MAGIC)).map_err(|flaw| flaw.of(&path)),
    }
}

impl Chain {
    /// Of the files below a number. It has none if no journal has been begun.
    pub fn find(folder: &Folder, below: u64) -> Result<Self> {
        let of = |unread| Self { folder: folder.clone(), unread, last: None };
        let numbers = folder.numbers_in(&folder.controller(), EXTENSION)?;
        // One without a header was cut short at its start.
        let mut opened = numbers
            .iter()
            .rev()
            .filter(|&&it| it < below)
            .map(|&it| open(folder, it).map(|reader| Some(it).zip(reader)));
        let Some((number, newest)) = opened.find_map(Result::transpose).transpose()? else {
            return check_is_unused(folder, numbers.iter().copied().find(|&it| it < below)).map(|()| of(Vec::new()));
        };
        ensure!(!newest.is_closed, CorruptData, "{:?} is missing, or damaged", path_of(folder, number + 1));
        folder.check_belongs_to(newest.header.deployment.get())?;
        let (first, mut chain) = (newest.header.first.get(), vec![(number, newest)]);
        while let Some(&(later, Reader { header, .. })) = chain.last().filter(|(number, _)| *number > first) {
            let (number, length) = (header.predecessor.get(), header.predecessor_length.get());
            let damage = |number, how: &str| Flaw::Damage(how.into()).of(&path_of(folder, number));
            if !(first..later).contains(&number) {
                return Err(damage(later, "it follows no file of the journal"));
            }
            let reader = open(folder, number)?.filter(|reader| reader.header.deployment == header.deployment);
            let mut reader = reader.ok_or_else(|| damage(number, "its header is bad, or is another deployment's"))?;
            (reader.synced, reader.limit) = (length, reader.limit.min(length));
            chain.push((number, reader));
        }
        Ok(of(chain))
    }

    pub fn replay(&mut self, mut replay: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        while let Some((number, mut reader)) = self.unread.pop() {
            let path = path_of(&self.folder, number);
            let damage = |how: &dyn ToString| Flaw::Damage(how.to_string()).of(&path);
            while let Some(body) = reader.next().map_err(|flaw| flaw.of(&path))? {
                replay(Entry::decode(body).map_err(|cause| damage(&cause))?).map_err(|cause| damage(&cause))?;
            }
            let Reader { header, synced, tail, .. } = reader;
            let (first, before) = self.last.as_ref().map_or((number, 0), |last| (last.first, last.bytes));
            let (deployment, bytes) = (header.deployment.get(), before + tail.end - FRAMES_OFFSET);
            self.last = Some(Last { deployment, first, bytes, number, synced, tail });
        }
        Ok(())
    }

    pub(super) fn into_last(mut self) -> Result<Option<Last>> {
        self.replay(|_| Ok(())).map(|()| self.last)
    }
}

/// `headless` is a journal file that is there all the same.
fn check_is_unused(folder: &Folder, headless: Option<u64>) -> Result<()> {
    if folder.identify()?.is_none() && folder.list(&folder.units())?.is_empty() {
        return Ok(());
    }
    Err(match headless {
        Some(number) => Flaw::Damage("its header is bad".into()).of(&path_of(folder, number)),
        None => error!(
            CorruptData,
            "{:?} has no journal, although the folder has been in use; start the controller where its journal is, or \
             remove the whole folder to start afresh",
            folder.controller()
        ),
    })
}
