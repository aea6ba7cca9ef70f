//! `headrace doctor`. Where it can, a check does the real thing rather than read a setting.

mod disk;
mod limits;
mod serving;

use std::path::PathBuf;
use std::sync::OnceLock;

use headrace_protocol::{Result, ensure};
use serde_json::json;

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

enum Finding {
    Fine(String),
    /// Headrace works, but more slowly or within narrower limits.
    Warning {
        cause: String,
        remedy: String,
    },
    Broken {
        cause: String,
        remedy: String,
    },
}

impl Finding {
    fn warning(cause: impl ToString, remedy: impl ToString) -> Self {
        Self::Warning { cause: cause.to_string(), remedy: remedy.to_string() }
    }

    fn broken(cause: impl ToString, remedy: impl ToString) -> Self {
        Self::Broken { cause: cause.to_string(), remedy: remedy.to_string() }
    }

    /// The status, what was found, and the remedy.
    fn parts(&self) -> (&str, &str, Option<&str>) {
        match self {
            Self::Fine(detail) => ("ok", detail, None),
            Self::Warning { cause, remedy } => ("warning", cause, Some(remedy)),
            Self::Broken { cause, remedy } => ("broken", cause, Some(remedy)),
        }
    }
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
    let broken = findings.iter().filter(|(_, finding)| matches!(finding, Finding::Broken { .. }));
    let broken: Vec<_> = broken.map(|&(name, _)| name).collect();
    print(&if *json { as_json(&findings, broken.is_empty()) } else { as_text(&findings) })?;
    ensure!(broken.is_empty(), Unavailable, "these checks failed: {}", broken.join(", "));
    Ok(())
}

fn installation() -> Finding {
    match INSTALLATION_CHECK.get().map(|check| check()) {
        Some(Some((cause, remedy))) => Finding::broken(cause, remedy),
        Some(None) => Finding::Fine("no other package provides `transfer_queue`".into()),
        None => Finding::Fine("this command has no Python package; `python -m headrace doctor` checks one".into()),
    }
}

fn as_json(findings: &[(&str, Finding)], is_healthy: bool) -> String {
    let checks = findings.iter().map(|(name, finding)| {
        let (status, detail, remedy) = finding.parts();
        json!({"name": name, "status": status, "detail": detail, "remedy": remedy})
    });
    to_ascii(&json!({"ok": is_healthy, "checks": Vec::from_iter(checks)}))
}

fn as_text(findings: &[(&str, Finding)]) -> String {
    let lines = findings.iter().flat_map(|(name, finding)| {
        let (status, detail, remedy) = finding.parts();
        let mending = remedy.map(|remedy| format!("{:24}To mend it, {remedy}", ""));
        [format!("{status:9}{name:15}{detail}")].into_iter().chain(mending)
    });
    lines.map(|line| printable(&line)).collect::<Vec<_>>().join("\n")
}
