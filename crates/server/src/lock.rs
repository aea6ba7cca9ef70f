//! An `flock`, and whether it can be seen to work.

use std::io;
use std::path::Path;

use headrace_memory::fork::PrivateFd;
use rustix::fs::{FlockOperation, Mode, OFlags, flock, fstat, open};
use rustix::io::Errno;

/// It is on a file, since NFS shares only those locks between hosts.
pub struct Lock {
    pub file: PrivateFd,
    /// Whether it was seen to keep others out. Not every file system has locks.
    pub excludes: bool,
}

impl Lock {
    /// `None` if another has it, or its folder is gone.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let open = || PrivateFd::open(|| Ok(open(path, flags, Mode::RUSR | Mode::WUSR)?));
        let (file, rival) = match open().and_then(|file| Ok((file, open()?))) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let try_lock = |file| flock(file, FlockOperation::NonBlockingLockExclusive);
        let locked = try_lock(&file);
        if locked == Err(Errno::WOULDBLOCK) || fstat(&file)?.st_nlink == 0 {
            return Ok(None);
        }
        let excludes = locked.is_ok() && try_lock(&rival) == Err(Errno::WOULDBLOCK);
        Ok(Some(Self { file, excludes }))
    }
}
