//! A server's own folder within each spill folder.
//!
//! It holds a lock there for as long as it lives, on a file that says [who it is](crate::owner).

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use headrace_net::random;
use headrace_protocol::{Result, error};
use prost::Message;
use rustix::fs::{fdatasync, fstat, statvfs};

use crate::lock::Lock;
use crate::owner::{Fate, Owner};
use crate::paths::settled;

const PREFIX: &str = "headrace-";
const DIGITS: usize = 16;
const LOCK: &str = "lock";
const CLAIM_ATTEMPTS: usize = 16;

/// Removed, with all that is in them, when dropped.
#[derive(Default)]
pub struct Folders {
    paths: Vec<PathBuf>,
    locks: Vec<Lock>,
}

impl Folders {
    /// Also removes what dead servers have left in `parents`.
    pub fn claim(parents: &[PathBuf]) -> Result<Self> {
        let mut folders = Self::default();
        for parent in parents {
            let claimed = claim_in(parent).map_err(|cause| error!(InvalidInput, "cannot spill to {parent:?}: {cause}"));
            let (path, lock) = claimed?;
            folders.paths.push(path);
            folders.locks.push(lock);
        }
        Ok(folders)
    }

    pub fn paths(&self) -> &Vec<PathBuf> {
        &self.paths
    }

    /// Folders on one file system count once.
    pub fn free_bytes(&self) -> io::Result<u64> {
        let free = |path: &PathBuf| {
            let space = statvfs(path)?;
            Ok((fs::metadata(path)?.dev(), space.f_bavail * space.f_frsize))
        };
        Ok(self.paths.iter().map(free).collect::<io::Result<HashMap<_, _>>>()?.values().sum())
    }
}

impl Drop for Folders {
    fn drop(&mut self) {
        self.paths.iter().zip(self.locks.drain(..)).for_each(|(path, lock)| remove(path, lock));
    }
}

fn claim_in(parent: &Path) -> io::Result<(PathBuf, Lock)> {
    let parent = settled(parent)?;
    fs::create_dir_all(&parent)?;
    for folder in fs::read_dir(&parent)?.flatten().filter(is_a_servers).map(|entry| entry.path()) {
        if let Err(cause) = remove_if_abandoned(&folder) {
            tracing::debug!("leaving {folder:?}: {cause}");
        }
    }
    // A server that starts at the same moment may take the folder for a dead one's, until it is locked.
    for _ in 0..CLAIM_ATTEMPTS {
        let path = parent.join(format!("{PREFIX}{:0DIGITS$x}", u64::from_ne_bytes(random())));
        DirBuilder::new().mode(0o700).create(&path)?;
        match occupy(&path) {
            Ok(Some(lock)) => return Ok((path, lock)),
            failed => {
                _ = fs::remove_dir_all(&path);
                failed?;
            }
        }
    }
    Err(io::Error::other("something keeps removing new folders there"))
}

fn occupy(folder: &Path) -> io::Result<Option<Lock>> {
    let Some(lock) = Lock::take(&folder.join(LOCK))? else { return Ok(None) };
    let owner = Owner::this_process(folder, &lock.file, lock.excludes)?;
    let record = owner.encode_to_vec();
    if rustix::io::write(&lock.file, &record)? < record.len() {
        return Err(io::ErrorKind::StorageFull.into());
    }
    if !owner.is_on_a_local_file_system() {
        // The host that exports the folder has to see this before any cell is here.
        fdatasync(&lock.file)?;
    }
    Ok((fstat(&lock.file)?.st_nlink > 0).then_some(lock))
}

fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
    // An empty one has nothing to lose, and nothing that names its owner.
    if fs::remove_dir(folder).is_ok() {
        return Ok(());
    }
    let Some(lock) = Lock::take(&folder.join(LOCK))? else { return Ok(()) };
    match Owner::this_process(folder, &lock.file, lock.excludes)?.judge(&fs::read(folder.join(LOCK))?) {
        Fate::Dead => {
            tracing::info!("removing {folder:?}, which a dead server has left");
            remove(folder, lock);
        }
        Fate::Unknown => tracing::info!("leaving {folder:?}, whose server may be running"),
    }
    Ok(())
}

fn is_a_servers(entry: &fs::DirEntry) -> bool {
    let name = entry.file_name();
    let digits = name.to_str().and_then(|name| name.strip_prefix(PREFIX)).unwrap_or_default();
    let is_ours = |it: fs::Metadata| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw();
    digits.len() == DIGITS && digits.bytes().all(|it| it.is_ascii_hexdigit()) && entry.metadata().is_ok_and(is_ours)
}

/// The lock's file goes last, so that a removal which is cut short can be finished.
fn remove(folder: &Path, lock: Lock) {
    let removal = || {
        for entry in fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name() != LOCK) {
            let path = entry.path();
            if entry.file_type()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        fs::remove_file(folder.join(LOCK))?;
        // NFS keeps a name for a file as long as it is open.
        drop(lock);
        fs::remove_dir(folder)
    };
    if let Err(cause) = removal()
        && cause.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {folder:?}: {cause}");
    }
}
