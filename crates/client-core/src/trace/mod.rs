//! Records a client's calls where `HEADRACE_TRACE` says. Whatever goes wrong here, the calls go on.

mod file;
mod summary;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use headrace_memory::fork::PerProcess;
use headrace_protocol::Result;
use headrace_trace::{Record, VERSION};

use self::file::TraceFile;
use self::summary::Digester;
pub use self::summary::{Traced, sizes_of};
pub use self::writer::flush;

pub struct Recorder {
    path: PathBuf,
    /// A forked child is a worker of its own.
    file: PerProcess<Arc<TraceFile>>,
}

/// A call that is under way. If it is cancelled, nothing is recorded.
pub struct Span<'a> {
    file: &'a Arc<TraceFile>,
    record: Record,
    started: Instant,
}

impl Recorder {
    pub fn from_environment() -> Option<Self> {
        let path = PathBuf::from(std::env::var_os("HEADRACE_TRACE").filter(|path| !path.is_empty())?);
        Some(Self { path: std::path::absolute(&path).unwrap_or(path), file: PerProcess::new() })
    }

    /// `None` for a request that is not recorded. `incarnation` is the controller's.
    pub fn begin(&self, incarnation: u64, request: Traced<'_>) -> Option<Span<'_>> {
        let Ok(file) =
            self.file.get_or_try_make(|| Ok::<_, std::convert::Infallible>(TraceFile::open(&self.path).into()));
        if !file.is_usable() {
            return None;
        }
        let (digester, started) = (Digester::new(incarnation), Instant::now());
        let record = Record {
            version: VERSION,
            deployment: digester.deployment(),
            start_us: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
            ..request.summary(&digester)?
        };
        Some(Span { file, record, started })
    }
}

/// Records how a call has ended. `add_answer` adds the rows and the sizes that only the answer tells.
pub fn end<T>(span: Option<Span<'_>>, outcome: Result<T>, add_answer: impl FnOnce(&mut Record, &T)) -> Result<T> {
    let Some(Span { file, mut record, started }) = span else { return outcome };
    record.duration_us = started.elapsed().as_micros() as u64;
    match &outcome {
        Ok(answer) => add_answer(&mut record, answer),
        Err(error) => record.error = Some(format!("{:?}", error.kind())),
    }
    writer::write(file, record);
    outcome
}
