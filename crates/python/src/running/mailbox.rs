//! Tells an event loop which calls have ended, without taking the GIL.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use headrace_memory::fork::{PrivateFd, Uninherited};
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

#[pyclass(frozen, module = "headrace._native")]
pub struct Mailbox(pub Uninherited<Arc<Slot>>);

pub struct Slot {
    /// Readable while `ended` has entries.
    signal: PrivateFd,
    ended: Mutex<Vec<u64>>,
}

impl Slot {
    pub fn post(&self, number: u64) {
        let mut ended = self.ended.lock().unwrap();
        ended.push(number);
        if ended.len() == 1 {
            drop(ended);
            _ = rustix::io::write(&self.signal, &1u64.to_ne_bytes());
        }
    }
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> PyResult<Self> {
        let signal = PrivateFd::open(|| Ok(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))?;
        Ok(Self(Uninherited::new(Arc::new(Slot { signal, ended: Mutex::default() }))))
    }

    fn fileno(&self) -> i32 {
        self.0.get().map_or(-1, |slot| slot.signal.as_raw_fd())
    }

    /// The numbers that have been posted since the last call.
    fn drain(&self) -> Vec<u64> {
        let Some(slot) = self.0.get() else { return Vec::new() };
        _ = rustix::io::read(&slot.signal, &mut [0; 8]);
        std::mem::take(&mut *slot.ended.lock().unwrap())
    }
}
