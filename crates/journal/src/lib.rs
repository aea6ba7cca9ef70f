//! The files of a data folder, and the order of writes and syncs that keeps them whole.
//!
//! `docs/formats/data-folder.md` describes them. All I/O goes through [`Files`], so that a simulation can cut the power
//! between any two calls. Lowest layer first: `files`, `log`, `folder`, then `journal` and `segments`.

#![forbid(unsafe_code)]

mod files;
mod folder;
mod journal;
mod log;
mod segments;

pub use files::{File, Files, LocalFiles, failure_of, is_out_of_room};
pub use folder::inspection::LogSurvey;
pub use folder::{Folder, PRESENCE_PREFIX, VERSION};
pub use journal::{Chain, Journal, RESERVE_BYTES};
pub use log::{Flaw, Tail};
pub use segments::{Draft, SegmentIndex, UnitFolder, cells_offset};
