//! What tells this host from others, and how many connections it allows.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use headrace_memory::fork::PerProcess;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// As `statfs` gives them: ext2 to ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs, ramfs and overlayfs.
const LOCAL_FILE_SYSTEMS: [u32; 9] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e, 0x0102_1994, 0x8584_58f6, 0x794c_7630];

/// Names the running kernel. Its containers share it, whereas hosts made from one image share their machine id.
pub fn boot_id() -> Option<&'static str> {
    // Kept, so that a process which is short of descriptors later still knows it.
    static ID: PerProcess<String> = PerProcess::new();
    let id = ID.get_or_try_make(|| fs::read_to_string("/proc/sys/kernel/random/boot_id")).ok()?.trim();
    (!id.is_empty()).then_some(id)
}

/// Names this process's namespace of that kind, among those of the running kernel.
pub fn namespace(kind: &str) -> Option<u64> {
    Some(fs::metadata(format!("/proc/self/ns/{kind}")).ok()?.ino())
}

/// The type of the file system at `path`, if it is one that only one kernel mounts at a time.
pub fn local_file_system(path: &Path) -> Option<u32> {
    Some(rustix::fs::statfs(path).ok()?.f_type as u32).filter(|kind| LOCAL_FILE_SYSTEMS.contains(kind))
}

/// Raises this process's soft limit on descriptors to the hard one, since the usual one is 1024. Returns the limit.
pub fn allow_all_descriptors() -> u64 {
    let limits = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limits.maximum, ..limits });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
