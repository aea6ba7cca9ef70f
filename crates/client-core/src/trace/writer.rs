//! Writes the process's records on a thread of its own, since a write costs a tenth of a small call.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use headrace_memory::fork::{self, PerProcess};
use headrace_trace::Record;

use super::file::TraceFile;

/// The records of this long share a write, and are what a process loses if it is killed.
const DELAY: Duration = Duration::from_millis(10);
/// If the disk falls this far behind, callers wait for it.
const RECORDS_MAX: usize = 4096;

static WRITER: PerProcess<Writer> = PerProcess::new();

#[derive(Default)]
struct Writer {
    unwritten: Mutex<Vec<(Arc<TraceFile>, Record)>>,
    writing: Mutex<()>,
    thread: OnceLock<Option<Thread>>,
}

pub fn write(file: &Arc<TraceFile>, record: Record) {
    let writer = WRITER.get();
    let count = {
        let mut unwritten = writer.unwritten.lock().unwrap();
        unwritten.push((Arc::clone(file), record));
        unwritten.len()
    };
    match writer.thread.get_or_init(start) {
        Some(thread) if count == 1 => thread.unpark(),
        Some(_) if count < RECORDS_MAX => {}
        _ => flush(),
    }
}

/// When it returns, all earlier records are in their files.
pub extern "C" fn flush() {
    let writer = WRITER.get();
    let _in_order = writer.writing.lock().unwrap();
    let mut unwritten = std::mem::take(&mut *writer.unwritten.lock().unwrap()).into_iter().peekable();
    while let Some(file) = unwritten.peek().map(|(file, _)| Arc::clone(file)) {
        let run = std::iter::from_fn(|| unwritten.next_if(|(next, _)| Arc::ptr_eq(next, &file)));
        file.append(run.map(|(_, record)| record).collect());
    }
}

/// A forked child gets no thread: it mostly ends by `_exit`, which would lose its last records.
fn start() -> Option<Thread> {
    if fork::is_child() {
        return None;
    }
    fork::at_exit(flush);
    let started = thread::Builder::new().name("headrace-trace".into()).spawn(|| {
        loop {
            thread::park();
            thread::sleep(DELAY);
            flush();
        }
    });
    started.ok().map(|it| it.thread().clone())
}
