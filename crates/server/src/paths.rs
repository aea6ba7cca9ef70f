//! The paths of a server's settings.

use std::io;
use std::path::{Path, PathBuf};

/// No shell has seen a `~` that comes from a program or a file, and the process may change its working directory later.
pub fn settled(path: &Path) -> io::Result<PathBuf> {
    let at_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    std::path::absolute(at_home.as_deref().unwrap_or(path))
}
