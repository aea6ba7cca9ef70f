//! A data folder: what is where in it, and whose it is.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use headrace_protocol::{Result, ensure, error, quote_some};

use crate::files::{Files, failure_of};

/// Of all that is in the folder.
pub const VERSION: u64 = 1;
const LABEL: &str = "HEADRACE";
const TITLE: &str = "Headrace data folder";
const LABEL_BYTES_MAX: u64 = 4096;
const CONTROLLER: &str = "controller";
const UNITS: &str = "units";
pub const JOURNAL_EXTENSION: &str = ".journal";
/// Of the files by which controllers show that they are running.
pub const PRESENCE_PREFIX: &str = "running-";

#[derive(Clone)]
pub struct Folder {
    pub files: Arc<dyn Files>,
    pub path: PathBuf,
}

impl Folder {
    pub fn controller(&self) -> PathBuf {
        self.path.join(CONTROLLER)
    }

    pub fn units(&self) -> PathBuf {
        self.path.join(UNITS)
    }

    /// The deployment that it belongs to, or `None` if it is still to be labelled. It changes nothing.
    pub fn identify(&self) -> Result<Option<u64>> {
        let (path, mut names) = (&self.path, self.list(&self.path)?);
        if names.iter().any(|name| name == LABEL) {
            return self.read_label().map(Some);
        }
        // Hidden files are drafts of the label, or come from a file system or a file manager.
        names.retain(|name| !name.starts_with('.') && ![CONTROLLER, UNITS, "lost+found"].contains(&name.as_str()));
        let is_the_controllers =
            |name: &str| name.starts_with(PRESENCE_PREFIX) || number_of(name, JOURNAL_EXTENSION).is_some();
        let strangers = self.list(&self.controller())?.into_iter().filter(|name| !is_the_controllers(name));
        names.extend(strangers.filter(|name| !name.starts_with('.')).map(|name| format!("{CONTROLLER}/{name}")));
        let units = self.list(&self.units())?.into_iter().filter(|name| !name.starts_with('.'));
        let units = Vec::from_iter(units.map(|name| format!("{UNITS}/{name}")));
        // A unit makes its own folder only once there is a label.
        if !units.is_empty() && self.list(path)?.iter().any(|name| name == LABEL) {
            return self.read_label().map(Some);
        }
        let has_journal = !self.numbers_in(&self.controller(), JOURNAL_EXTENSION)?.is_empty();
        names.extend(units.into_iter().filter(|_| !has_journal));
        names.sort_unstable();
        ensure!(
            names.is_empty(),
            InvalidInput,
            "{path:?} is no data folder, and holds something else: {}; give an empty or a new folder",
            quote_some(&names)
        );
        Ok(None)
    }

    /// Fails unless it is that deployment's, or nobody's. Returns whether it is labelled.
    pub fn check_belongs_to(&self, deployment: u64) -> Result<bool> {
        let (found, label) = (self.identify()?, self.path.join(LABEL));
        let other = found.filter(|&found| found != deployment);
        other.map_or(Ok(found.is_some()), |other| {
            Err(error!(InvalidInput, "{label:?} says deployment {other:016x}, and this one is {deployment:016x}"))
        })
    }

    /// Makes the folder that `controller` or `units` names. Clients unpickle what is in it, so it has to be this user's.
    pub fn create(&self, part: &Path) -> Result<()> {
        self.create_with_parents(&self.path)?;
        let is_own = self.create_with_parents(part)?;
        ensure!(is_own, InvalidInput, "{part:?} belongs to another user");
        Ok(())
    }

    /// Servers that do this together write the same. `nonce` tells their drafts apart.
    pub fn label(&self, deployment: u64, nonce: u64) -> Result<()> {
        if self.check_belongs_to(deployment)? {
            return Ok(());
        }
        let (label, draft) = (self.path.join(LABEL), self.path.join(format!(".{LABEL}-{nonce:016x}")));
        let write = || {
            let file = self.files.create(&draft)?;
            file.write_at(format!("{TITLE}\nformat {VERSION}\ndeployment {deployment:016x}\n").as_bytes(), 0)?;
            file.sync()?;
            self.files.rename(&draft, &label)?;
            self.files.sync_folder(&self.path)
        };
        write().inspect_err(|_| _ = self.files.remove(&draft)).map_err(failure_of("write", &label))
    }

    /// A folder that is not there has nothing.
    pub fn list(&self, folder: &Path) -> Result<Vec<String>> {
        match self.files.list(folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed.map_err(failure_of("list", folder)),
        }
    }

    /// Of the entries that are named by a number and `extension`, ascending.
    pub(crate) fn numbers_in(&self, folder: &Path, extension: &str) -> Result<Vec<u64>> {
        let mut numbers: Vec<_> = self.list(folder)?.iter().filter_map(|name| number_of(name, extension)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn create_with_parents(&self, folder: &Path) -> Result<bool> {
        let Some(parent) = folder.parent() else { return Ok(false) };
        let is_own = match self.files.create_folder(folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                self.create_with_parents(parent)?;
                self.files.create_folder(folder)
            }
            created => created,
        };
        let is_own = is_own.map_err(failure_of("create", folder))?;
        match self.files.sync_folder(parent) {
            // One that this user cannot even read was not just changed by it.
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Ok(is_own),
            synced => synced.map(|()| is_own).map_err(failure_of("sync", parent)),
        }
    }

    fn read_label(&self) -> Result<u64> {
        let label = self.path.join(LABEL);
        let read = || {
            let file = self.files.open(&label, false)?;
            let mut bytes = vec![0; file.length()?.min(LABEL_BYTES_MAX) as usize];
            file.read_at(&mut bytes, 0).map(|()| bytes)
        };
        let bytes = read().map_err(failure_of("read", &label))?;
        let text = String::from_utf8_lossy(&bytes);
        let value = |name| text.lines().find_map(|line| line.trim().strip_prefix(name));
        let damaged = || error!(CorruptData, "{label:?} is damaged, or is not Headrace's");
        let version =
            value("format ").and_then(|it| it.parse::<u64>().ok()).filter(|&it| it > 0 && text.contains(TITLE));
        let version = version.ok_or_else(damaged)?;
        ensure!(
            version <= VERSION,
            InvalidInput,
            "{label:?} says format {version}, and this Headrace reads format {VERSION}; install a newer one"
        );
        value("deployment ")
            .filter(|it| it.len() == 16)
            .and_then(|it| u64::from_str_radix(it, 16).ok())
            .ok_or_else(damaged)
    }
}

pub fn numbered(number: u64, extension: &str) -> String {
    format!("{number:010}{extension}")
}

/// The reverse of [`numbered`].
pub fn number_of(name: &str, extension: &str) -> Option<u64> {
    let number = name.strip_suffix(extension)?.parse().ok()?;
    (number < u64::MAX / 2 && numbered(number, extension) == name).then_some(number)
}
