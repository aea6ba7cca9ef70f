//! What is needed of a file system.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use headrace_protocol::{Error, error};
use rustix::fs::{FallocateFlags, OFlags, fallocate, statvfs};
use rustix::io::retry_on_intr;

/// What has not been synced may be lost in a power cut, in any part. That goes for names too.
pub trait Files: Send + Sync {
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// Its parent must exist, and it may. It is then closed to others, if it is this user's; returns whether it is.
    fn create_folder(&self, folder: &Path) -> io::Result<bool>;
    fn remove_folder(&self, folder: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Fails if there is one.
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn open(&self, path: &Path, for_writing: bool) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn free_bytes(&self, folder: &Path) -> io::Result<u64>;
}

pub trait File: Send {
    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn length(&self) -> io::Result<u64>;
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn punch(&self, offset: u64, length: u64) -> io::Result<()>;
    /// After a failure, what was written since the last sync may read back and yet never reach the disk.
    fn sync(&self) -> io::Result<()>;
}

pub fn is_out_of_room(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}

/// `action` is what could not be done to `path`.
pub fn failure_of(action: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| match cause.kind() {
        _ if is_out_of_room(&cause) => error!(StoreFull, "cannot {action} {path:?}: {cause}"),
        ErrorKind::PermissionDenied | ErrorKind::NotADirectory | ErrorKind::ReadOnlyFilesystem => {
            error!(InvalidInput, "cannot {action} {path:?}: {cause}")
        }
        _ => error!(Unavailable, "cannot {action} {path:?}: {cause}"),
    }
}

/// The operating system's.
pub struct LocalFiles;

fn options() -> fs::OpenOptions {
    // Opening a pipe would block.
    fs::File::options().read(true).mode(0o600).custom_flags(OFlags::NONBLOCK.bits() as i32).clone()
}

impl Files for LocalFiles {
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create_folder(&self, folder: &Path) -> io::Result<bool> {
        match DirBuilder::new().mode(0o700).create(folder) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            created => return created.map(|()| true),
        }
        let found = fs::metadata(folder)?;
        let is_own = found.uid() == rustix::process::geteuid().as_raw();
        if is_own && found.is_dir() && found.mode() & 0o077 != 0 {
            fs::set_permissions(folder, Permissions::from_mode(found.mode() & !0o077))?;
        }
        Ok(is_own)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        fs::remove_dir(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        fs::File::open(folder)?.sync_all()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(options().write(true).create_new(true).open(path)?))
    }

    fn open(&self, path: &Path, for_writing: bool) -> io::Result<Box<dyn File>> {
        Ok(Box::new(options().write(for_writing).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn free_bytes(&self, folder: &Path) -> io::Result<u64> {
        let space = statvfs(folder)?;
        Ok(space.f_bavail * space.f_frsize)
    }
}

impl File for fs::File {
    fn read_at(&self, target: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(target, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn punch(&self, offset: u64, length: u64) -> io::Result<()> {
        Ok(retry_on_intr(|| fallocate(self, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length))?)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
