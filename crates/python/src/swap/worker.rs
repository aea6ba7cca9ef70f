//! The thread that runs a handle's transfers in order. It never touches Python.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

use headrace_disk::{Access, Engine, File, Progress, Read, Write};

pub struct Transfer {
    pub file: File,
    pub access: Access,
    pub offset: u64,
    pub address: usize,
    pub length: usize,
    pub validate: bool,
    /// A write ends the file where it ends.
    pub truncate: bool,
}

#[derive(Default)]
struct State {
    unfinished: usize,
    /// In the order of submission.
    outcomes: Vec<io::Result<()>>,
    /// Once nobody waits any more: what keeps the memory valid until the thread has ended.
    _orphaned_loans: Option<Box<dyn Send>>,
}

/// Its thread ends after this is dropped and the last transfer is done.
pub struct Worker {
    transfers: mpsc::Sender<Transfer>,
    state: Arc<(Mutex<State>, Condvar)>,
}

impl Worker {
    pub fn start(mut engine: Engine, progress: Progress) -> io::Result<Self> {
        let (transfers, queued) = mpsc::channel();
        let worker = Self { transfers, state: Arc::default() };
        let shared = Arc::clone(&worker.state);
        std::thread::Builder::new().name("headrace-swap".into()).spawn(move || {
            for transfer in queued {
                // A transfer that never ended would keep its caller waiting.
                let outcome = catch_unwind(AssertUnwindSafe(|| run(&mut engine, transfer)))
                    .unwrap_or_else(|_| Err(io::Error::other("an internal error")));
                progress.note();
                let mut state = shared.0.lock().unwrap();
                state.unfinished -= 1;
                state.outcomes.push(outcome);
                shared.1.notify_all();
            }
        })?;
        Ok(worker)
    }

    /// # Safety
    /// The memory must stay valid until the transfer has finished, and be writable if it is read into.
    pub unsafe fn submit(&self, transfer: Transfer) {
        self.state.0.lock().unwrap().unfinished += 1;
        self.transfers.send(transfer).expect("the thread lives as long as the sender");
    }

    /// Whether at most `count` transfers were unfinished within the time.
    pub fn wait_until_at_most(&self, count: usize, time: Duration) -> bool {
        let (state, changed) = &*self.state;
        !changed.wait_timeout_while(state.lock().unwrap(), time, |it| it.unfinished > count).unwrap().1.timed_out()
    }

    pub fn take_outcomes(&self) -> Vec<io::Result<()>> {
        std::mem::take(&mut self.state.0.lock().unwrap().outcomes)
    }

    pub fn ended_count(&self) -> usize {
        self.state.0.lock().unwrap().outcomes.len()
    }

    /// Drops `loans` only once this is dropped and the thread has ended.
    pub fn keep_until_done(&self, loans: impl Send + 'static) {
        self.state.0.lock().unwrap()._orphaned_loans = Some(Box::new(loans));
    }
}

/// Closes the file too, so that none is open when a wait returns.
fn run(engine: &mut Engine, transfer: Transfer) -> io::Result<()> {
    let Transfer { file, access, offset, address, length, validate, truncate } = transfer;
    let (file, start) = (&file, with_exposed_provenance_mut::<u8>(address));
    // As with torch's own kernels, nothing stops Python from using the tensor meanwhile, which tears the value, or from
    // freeing its storage, which the caller must not do.
    let bytes: &[u8] = match access {
        Access::Read => {
            // SAFETY: `submit` was promised valid and writable memory.
            let target = unsafe { std::slice::from_raw_parts_mut(start, length) };
            engine.read(&mut [Read { file, offset, target }])?;
            target
        }
        Access::Write => {
            // SAFETY: `submit` was promised valid memory.
            let source = unsafe { std::slice::from_raw_parts(start, length) };
            engine.write(&[Write { file, offset, source }])?;
            if truncate {
                file.shorten_to(offset + length as u64)?;
            }
            source
        }
    };
    if validate { file.verify(offset, bytes) } else { Ok(()) }
}
