//! Tells damage from what a running server does under a reader.

use std::path::Path;

use headrace_protocol::Result;
use serde::Serialize;

const ATTEMPTS_MAX: usize = 10;

/// `--json` shows these names.
#[derive(Serialize)]
pub struct DamagedFile {
    path: String,
    /// It names the file too.
    pub damage: String,
}

impl DamagedFile {
    pub fn new(path: &Path, damage: impl ToString) -> Self {
        Self { path: path.to_string_lossy().into_owned(), damage: damage.to_string() }
    }
}

/// A file that grows, is cut or is replaced can fail a read, but not twice in the same way.
pub fn insist<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
    let mut last = None;
    for _ in 1..ATTEMPTS_MAX {
        match read() {
            Err(cause) if last != Some(cause.to_string()) => last = Some(cause.to_string()),
            outcome => return outcome,
        }
    }
    read()
}

/// To follow a detail.
pub fn note_torn(places: &[String]) -> String {
    match places {
        [] => String::new(),
        _ => format!("; a torn last write was never confirmed, and is dropped: {}", places.join(", ")),
    }
}
