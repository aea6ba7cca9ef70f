//! Refuses a second controller on a data folder, and names the first.
//!
//! Each controller keeps a file of its own there, which it locks and keeps changing. A free lock proves nothing where
//! locks are local to a host, so a newcomer then watches the file. Nothing is lost if it judges wrongly: the journal
//! stops the earlier controller before that confirms anything more.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use headrace_journal::{Folder, PRESENCE_PREFIX, failure_of};
use headrace_net::random;
use headrace_protocol::{Result, error};
use prost::Message;

use crate::lock::Lock;
use crate::owner::{Fate, Owner};

const BEAT: Duration = Duration::from_millis(500);
const WATCH_TIME: Duration = Duration::from_secs(4);

/// It follows an [`Owner`] in the file, and has numbers that this leaves free.
#[derive(Message)]
struct Sign {
    #[prost(string, tag = "100")]
    description: String,
    #[prost(fixed64, required, tag = "101")]
    beats: u64,
}

/// Its file is removed when it is dropped.
pub struct Presence {
    /// The files of controllers that are gone.
    stale: Vec<PathBuf>,
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Presence {
    pub fn claim(folder: &Folder, address: SocketAddr) -> Result<Self> {
        folder.identify()?;
        let parent = folder.controller();
        folder.create(&parent)?;
        let path = parent.join(format!("{PRESENCE_PREFIX}{:016x}", u64::from_ne_bytes(random())));
        let lock = Lock::take(&path).map_err(failure_of("create", &path))?;
        let lock = lock.ok_or_else(|| refusal(folder, &[]))?;
        let owner = Owner::this_process(&parent, &lock.file, lock.excludes).map_err(failure_of("inspect", &path))?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let description = format!("process {} on {host}, at {address}", std::process::id());
        let (stop, stopped) = mpsc::channel();
        let beating = (path.clone(), owner.clone());
        let thread = thread::Builder::new().name("headrace-presence".into()).spawn(move || {
            beat(&lock, &beating.1, description, &stopped);
            // NFS keeps a name for a file as long as it is open.
            drop(lock);
            _ = fs::remove_file(beating.0);
        })?;
        let mut presence = Self { stale: Vec::new(), stop, thread: Some(thread) };
        let others = folder.list(&parent)?.into_iter().filter(|name| name.starts_with(PRESENCE_PREFIX));
        presence.stale = others.map(|name| parent.join(name)).filter(|other| *other != path).collect();
        match find_live(&presence.stale, &owner).map_err(failure_of("inspect", &parent))? {
            Some(record) => Err(refusal(folder, &record)),
            None => Ok(presence),
        }
    }

    /// To be called once the journal has been taken over.
    pub fn remove_stale(&self) {
        self.stale.iter().for_each(|path| _ = fs::remove_file(path));
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        _ = self.stop.send(());
        self.thread.take().into_iter().for_each(|thread| _ = thread.join());
    }
}

/// A full disk must not keep a controller from starting, so failures are passed over.
fn beat(lock: &Lock, owner: &Owner, description: String, stopped: &mpsc::Receiver<()>) {
    let mut sign = Sign { description, beats: 0 };
    loop {
        _ = rustix::io::pwrite(&lock.file, &[owner.encode_to_vec(), sign.encode_to_vec()].concat(), 0);
        if !owner.is_on_a_local_file_system() {
            _ = rustix::fs::fdatasync(&lock.file);
        }
        sign.beats += 1;
        if stopped.recv_timeout(BEAT) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

/// What is in the file of a controller that is running.
fn find_live(paths: &[PathBuf], this: &Owner) -> io::Result<Option<Vec<u8>>> {
    let read = |path: &Path| fs::read(path).unwrap_or_default();
    let mut doubtful = Vec::new();
    for path in paths.iter().filter(|path| path.exists()) {
        let (is_free, record) = (Lock::take(path)?.is_some(), read(path));
        if !is_free {
            return Ok(Some(record));
        }
        doubtful.extend((this.judge(&record) != Fate::Dead).then_some((path, record)));
    }
    let started = Instant::now();
    while !doubtful.is_empty() && started.elapsed() < WATCH_TIME {
        thread::sleep(BEAT / 4);
        doubtful.retain(|(path, _)| path.exists());
        if let Some((path, _)) = doubtful.iter().find(|(path, record)| read(path) != *record) {
            return Ok(Some(read(path)));
        }
    }
    Ok(None)
}

fn refusal(folder: &Folder, record: &[u8]) -> headrace_protocol::Error {
    let description = Sign::decode(record).map(|sign| sign.description).unwrap_or_default();
    let who =
        if description.is_empty() { "one that is starting".into() } else { description.escape_debug().to_string() };
    error!(InvalidInput, "{:?} is in use by another controller: {who}", folder.path)
}
