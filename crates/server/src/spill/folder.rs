//! A server's own folder within each spill folder.
//!
//! It holds a lock there for as long as it lives. The kernel lets go of that however the process ends, so a folder
//! whose lock can be had is a dead server's.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use headrace_memory::fork::PrivateFd;
use headrace_net::random;
use headrace_protocol::{Result, error};
use rustix::fs::{FlockOperation, Mode, OFlags, flock, fstat, open, statvfs};
use rustix::io::Errno;

const PREFIX: &str = "headrace-";
const DIGITS: usize = 16;
const LOCK: &str = "lock";
const CLAIM_ATTEMPTS: usize = 16;

/// Removed, with all that is in them, when dropped.
#[derive(Default)]
pub struct Folders {
    paths: Vec<PathBuf>,
    locks: Vec<PrivateFd>,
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

    pub fn paths(&self) -> &[PathBuf] {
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
        self.paths.iter().for_each(|path| remove(path));
    }
}

fn claim_in(parent: &Path) -> io::Result<(PathBuf, PrivateFd)> {
    // The process may change its working directory later.
    let parent = std::path::absolute(parent)?;
    fs::create_dir_all(&parent)?;
    for entry in fs::read_dir(&parent)?.flatten().filter(is_a_servers) {
        if let Ok(Some(_held)) = lock(&entry.path()) {
            tracing::info!("removing {:?}, which a dead server has left", entry.path());
            remove(&entry.path());
        }
    }
    // A server that starts at the same moment may take the folder for a dead one's, until it is locked.
    for _ in 0..CLAIM_ATTEMPTS {
        let path = parent.join(format!("{PREFIX}{:0DIGITS$x}", u64::from_ne_bytes(random())));
        DirBuilder::new().mode(0o700).create(&path)?;
        if let Some(lock) = lock(&path).inspect_err(|_| remove(&path))? {
            return Ok((path, lock));
        }
    }
    Err(io::Error::other("something keeps removing new folders there"))
}

fn is_a_servers(entry: &fs::DirEntry) -> bool {
    let name = entry.file_name();
    let digits = name.to_str().and_then(|name| name.strip_prefix(PREFIX)).unwrap_or_default();
    let is_ours = |it: fs::Metadata| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw();
    digits.len() == DIGITS && digits.bytes().all(|it| it.is_ascii_hexdigit()) && entry.metadata().is_ok_and(is_ours)
}

/// `None` if another has it, or the folder is gone. It is on a file, since NFS shares only those locks between hosts.
fn lock(folder: &Path) -> io::Result<Option<PrivateFd>> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    let file = match PrivateFd::open(|| Ok(open(folder.join(LOCK), flags, Mode::RUSR | Mode::WUSR)?)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match flock(&file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => Ok(None),
        locked => Ok(locked.and_then(|()| fstat(&file))?.st_nlink.gt(&0).then_some(file)),
    }
}

fn remove(folder: &Path) {
    if let Err(cause) = fs::remove_dir_all(folder)
        && cause.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {folder:?}: {cause}");
    }
}
