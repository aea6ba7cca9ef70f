//! `headrace doctor`. Where it can, a check does the real thing rather than read a setting.

mod disk;
mod finding;
mod limits;
mod serving;

use std::path::PathBuf;
use std::sync::OnceLock;

use headrace_protocol::{Result, ensure};
use serde_json::json;

use self::finding::Finding;
use crate::output::{print, printable, to_ascii};

/// Gives the problem and its remedy, if there is one.
type InstallationCheck = fn() -> Option<(String, String)>;

static INSTALLATION_CHECK: OnceLock<InstallationCheck> = OnceLock::new();

/// Only the Python package can tell whether another has overwritten its files.
pub fn set_installation_check(check: InstallationCheck) {
    _ = INSTALLATION_CHECK.set(check);
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to check for direct I/O, such as the one to spill to [default: the temporary folder]
    folder: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { folder, json }: &Arguments) -> Result<()> {
    let findings = [
        ("installation", installation()),
        ("token", serving::token()),
        ("shared memory", serving::shared_memory()),
        ("loopback TCP", serving::tcp()),
        ("memory", limits::memory()),
        ("huge pages", limits::huge_pages()),
        ("open files", limits::open_files()),
        ("accept queue", limits::accept_queue()),
        ("io_uring", disk::io_uring()),
        ("direct I/O", disk::direct_io(folder.as_deref())),
    ];
    let broken = Vec::from_iter(findings.iter().filter(|(_, finding)| finding.is_broken()).map(|&(name, _)| name));
    print(&if *json { as_json(&findings, broken.is_empty()) } else { as_text(&findings) })?;
    ensure!(broken.is_empty(), Unavailable, "these checks failed: {}", broken.join(", "));
    Ok(())
}

fn installation() -> Finding {
    match INSTALLATION_CHECK.get().map(|check| check()) {
        Some(Some((cause, remedy))) => Finding::broken(cause, remedy),
        Some(None) => Finding::fine("no other package provides `transfer_queue`"),
        None => Finding::fine("this command has no Python package; `python -m headrace doctor` checks one"),
    }
}

fn as_json(findings: &[(&str, Finding)], is_healthy: bool) -> String {
    let checks = findings.iter().map(|(name, Finding { status, detail, remedy })| {
        json!({"name": name, "status": status, "detail": detail, "remedy": remedy})
    });
    to_ascii(&json!({"ok": is_healthy, "checks": Vec::from_iter(checks)}))
}

fn as_text(findings: &[(&str, Finding)]) -> String {
    let lines = findings.iter().flat_map(|(name, Finding { status, detail, remedy })| {
        let mending = remedy.as_ref().map(|remedy| format!("{:24}To mend it, {remedy}", ""));
        [format!("{status:9}{name:15}{detail}")].into_iter().chain(mending)
    });
    lines.map(|line| printable(&line)).collect::<Vec<_>>().join("\n")
}
