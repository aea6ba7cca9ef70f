//! Ends a command whose disk is stuck.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use clap::value_parser;
use headrace_disk::{Progress, Silence};
use headrace_protocol::{Result, ensure, error};

const STEP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, clap::Args)]
pub struct StallLimit {
    /// Fail once the disk has made no progress for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u64).range(1..))]
    timeout: u64,
}

impl StallLimit {
    /// Work that is stuck is left behind, with its buffers, since the kernel may still use them.
    pub fn run(self, work: impl FnOnce(&Progress) -> Result<String> + Send + 'static) -> Result<String> {
        let (Self { timeout }, progress, (sender, outcome)) = (self, Progress::default(), mpsc::channel());
        let mut silence = Silence::new(&progress);
        thread::Builder::new().spawn(move || sender.send(work(&progress)))?;
        loop {
            match outcome.recv_timeout(STEP) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(error!(Unavailable, "an internal error")),
                Err(RecvTimeoutError::Timeout) => ensure!(
                    silence.after(STEP).as_secs() < timeout,
                    Deadline,
                    "the disk has made no progress for {timeout} s; check it, or raise --timeout"
                ),
            }
        }
    }
}
