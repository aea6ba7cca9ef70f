//! Whose a folder is, and whether that server is certainly dead.
//!
//! A free lock does not show it: Lustre's `localflock`, NFS's `nolock` and FUSE keep locks to one mount of one host.
//! Nor do a machine id and a host name tell a reboot from another host, since hosts made from one image can share both.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use headrace_net::host;
use prost::Message;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// A process, and how it sees a folder.
#[derive(Clone, PartialEq, Message)]
pub struct Owner {
    #[prost(string, optional, tag = "1")]
    boot: Option<String>,
    #[prost(uint64, optional, tag = "2")]
    pid_namespace: Option<u64>,
    #[prost(uint32, tag = "3")]
    pid: u32,
    /// Each mount that has locks of its own has another.
    #[prost(uint64, tag = "4")]
    device: u64,
    #[prost(uint32, optional, tag = "5")]
    local_file_system: Option<u32>,
    #[prost(bool, tag = "6")]
    has_lock: bool,
}

#[derive(Debug, PartialEq)]
pub enum Fate {
    Dead,
    Unknown,
}

impl Owner {
    pub fn this_process(folder: &Path, lock_file: impl AsFd, has_lock: bool) -> io::Result<Self> {
        Ok(Self {
            boot: host::boot_id().map(Into::into),
            pid_namespace: host::namespace("pid"),
            pid: std::process::id(),
            device: rustix::fs::fstat(lock_file)?.st_dev,
            local_file_system: host::local_file_system(folder),
            has_lock,
        })
    }

    pub fn is_on_a_local_file_system(&self) -> bool {
        self.local_file_system.is_some()
    }

    /// The fate of the owner who wrote `record`, and whose lock this process found free.
    pub fn judge(&self, record: &[u8]) -> Fate {
        let is_dead = if record.is_empty() {
            self.has_lock && self.is_on_a_local_file_system()
        } else {
            Self::decode(record).is_ok_and(|owner| self.shares_locks_with(&owner) || self.has_outlived(&owner))
        };
        if is_dead { Fate::Dead } else { Fate::Unknown }
    }

    fn shares_kernel_with(&self, owner: &Self) -> bool {
        self.boot.is_some() && self.boot == owner.boot
    }

    fn shares_locks_with(&self, owner: &Self) -> bool {
        // It has to be local to both, since a host can export its disk. Then another kernel is an earlier one.
        let shares_disk = self.is_on_a_local_file_system() && self.local_file_system == owner.local_file_system;
        let shares_mount = self.shares_kernel_with(owner) && self.device == owner.device;
        self.has_lock && owner.has_lock && (shares_disk || shares_mount)
    }

    /// An id that has passed to another process only keeps the folder for longer.
    fn has_outlived(&self, owner: &Self) -> bool {
        let shares_ids = self.pid_namespace.is_some() && self.pid_namespace == owner.pid_namespace;
        let pid = i32::try_from(owner.pid).ok().and_then(Pid::from_raw);
        self.shares_kernel_with(owner)
            && shares_ids
            && pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
    }
}
