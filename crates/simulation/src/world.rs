//! All that lies outside of the processes: the time, the wires, the disks, and what is due next.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::dice::Dice;

pub type ProcessId = usize;
pub type HostId = usize;

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Death {
    /// By itself.
    Exit,
    Kill,
    /// Of its host.
    PowerCut,
    /// Of all servers' hosts, and of a shared file system.
    Blackout,
}

pub struct Life {
    pub host: HostId,
    /// From this moment on, nothing that it does has any effect.
    pub death: Option<Death>,
    /// It dies in the midst of its call to the disk after so many more.
    pub fuse: Option<(u64, Death)>,
    /// When faults may have kept it from a controller that was running.
    pub cut_off_ms: Vec<Range<u64>>,
    /// Of a server.
    pub has_served: bool,
}

#[derive(Default)]
pub struct World {
    pub dice: Dice,
    pub now_ms: u64,
    /// By the ids of the processes.
    pub lives: Vec<Life>,
    /// When a process has something to do.
    pub alarms: BTreeSet<(u64, ProcessId)>,
    /// How often each thing has happened.
    pub counts: BTreeMap<&'static str, u64>,
    /// Of all that was sent and written, and when.
    pub digest: u64,
    pub is_verbose: bool,
}

impl World {
    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn note(&mut self, process: ProcessId, length: usize) {
        self.digest = Dice(self.digest ^ self.now_ms << 40 ^ (process as u64) << 28 ^ length as u64).number();
    }

    pub fn tell(&self, event: Arguments<'_>) {
        if self.is_verbose {
            println!("{:>7} ms  {event}", self.now_ms);
        }
    }
}

/// For what several processes reach. They take turns, so nobody waits for the lock.
#[derive(Default)]
pub struct Shared<T>(Arc<Mutex<T>>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    /// Also after a panic, which is reported by other means.
    pub fn get(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}
