//! Tells whether a Unix socket's peer is the same principal: this user, in this container.
//!
//! Such a peer can open this process's files through `/proc`, so a token would keep nothing from it. The user id alone
//! does not show that, since root in every container has the same one.
//!
//! The kernel gives the id of the process that connected or listened, which may have ended and left its id to another.
//! So the peer also holds up a [`Badge`] for this one handshake, and is believed only if that process has it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use headrace_memory::fork::PrivateFd;
use rustix::fs::{AtFlags, MemfdFlags, Mode, OFlags, memfd_create, open, readlinkat, stat, statat};
use rustix::io::Errno;
use rustix::process::Pid;
use sha2::{Digest, Sha256};

/// The entries of `/proc/<pid>` that make a container.
const CONFINES: [&str; 4] = ["ns/user", "ns/mnt", "ns/pid", "root"];

/// An empty file in memory, named after a handshake.
pub(crate) struct Badge(PrivateFd);

impl Badge {
    /// `None` in a sandbox that forbids such files.
    pub fn new(role: &str, transcript: &[u8]) -> io::Result<Option<Self>> {
        let name = badge_name(role, transcript);
        unless_denied(PrivateFd::open(|| Ok(memfd_create(&name, MemfdFlags::CLOEXEC)?)).map(Self))
    }

    pub fn descriptor(&self) -> i32 {
        self.0.as_raw_fd()
    }
}

fn badge_name(role: &str, transcript: &[u8]) -> String {
    let digest = Sha256::new().chain_update(role).chain_update(transcript).finalize();
    format!("headrace-badge-{:032x}", u128::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes")))
}

/// For a peer of this user. `pid` is `None` if it is outside this process's pid namespace.
pub(crate) fn is_same_principal(
    pid: Option<Pid>,
    badge: Option<i32>,
    role: &str,
    transcript: &[u8],
) -> io::Result<bool> {
    let Some((pid, badge)) = pid.zip(badge) else { return Ok(false) };
    let examine = || {
        // It keeps to one process, even if the id passes on meanwhile.
        let process =
            open(format!("/proc/{}", pid.as_raw_nonzero()), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let shown = readlinkat(&process, format!("fd/{badge}"), Vec::new())?;
        let expected = format!("/memfd:{} (deleted)", badge_name(role, transcript));
        Ok(shown.as_bytes() == expected.as_bytes() && has_our_confines(&process)?)
    };
    Ok(unless_denied(examine())? == Some(true))
}

fn has_our_confines(process: &OwnedFd) -> io::Result<bool> {
    for entry in CONFINES {
        let ours = match stat(format!("/proc/self/{entry}")) {
            // The kernel was built without this kind of namespace.
            Err(Errno::NOENT) if stat("/proc/self/ns").is_ok() => continue,
            found => found?,
        };
        let theirs = statat(process, entry, AtFlags::empty())?;
        if (ours.st_dev, ours.st_ino) != (theirs.st_dev, theirs.st_ino) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A shortage passes, so it is an error, and no reason to ask for the token.
fn unless_denied<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
            Err(cause)
        }
        result => Ok(result.ok()),
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{getpid, getppid};

    use super::*;

    #[test]
    fn a_badge_counts_only_for_its_process_role_and_handshake_and_while_it_is_held() {
        let badge = Badge::new("client", b"this").unwrap().unwrap();
        let (us, shown) = (Some(getpid()), Some(badge.descriptor()));
        assert!(is_same_principal(us, shown, "client", b"this").unwrap());
        assert!(!is_same_principal(getppid(), shown, "client", b"this").unwrap());
        assert!(!is_same_principal(None, shown, "client", b"this").unwrap());
        assert!(!is_same_principal(us, None, "client", b"this").unwrap());
        assert!(!is_same_principal(us, shown, "server", b"this").unwrap());
        assert!(!is_same_principal(us, shown, "client", b"another").unwrap());
        drop(badge);
        assert!(!is_same_principal(us, shown, "client", b"this").unwrap());
    }
}
