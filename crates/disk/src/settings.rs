use std::io;

const BLOCK_BYTES_MAX: usize = 1 << 30;
const QUEUE_DEPTH_MAX: usize = 4096;
const THREADS_MAX: usize = 256;

/// How an engine drives a device. No setting changes what is read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The size of one request, rounded up to the alignment. Larger ones cost less CPU, smaller ones overlap better.
    pub block_bytes: usize,
    /// How many requests each thread keeps in flight.
    pub queue_depth: usize,
    /// More than one helps where a core cannot copy or submit as fast as the device works.
    pub threads: usize,
    /// One system call for each request, so that the device starts sooner.
    pub single_submit: bool,
    /// Replaces each request as it ends. Otherwise they go in waves.
    pub overlap: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { block_bytes: 1 << 20, queue_depth: 32, threads: 1, single_submit: false, overlap: true }
    }
}

impl Settings {
    /// Names the first setting that is out of range.
    pub fn check(&self) -> io::Result<()> {
        let limits = [
            ("block size", self.block_bytes, BLOCK_BYTES_MAX),
            ("queue depth", self.queue_depth, QUEUE_DEPTH_MAX),
            ("number of threads", self.threads, THREADS_MAX),
        ];
        let Some((name, value, max)) = limits.into_iter().find(|(_, value, max)| !(1..=*max).contains(value)) else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::InvalidInput, format!("the {name} must be from 1 to {max}, not {value}")))
    }
}
