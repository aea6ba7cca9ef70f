//! How many cores and how much memory this process may use, whether memory is running out, and whether it has huge pages.
//!
//! Libraries count a cgroup's page cache as used, by which any container that reads files would always be short.

use std::convert::Infallible;
use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use crate::fork::PerProcess;

/// Memory is short when less than one part in this many is available.
const SHORTAGE_SHARE: u64 = 10;

/// Where one version of cgroups keeps its figures.
struct Hierarchy {
    /// As listed in `/proc/self/cgroup`.
    controller: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The entry of `memory.stat` for page cache that the kernel would drop first.
    reclaimable: &'static str,
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        mount: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: "inactive_file",
    },
    Hierarchy {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: "total_inactive_file",
    },
];

/// The tightest limit of this process's cgroup and those above it, or else the host's memory.
pub fn memory_limit() -> u64 {
    let system = rustix::system::sysinfo();
    let physical = system.totalram * u64::from(system.mem_unit);
    cgroup_limits(Path::new("/")).iter().map(|&(limit, ..)| limit).fold(physical, u64::min)
}

/// Whether the host, or a cgroup around this process, has little memory left.
pub fn is_short_of_memory() -> bool {
    is_short_below(Path::new("/"))
}

fn is_short_below(root: &Path) -> bool {
    let is_short = |total: u64, available: u64| available < total / SHORTAGE_SHARE;
    let meminfo = root.join("proc/meminfo");
    let host = entry(&meminfo, "MemTotal:").zip(entry(&meminfo, "MemAvailable:"));
    host.is_some_and(|(total, available)| is_short(total, available))
        || cgroup_limits(root).into_iter().any(|(limit, folder, hierarchy)| {
            let reclaimable = entry(&folder.join("memory.stat"), hierarchy.reclaimable).unwrap_or(0);
            let used = number(&folder.join(hierarchy.usage)).unwrap_or(0).saturating_sub(reclaimable);
            is_short(limit, limit.saturating_sub(used))
        })
}

fn cgroup_limits(root: &Path) -> Vec<(u64, PathBuf, &'static Hierarchy)> {
    let memberships = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        for hierarchy in HIERARCHIES.iter().filter(|it| controllers.split(',').any(|name| name == it.controller)) {
            // A container may see its own cgroup as the mount's root, which the last ancestor covers.
            for group in Path::new(path.trim_start_matches('/')).ancestors() {
                let folder = root.join(hierarchy.mount).join(group);
                limits.extend(number(&folder.join(hierarchy.limit)).map(|limit| (limit, folder, hierarchy)));
            }
        }
    }
    limits
}

fn number(file: &Path) -> Option<u64> {
    read_to_string(file).ok()?.trim().parse().ok()
}

/// The number that follows `name` in a file of `name number` lines.
fn entry(file: &Path, name: &str) -> Option<u64> {
    read_to_string(file).ok()?.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok()
}

/// Those that this process may use. It is found out once, since that reads several files.
pub fn core_count() -> usize {
    static COUNT: PerProcess<usize> = PerProcess::new();
    COUNT.get_or_try_make(|| std::thread::available_parallelism().map(usize::from)).map_or(1, |count| *count)
}

/// Whether the administrator lets a program have huge pages that asks for them.
pub fn has_huge_pages() -> bool {
    huge_page_setting_is("enabled", &["[always]", "[madvise]"])
}

/// Whether such a program may also make the kernel compact memory for them. It is found out once.
pub(crate) fn makes_room_for_huge_pages() -> bool {
    static DOES: PerProcess<bool> = PerProcess::new();
    let find_out = || has_huge_pages() && huge_page_setting_is("defrag", &["[always]", "[defer+madvise]", "[madvise]"]);
    DOES.get_or_try_make(|| Ok::<_, Infallible>(find_out())).is_ok_and(|does| *does)
}

fn huge_page_setting_is(name: &str, choices: &[&str]) -> bool {
    let setting = read_to_string(Path::new("/sys/kernel/mm/transparent_hugepage").join(name)).unwrap_or_default();
    choices.iter().any(|choice| setting.contains(choice))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        root
    }

    fn limits(root: &tempfile::TempDir) -> Vec<u64> {
        cgroup_limits(root.path()).iter().map(|&(limit, ..)| limit).collect()
    }

    #[test]
    fn a_parent_cgroup_limits_and_can_run_short() {
        for (inactive, is_short) in [("inactive_file 10", true), ("inactive_file 500", false)] {
            let root = tree(&[
                ("proc/self/cgroup", "0::/pod/job\n"),
                ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
                ("sys/fs/cgroup/pod/memory.max", "1000\n"),
                ("sys/fs/cgroup/pod/memory.current", "990\n"),
                ("sys/fs/cgroup/pod/memory.stat", inactive),
            ]);
            assert_eq!((limits(&root), is_short_below(root.path())), (vec![1000], is_short));
        }
    }

    #[test]
    fn a_version_1_container_sees_its_limit_at_the_mount() {
        let root = tree(&[
            ("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"),
            ("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 50 kB\n"),
        ]);
        assert_eq!((limits(&root), is_short_below(root.path())), (vec![2000], true));
    }
}
