//! Whether the disk engine can take its fast paths.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use headrace_disk::{ALIGNMENT, Access, Engine, File, Read, Settings, Write};
use headrace_net::random;
use headrace_protocol::size;
use rustix::fs::statfs;
use rustix::process::{Resource, getrlimit};

use super::finding::Finding;

/// The types of tmpfs and ramfs, as `statfs` gives them.
const MEMORY_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
const PATIENCE: Duration = Duration::from_secs(15);

pub fn io_uring() -> Finding {
    let remedy = "unset HEADRACE_IO, set the sysctl kernel.io_uring_disabled to 0, and allow io_uring in the container's \
                  seccomp profile";
    match Engine::new(Settings::default()).as_ref().map(Engine::uring_refusal) {
        Ok(None) => Finding::fine("available"),
        Ok(Some(refusal)) => Finding::warning(format!("disk I/O uses threads instead: {refusal}"), remedy),
        Err(cause) => Finding::broken(cause, "unset HEADRACE_IO"),
    }
}

/// A folder that cannot be used is broken only if the user has named it. Also returns whether its disk has answered.
pub fn direct_io(given: Option<&Path>) -> (Finding, bool) {
    let folder = given.map_or_else(std::env::temp_dir, Path::to_owned);
    let found = examine_in_time(folder.clone());
    let has_answered = !found.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::TimedOut);
    let found = found.map_err(|cause| format!("cannot write and read a file in {folder:?}: {cause}"));
    let remedy = "name a folder that exists, has room, and that this user may write to";
    let finding = found.unwrap_or_else(|cause| {
        if given.is_some() { Finding::broken(cause, remedy) } else { Finding::warning(cause, remedy) }
    });
    (finding, has_answered)
}

/// A thread that is stuck in the kernel cannot be called back, so it is left behind.
fn examine_in_time(folder: PathBuf) -> io::Result<Finding> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(examine(&folder)))?;
    let silence =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("the disk has not answered for {} s", PATIENCE.as_secs()));
    receiver.recv_timeout(PATIENCE).map_err(silence)?
}

fn examine(folder: &Path) -> io::Result<Finding> {
    let system = statfs(folder)?;
    let refusal = round_trip(folder)?;
    let free = size::display(system.f_bavail.saturating_mul(system.f_bsize as u64));
    Ok(match refusal {
        _ if MEMORY_FILE_SYSTEMS.contains(&(system.f_type as u32)) => Finding::warning(
            format!("{folder:?} is in memory, so spilling to it frees none, and no data in it outlasts the host"),
            "use a folder on a local disk",
        ),
        Some(refusal) => Finding::warning(
            format!("I/O in {folder:?} goes through the page cache: {refusal}"),
            "unset HEADRACE_IO, and use a folder on a local ext4 or XFS disk",
        ),
        None => Finding::fine(format!("works in {folder:?}, which has {free} free")),
    })
}

/// Returns why the file was not opened for direct I/O, if it was not.
fn round_trip(folder: &Path) -> io::Result<Option<String>> {
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < ALIGNMENT as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // It is hidden, or a server that starts meanwhile would refuse a new data folder.
    let trial = tempfile::Builder::new().prefix(".headrace-doctor-").tempfile_in(folder)?;
    let file = File::open(trial.path(), Access::Write)?;
    // Without a name, nothing is left behind however this ends.
    drop(trial);
    let (mut engine, written, mut read) = (Engine::new(Settings::default())?, random::<ALIGNMENT>(), [0; ALIGNMENT]);
    engine.write(&[Write { file: &file, offset: 0, source: &written }])?;
    engine.read(&mut [Read { file: &file, offset: 0, target: &mut read }])?;
    if read != written {
        return Err(io::Error::other("the bytes came back changed"));
    }
    Ok(file.direct_refusal().map(Into::into))
}
