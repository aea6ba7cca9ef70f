//! The limits that the kernel sets this process.

use std::fs::read_to_string;

use headrace_memory::{Arena, host};
use headrace_protocol::{Result, ensure, error, size};
use rustix::process::{Resource, getrlimit};

use super::finding::Finding;

/// Enough for about a thousand clients.
const OPEN_FILES_MIN: u64 = 4096;
/// A job's workers all connect at once.
const ACCEPT_QUEUE_MIN: u64 = 1024;

pub fn memory() -> Finding {
    let limit = host::memory_limit();
    let [limit_text, budget] = [limit, limit / 2].map(size::display);
    match check_mappable(limit / 2) {
        Err(cause) => Finding::broken(cause, "lift `ulimit -v` and `ulimit -f`, or give servers a smaller `memory`"),
        Ok(()) if host::is_short_of_memory() => Finding::warning(
            format!("less than a tenth of {limit_text} is available"),
            "free some memory, or give servers a smaller `memory` and a folder to spill to",
        ),
        Ok(()) => Finding::fine(format!("{limit_text} allowed; the default budget of {budget} can be mapped")),
    }
}

/// A unit's memory is a file, and to grow one past the limit would kill this process.
pub fn check_mappable(bytes: u64) -> Result<()> {
    let (wanted, limit) = (size::display(bytes), getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX));
    ensure!(bytes < limit, Unavailable, "cannot map {wanted}: files are limited to {}", size::display(limit));
    Arena::create(bytes).map(drop).map_err(|cause| error!(Unavailable, "cannot map {wanted}: {cause}"))
}

pub fn huge_pages() -> Finding {
    if host::has_huge_pages() {
        return Finding::fine("available for the buffers of results");
    }
    let remedy = "write `madvise` to /sys/kernel/mm/transparent_hugepage/enabled";
    Finding::warning("not available, so the first large puts and reads are slower", remedy)
}

/// Servers raise the soft limit to the hard one by themselves.
pub fn open_files() -> Finding {
    match getrlimit(Resource::Nofile).maximum {
        Some(limit @ ..OPEN_FILES_MIN) => Finding::warning(
            format!("the hard limit is {limit}, and each client of a server takes a few"),
            "raise `nofile` in /etc/security/limits.conf, or start the container with `--ulimit nofile=65536`",
        ),
        Some(limit) => Finding::fine(format!("up to {limit}")),
        None => Finding::fine("no limit"),
    }
}

pub fn accept_queue() -> Finding {
    match read_to_string("/proc/sys/net/core/somaxconn").ok().and_then(|text| text.trim().parse().ok()) {
        Some(length @ ..ACCEPT_QUEUE_MIN) => Finding::warning(
            format!("only {length} connections can wait, so a large job may be slow to connect"),
            "run `sysctl -w net.core.somaxconn=4096`",
        ),
        Some(length) => Finding::fine(format!("{length} connections can wait")),
        None => Finding::fine("the kernel does not say how long it is"),
    }
}
