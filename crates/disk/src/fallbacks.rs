use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

const VARIABLE: &str = "HEADRACE_IO";

/// The slower ways that are to be taken even where the system allows the faster ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fallbacks {
    /// Threads that call `pread` and `pwrite`, in place of io_uring.
    pub threads: bool,
    /// The page cache, in place of `O_DIRECT`.
    pub buffered: bool,
}

impl Fallbacks {
    /// Those that `HEADRACE_IO` names.
    pub fn from_environment() -> io::Result<Self> {
        let value = std::env::var_os(VARIABLE).unwrap_or_default();
        let mut fallbacks = Self::default();
        for word in value.to_string_lossy().split(',').map(str::trim) {
            match word {
                "" => {}
                "threads" => fallbacks.threads = true,
                "buffered" => fallbacks.buffered = true,
                _ => {
                    let message = format!("{VARIABLE} must be threads, buffered or both with a comma, not {value:?}");
                    return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
                }
            }
        }
        Ok(fallbacks)
    }
}

/// The refusal that stands for a forced fallback.
pub(crate) fn forced() -> String {
    format!("turned off by {VARIABLE}")
}

pub(crate) fn report_threads(refusal: &str) {
    static IS_SAID: AtomicBool = AtomicBool::new(false);
    if !IS_SAID.swap(true, Ordering::Relaxed) {
        tracing::warn!("disk I/O uses threads in place of io_uring: {refusal}");
    }
}

pub(crate) fn report_buffered(path: &std::path::Path, refusal: &str) {
    static IS_SAID: AtomicBool = AtomicBool::new(false);
    if !IS_SAID.swap(true, Ordering::Relaxed) {
        tracing::warn!("disk I/O uses the page cache in place of O_DIRECT, first for {path:?}: {refusal}");
    }
}
