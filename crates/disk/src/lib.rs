//! Headrace's direct I/O engine.
//!
//! An [`Engine`] moves batches of [`Read`]s or [`Write`]s between memory and [`File`]s, through io_uring and past the
//! page cache. Where the system refuses either, it takes one of the [`Fallbacks`] and gives the same results.

mod engine;
mod fallbacks;
mod file;
mod operation;
mod plan;
mod progress;
mod ring;
mod settings;
mod writing;

pub use engine::{Engine, Read};
pub use fallbacks::Fallbacks;
pub use file::{Access, File};
pub use headrace_memory::AlignedBuffer;
pub use progress::{Progress, Silence};
pub use settings::Settings;
pub use writing::Write;

/// A transfer whose address, offset and length are multiples of this goes to the device with no copy.
pub const ALIGNMENT: usize = 4096;
