//! `headrace doctor`. Where it can, a check does the real thing rather than read a setting.

mod data_folder;
mod disk;
mod finding;
mod limits;
mod serving;

use std::path::PathBuf;
use std::sync::OnceLock;

use headrace_protocol::{Result, ensure};
use serde_json::{Value, json};

pub use self::finding::Finding;
use crate::output::{print, printable, to_ascii};

type InstallationCheck = fn() -> Finding;

static INSTALLATION_CHECK: OnceLock<InstallationCheck> = OnceLock::new();

/// Only the Python package can tell whose `transfer_queue` is in use.
pub fn set_installation_check(check: InstallationCheck) {
    _ = INSTALLATION_CHECK.set(check);
}

#[derive(clap::Args)]
pub struct Arguments {
    /// A data folder to check for damage, or any folder to check for direct I/O [default: the temporary folder]
    folder: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { folder, json }: &Arguments) -> Result<()> {
    let (direct_io, has_answered) = disk::direct_io(folder.as_deref());
    let mut findings = vec![
        ("installation", installation()),
        ("token", serving::token()),
        ("shared memory", serving::shared_memory()),
        ("loopback TCP", serving::tcp()),
        ("memory", limits::memory()),
        ("huge pages", limits::huge_pages()),
        ("open files", limits::open_files()),
        ("accept queue", limits::accept_queue()),
        ("io_uring", disk::io_uring()),
        ("direct I/O", direct_io),
    ];
    let mut report = folder.as_deref().filter(|_| has_answered).and_then(data_folder::examine);
    report.iter_mut().for_each(|report| findings.append(&mut report.findings));
    let broken = Vec::from_iter(findings.iter().filter(|(_, finding)| finding.is_broken()).map(|&(name, _)| name));
    print(&if *json { as_json(&findings, broken.is_empty(), json!(report)) } else { as_text(&findings) })?;
    ensure!(broken.is_empty(), Unavailable, "these checks failed: {}", broken.join(", "));
    Ok(())
}

fn installation() -> Finding {
    match INSTALLATION_CHECK.get() {
        Some(check) => check(),
        None => Finding::fine("this command has no Python package; `python -m headrace doctor` checks one"),
    }
}

fn as_json(findings: &[(&str, Finding)], is_healthy: bool, data_folder: Value) -> String {
    let checks = findings.iter().map(|(name, Finding { status, detail, remedy, .. })| {
        json!({"name": name, "status": status, "detail": detail, "remedy": remedy})
    });
    to_ascii(&json!({"ok": is_healthy, "checks": Vec::from_iter(checks), "data_folder": data_folder}))
}

fn as_text(findings: &[(&str, Finding)]) -> String {
    let lines = findings.iter().flat_map(|(name, Finding { status, detail, remedy, items })| {
        let items = items.iter().map(|item| format!("{:26}{item}", ""));
        let mending = remedy.as_ref().map(|remedy| format!("{:24}To mend it, {remedy}", ""));
        [format!("{status:9}{name:15}{detail}")].into_iter().chain(items).chain(mending)
    });
    lines.map(|line| printable(&line)).collect::<Vec<_>>().join("\n")
}
