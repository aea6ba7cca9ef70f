//! Records a client's calls where `HEADRACE_TRACE` says. Whatever goes wrong here, the calls go on.

mod file;
mod summary;
mod writer;

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use headrace_memory::fork::PerProcess;
use headrace_protocol::Result;
use headrace_protocol::messages::{Publish, Published};
use headrace_trace::{Record, VERSION};

use self::file::TraceFile;
use self::summary::Digester;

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
    /// Whether a put describes its rows only because the trace needs their ids.
    has_asked_for_ids: bool,
}

impl Recorder {
    pub fn from_environment() -> Option<Self> {
        let path = PathBuf::from(std::env::var_os("HEADRACE_TRACE").filter(|path| !path.is_empty())?);
        Some(Self { path: std::path::absolute(&path).unwrap_or(path), file: PerProcess::new() })
    }

    pub fn flush(&self) {
        writer::flush();
    }

    /// `None` for a request that is not recorded. `incarnation` is the controller's.
    pub fn begin(&self, incarnation: u64, request: &mut dyn Any) -> Option<Span<'_>> {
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
            ..summary::of_request(request, &digester)?
        };
        let has_asked_for_ids =
            request.downcast_mut::<Publish>().is_some_and(|put| !std::mem::replace(&mut put.describe, true));
        Some(Span { file, record, started, has_asked_for_ids })
    }
}

impl Span<'_> {
    pub fn end<T: Any>(mut self, outcome: &mut Result<T>) {
        self.record.duration_us = self.started.elapsed().as_micros() as u64;
        match outcome.as_mut().map(|answer| answer as &mut dyn Any) {
            Ok(answer) => {
                summary::add_answer(&mut self.record, answer);
                if let Some(published) = answer.downcast_mut::<Published>().filter(|_| self.has_asked_for_ids) {
                    *published = Published::default();
                }
            }
            Err(error) => self.record.error = Some(format!("{:?}", error.kind())),
        }
        writer::write(self.file, self.record);
    }
}
