//! A file that takes another's place only when it is whole and on disk.
//!
//! Locks may be local to a host, or absent, so nothing rests on them. Each save writes a file of its own in
//! `<target>.tmp/`, after removing those that it finds there. If one of them was still being written, its save fails, as
//! one of two saves at once should. A lock only lets the earlier one win.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use headrace_net::random;

const EXTENSION: &str = "headrace-draft";

/// Removed when dropped, unless it was published.
pub struct Draft {
    // Closed before it is removed, since NFS keeps a name for a file as long as it is open.
    file: File,
    place: Place,
    target: PathBuf,
}

struct Place {
    folder: PathBuf,
    path: PathBuf,
}

impl Draft {
    pub fn create(target: &Path) -> io::Result<Self> {
        let mut folder = target.as_os_str().to_owned();
        folder.push(".tmp");
        let folder = PathBuf::from(folder);
        remove_drafts(&folder)?;
        let path = folder.join(format!("{:016x}.{EXTENSION}", u64::from_ne_bytes(random())));
        let place = Place { folder, path };
        // A save that ends just now removes the folder.
        let file = place.create().or_else(|_| place.create())?;
        _ = file.try_lock();
        Ok(Self { file, place, target: target.into() })
    }

    pub fn publish(&mut self) -> io::Result<()> {
        self.file.sync_all().and_then(|()| fs::rename(&self.place.path, &self.target)).map_err(blame_rival)?;
        let folder = self.target.parent().filter(|folder| !folder.as_os_str().is_empty());
        File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(blame_rival)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A forked child may have the descriptor too.
        _ = self.file.unlock();
    }
}

impl Place {
    fn create(&self) -> io::Result<File> {
        match DirBuilder::new().mode(0o700).create(&self.folder) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
            _ => File::options().write(true).create_new(true).mode(0o600).open(&self.path).map_err(blame_rival),
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
        _ = fs::remove_dir(&self.folder);
    }
}

fn remove_drafts(folder: &Path) -> io::Result<()> {
    let drafts: Vec<_> = match fs::read_dir(folder) {
        Ok(entries) => {
            let paths = entries.flatten().map(|entry| entry.path());
            paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION)).collect()
        }
        // A draft in the folder's own place.
        Err(cause) if cause.kind() == ErrorKind::NotADirectory => vec![folder.into()],
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        Err(cause) => return Err(cause),
    };
    for draft in drafts {
        // Opening a pipe could block.
        let file = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&draft);
        if file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
            return Err(rival());
        }
        match fs::remove_file(draft) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
    }
    Ok(())
}

fn rival() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "another save is writing it")
}

fn blame_rival(cause: io::Error) -> io::Error {
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle => {
            io::Error::new(ErrorKind::InvalidInput, "its draft is gone; another save may have taken its place")
        }
        _ => cause,
    }
}
