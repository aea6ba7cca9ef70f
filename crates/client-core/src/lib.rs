//! The whole client. The crate `headrace` shows [`api`] alone; the other names are for the bindings and the tools.
//!
//! Lowest layer first: `runtime`, `link`, `transfer`, `trace`, `calls`, `checkpoint`, `weights`, `drain`, `api`.
#![forbid(unsafe_code)]

pub mod api;
mod calls;
mod checkpoint;
mod drain;
mod link;
mod runtime;
mod trace;
mod transfer;
mod weights;

pub use api::client::{connect_later, connect_unrecorded};
pub use api::mark::MARKS_KEPT;
pub use api::rows::encode_each;
pub use api::take::TAKE_TIMEOUT;
pub use calls::{EncodedPartition, EncodedPut, Lease, PUT_TIMEOUT, Page, Pages, Scanned, WireClient};
pub use checkpoint::{Load, SavedRows, file as checkpoint_file};
pub use drain::Drain;
pub use link::{UnitStatus, whole_millis};
pub use runtime::previews::{Previewer, Stage, until_preview};
pub use runtime::{Task, map, run_here, spawn, wait_for};
pub use transfer::{Deferred, Gathered, Preview, Reading, Tensors, Window, Windows, is_uniform};
pub use weights::{Publisher, VersionReader, Wish};
