//! One worker's end of a trace file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use headrace_net::{host, random};
use headrace_trace::{EXTENSION, MARKER, NUMBER_BITS, Record};

pub struct TraceFile {
    path: PathBuf,
    file: Option<File>,
    worker: u64,
    records: AtomicU64,
    has_failed: AtomicBool,
}

impl TraceFile {
    /// In a folder, each worker has a file of its own, since appends to one file can collide on a network file system.
    pub fn open(setting: &Path) -> Self {
        let worker = u64::from_le_bytes(random()) >> (u64::BITS - NUMBER_BITS);
        let is_folder =
            setting.is_dir() || setting.as_os_str().as_encoded_bytes().ends_with(b"/") || is_new_and_shared(setting);
        let path = if is_folder { setting.join(format!("{worker}.{EXTENSION}")) } else { setting.to_owned() };
        let file = open_for_appending(&path).inspect_err(|cause| warn(&path, cause)).ok();
        Self { path, has_failed: file.is_none().into(), file, worker, records: 0.into() }
    }

    pub fn is_usable(&self) -> bool {
        !self.has_failed.load(Relaxed)
    }

    pub fn append(&self, records: Vec<Record>) {
        let Some(file) = self.file.as_ref().filter(|_| self.is_usable()) else { return };
        let numbered = |record| Record { worker: self.worker, number: self.records.fetch_add(1, Relaxed), ..record };
        if let Err(cause) = write_at_once(file, records.into_iter().map(numbered))
            && !self.has_failed.swap(true, Relaxed)
        {
            warn(&self.path, &cause);
        }
    }
}

/// Whether nothing is at `path` yet, and other hosts may write there too.
fn is_new_and_shared(path: &Path) -> bool {
    let Ok(path) = std::path::absolute(path) else { return false };
    // Another worker may have made the folder just now.
    let nearest = path.ancestors().find(|place| place.exists());
    nearest.is_some_and(|place| place.is_dir() && host::local_file_system(place).is_none())
}

fn open_for_appending(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    // Opening a pipe or a device could block.
    let file =
        File::options().read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut start = [0; MARKER.len()];
    let length = file.read_at(&mut start, 0)?;
    if !MARKER.as_bytes().starts_with(&start[..length]) {
        return Err(io::Error::other("it holds something other than a trace"));
    }
    Ok(file)
}

/// One system call keeps the records apart from other processes' records.
fn write_at_once(mut file: &File, records: impl Iterator<Item = Record>) -> io::Result<()> {
    let mut lines = Vec::with_capacity(1024);
    for record in records {
        serde_json::to_writer(&mut lines, &record)?;
        lines.push(b'\n');
    }
    if file.write(&lines)? < lines.len() {
        return Err(io::Error::other("there is no room for more"));
    }
    Ok(())
}

fn warn(path: &Path, cause: &io::Error) {
    let warning = format!("headrace: cannot record to {path:?}, so this client goes on without a trace: {cause}\n");
    _ = io::stderr().write_all(warning.as_bytes());
}
